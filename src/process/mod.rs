//! The server as a Unix process: its directory, log, descriptor limit, pid file and supervisor.
//!
//! This module knows the configuration and nothing else of the server.

mod error;
mod heap;
mod logging;
mod memory;
mod pid_file;
mod rehearsal;
mod supervisor;
mod syslog;

use std::{env, io};

use log::warn;

use crate::config::{Config, MAX_HTTP_CONNECTIONS};
use error::ProcessError;

pub use heap::HeapTrimmer;
pub use memory::available_memory;
pub use pid_file::PidFile;
pub use rehearsal::{check_creatable, rehearse};
pub use supervisor::{notify_ready, notify_stopping};

/// Descriptors kept for listeners, the log and files being rewritten.
const RESERVED_DESCRIPTORS: u64 = 32;
/// Room, where it can be had, to accept connections over `maxclients` and tell them so.
const SPARE_DESCRIPTORS: u64 = 1024;

/// Changes to `dir`, starts logging and, if asked, moves to the background.
///
/// Call it once, before any thread or event loop exists. A daemon has no standard error, so
/// later failures must go to the log.
pub fn enter(config: &Config) -> Result<(), ProcessError> {
    env::set_current_dir(&config.dir)
        .map_err(|error| ProcessError::Directory(config.dir.clone(), error))?;
    logging::start(config)?;
    supervisor::warn_if_absent(config);
    if supervisor::runs_in_background(config) {
        daemonize().map_err(ProcessError::Daemonize)?;
    }
    Ok(())
}

#[cfg(not(target_vendor = "apple"))]
fn daemonize() -> io::Result<()> {
    let keep_directory = true;
    let keep_standard_streams = false;
    Ok(nix::unistd::daemon(keep_directory, keep_standard_streams)?)
}

#[cfg(target_vendor = "apple")]
fn daemonize() -> io::Result<()> {
    Err(io::Error::other(
        "not supported on this system; use launchd",
    ))
}

/// Carries out a CONFIG SET. After a failure, which names the setting, nothing has changed.
pub fn apply(old: &Config, new: &Config) -> Result<(), (&'static str, String)> {
    if new.dir != old.dir {
        env::set_current_dir(&new.dir).map_err(|error| ("dir", error.to_string()))?;
    }
    log::set_max_level(new.loglevel);
    syslog::configure(&new.syslog);
    Ok(())
}

/// Raises the limit on open files to suit `maxclients`, and returns how many clients fit,
/// which may be none (Redis: `adjustOpenFilesLimit`).
pub fn fit_maxclients(config: &Config) -> usize {
    let wanted = config.maxclients;
    let for_clients = (wanted as u64).saturating_mul(descriptors_per_client(config));
    let ideal = for_clients.saturating_add(reserved_descriptors(config) + SPARE_DESCRIPTORS);
    let limit = rlimit::increase_nofile_limit(ideal).or_else(|error| {
        warn!("Can't raise the limit on open files: {error}");
        rlimit::Resource::NOFILE.get_soft()
    });
    limit.map_or(wanted, |limit| clients_that_fit(config, limit))
}

fn reserved_descriptors(config: &Config) -> u64 {
    match config.metrics_port {
        0 => RESERVED_DESCRIPTORS,
        _ => RESERVED_DESCRIPTORS + MAX_HTTP_CONNECTIONS as u64,
    }
}

fn descriptors_per_client(config: &Config) -> u64 {
    1 + u64::from(config.upstream.passes_through())
}

fn clients_that_fit(config: &Config, descriptors: u64) -> usize {
    let for_clients = descriptors.saturating_sub(reserved_descriptors(config));
    (for_clients / descriptors_per_client(config)).min(config.maxclients as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_the_descriptors_that_are_not_reserved() {
        let cases = [(0, 132, 100), (0, 131, 99), (0, 8, 0), (9121, 132, 36)];
        for (metrics_port, descriptors, fit) in cases {
            let config = Config {
                maxclients: 100,
                metrics_port,
                ..Config::default()
            };
            assert_eq!(
                clients_that_fit(&config, descriptors),
                fit,
                "{descriptors} descriptors"
            );
        }
    }

    #[test]
    fn asking_for_few_clients_never_lowers_the_limit() {
        let before = rlimit::Resource::NOFILE.get_soft().unwrap();
        let config = Config {
            maxclients: 1,
            ..Config::default()
        };
        assert_eq!(fit_maxclients(&config), 1);
        assert!(rlimit::Resource::NOFILE.get_soft().unwrap() >= before);
    }

    #[test]
    fn a_directory_that_is_gone_is_refused_by_name() {
        let new = Config {
            dir: tempfile::tempdir().unwrap().path().into(),
            ..Config::default()
        };
        assert_eq!(apply(&Config::default(), &new).unwrap_err().0, "dir");
    }
}
