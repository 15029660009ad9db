//! Why the process cannot be set up.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("Can't change directory to {0:?}: {1}")]
    Directory(PathBuf, io::Error),
    #[error("Can't open the log file {0:?}: {1}")]
    LogFile(PathBuf, io::Error),
    #[error("Can't daemonize: {0}")]
    Daemonize(io::Error),
}
