//! The log, in the format of Redis's: `4242:M 05 Mar 2026 09:07:01.250 * message`.
//!
//! Times are UTC, where Redis uses local time.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process;
use std::time::SystemTime;

use env_logger::Target;
use log::{Level, LevelFilter};

use super::error::ProcessError;
use super::syslog;
use crate::config::Config;

pub fn start(config: &Config) -> Result<(), ProcessError> {
    let target = match &config.logfile {
        None => Target::Stdout,
        Some(path) => {
            let file = LogFile(config.dir.join(path));
            file.open()
                .map_err(|error| ProcessError::LogFile(path.clone(), error))?;
            Target::Pipe(Box::new(file))
        }
    };
    install(target);
    log::set_max_level(config.loglevel);
    syslog::configure(&config.syslog);
    Ok(())
}

fn install(target: Target) {
    // The logger lets everything through; `log`'s own level, which can change later, decides.
    env_logger::Builder::new()
        .filter_level(LevelFilter::Trace)
        .filter_module("mio", LevelFilter::Off)
        .target(target)
        .format(|line, record| {
            syslog::copy(record);
            let time = timestamp(SystemTime::now());
            let mark = mark(record.level());
            writeln!(line, "{}:M {time} {mark} {}", process::id(), record.args())
        })
        .init();
}

fn mark(level: Level) -> char {
    match level {
        Level::Trace => '.',
        Level::Debug => '-',
        Level::Info => '*',
        Level::Warn | Level::Error => '#',
    }
}

fn timestamp(time: SystemTime) -> String {
    const MONTHS: [&str; 12] = [
        "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
    ];
    // 2026-03-05T09:07:01.250Z
    let iso = humantime::format_rfc3339_millis(time).to_string();
    let month: usize = iso[5..7].parse().expect("the month is two digits");
    format!(
        "{} {} {} {}",
        &iso[8..10],
        MONTHS[month - 1],
        &iso[..4],
        &iso[11..23]
    )
}

/// A file that is opened anew for each line, so that rotating it needs no signal.
struct LogFile(PathBuf);

impl LogFile {
    fn open(&self) -> io::Result<File> {
        OpenOptions::new().append(true).create(true).open(&self.0)
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.open()?.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_timestamp_reads_like_one_of_redis() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_772_701_621_250);
        assert_eq!(timestamp(time), "05 Mar 2026 09:07:01.250");
    }

    #[test]
    fn lines_follow_the_name_when_the_file_is_rotated() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let rotated = dir.path().join("log.1");
        fs::write(&path, "old\n").unwrap();
        let mut log = LogFile(path.clone());
        log.write_all(b"one\n").unwrap();
        fs::rename(&path, &rotated).unwrap();
        log.write_all(b"two\n").unwrap();
        assert_eq!(fs::read_to_string(rotated).unwrap(), "old\none\n");
        assert_eq!(fs::read_to_string(path).unwrap(), "two\n");
    }
}
