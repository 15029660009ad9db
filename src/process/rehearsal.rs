//! `--check-config`: finds what would fail in setting the process up, and leaves nothing behind.
//!
//! No file is made, since one that root made in a check would shut out the service's own user.

use std::path::Path;
use std::{env, io};

use log::warn;
use nix::unistd::{AccessFlags, access};

use super::error::ProcessError;
use super::logging;
use super::pid_file::PidFile;
use crate::config::Config;

/// Stands in for [`enter`](super::enter). The log goes to standard output, whatever its settings.
pub fn rehearse(config: &Config) -> Result<(), ProcessError> {
    env::set_current_dir(&config.dir)
        .map_err(|error| ProcessError::Directory(config.dir.clone(), error))?;
    logging::start(&Config::default())?;
    if let Some(path) = &config.logfile {
        check_writable(path).map_err(|error| ProcessError::LogFile(path.clone(), error))?;
    }
    if let Some(path) = PidFile::path(config)
        && let Err(error) = check_writable(&path)
    {
        warn!("Failed to write PID file {path:?}: {error}");
    }
    Ok(())
}

fn check_writable(file: &Path) -> io::Result<()> {
    if file.is_dir() {
        Err(io::Error::from_raw_os_error(libc::EISDIR))
    } else if file.exists() {
        Ok(access(file, AccessFlags::W_OK)?)
    } else {
        check_creatable(file)
    }
}

/// Whether this user may make a file of that name.
pub fn check_creatable(file: &Path) -> io::Result<()> {
    // With a dot at the end, only a directory will do.
    let folder = file.with_file_name(".");
    Ok(access(&folder, AccessFlags::W_OK | AccessFlags::X_OK)?)
}
