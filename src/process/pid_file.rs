//! The file that tells init scripts which process to signal.

use std::path::{Path, PathBuf};
use std::{fs, process};

use log::warn;

use super::supervisor::runs_in_background;
use crate::config::Config;

/// Where a daemon writes if `pidfile` is not set. Scripts written for Redis look here.
const DAEMON_DEFAULT: &str = "/var/run/redis.pid";

/// A pid file, which is removed when this is dropped, unless another server has taken it over.
pub struct PidFile(PathBuf);

impl PidFile {
    /// Where the file goes, if one is wanted.
    pub fn path(config: &Config) -> Option<PathBuf> {
        let default = runs_in_background(config).then_some(Path::new(DAEMON_DEFAULT));
        Some(config.dir.join(config.pidfile.as_deref().or(default)?))
    }

    /// Writes the file, if one is wanted. A failure is only logged, as in Redis.
    pub fn create(config: &Config) -> Option<Self> {
        let path = Self::path(config)?;
        match fs::write(&path, contents()) {
            Ok(()) => Some(Self(path)),
            Err(error) => {
                warn!("Failed to write PID file {path:?}: {error}");
                None
            }
        }
    }

    /// A server gives up its ports before it has drained, so its successor may be running already.
    fn is_ours(&self) -> bool {
        // `pidfile /dev/null` is a way to ask for none.
        self.0.is_file() && fs::read_to_string(&self.0).is_ok_and(|text| text == contents())
    }
}

fn contents() -> String {
    format!("{}\n", process::id())
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if self.is_ours()
            && let Err(error) = fs::remove_file(&self.0)
        {
            warn!("Failed to remove PID file {:?}: {error}", self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_lives_as_long_as_its_guard() {
        let dir = tempfile::tempdir().unwrap();
        let create = |name: &str| {
            let pidfile = Some(name.into());
            PidFile::create(&Config {
                dir: dir.path().into(),
                pidfile,
                ..Config::default()
            })
        };
        let guard = create("pid");
        let path = dir.path().join("pid");
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            format!("{}\n", process::id())
        );
        drop(guard);
        assert!(!path.exists());
        assert!(create("missing/pid").is_none());
        assert!(PidFile::create(&Config::default()).is_none());
    }
}
