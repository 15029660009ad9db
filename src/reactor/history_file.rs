//! `history-file`: what is kept outlasts a clean restart (Redis: the RDB file).
//!
//! Invariant: while a server can number messages, its file holds no log. So after a crash every
//! channel begins a new epoch, and no ID is used again.

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::path::PathBuf;

use log::info;

use crate::config::{HistoryStore, LoadError, replace_private_file};
use crate::pubsub::Clocks;
use crate::server::Server;

const BUFFER_BYTES: usize = 256 * 1024;

pub struct HistoryFile {
    /// A later CONFIG SET of `dir` does not move it.
    path: PathBuf,
}

impl HistoryFile {
    /// Loads the file that the settings name, if it exists, and leaves it as it is.
    pub fn load(server: &mut Server) -> Result<Option<Self>, LoadError> {
        let is_relay = !server.config.upstream.seeds.is_empty();
        if server.config.history_store == HistoryStore::Upstream && !is_relay {
            return Err(LoadError::general(
                "'history-store upstream' needs 'upstream': one server alone has 'history-file'",
            ));
        }
        let Some(path) = &server.config.history_file else {
            return Ok(None);
        };
        if is_relay {
            return Err(LoadError::general(
                "'history-file' can't be combined with 'upstream', since messages go by while \
                 a relay is down: use 'history-store upstream'",
            ));
        }
        let path = server.config.dir.join(path);
        let file = Self { path };
        let loaded = file.read(server);
        loaded.map_err(|reason| LoadError::general(file.cannot("load", reason)))?;
        Ok(Some(file))
    }

    fn read(&self, server: &mut Server) -> Result<(), String> {
        let file = match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(found) if !found.is_file() => return Err("not a regular file".into()),
            _ => File::open(&self.path).map_err(|error| error.to_string())?,
        };
        let now = clocks(server);
        let file = BufReader::with_capacity(BUFFER_BYTES, file);
        let loaded = server.pubsub.history.load(file, now);
        loaded.map_err(|reason| format!("{reason}. Move it away to start without it"))
    }

    /// Empties the file, before the first publish. That also shows now whether it can be written.
    pub fn claim(&self, server: &Server) -> Result<(), LoadError> {
        self.write(server, |_| false).map_err(LoadError::general)?;
        let messages = server.pubsub.history.usage().messages;
        info!("Loaded {messages} kept messages from {:?}", self.path);
        Ok(())
    }

    /// Publishing must have stopped.
    pub fn save(&self, server: &Server) -> Result<(), String> {
        // The server's own channels go on until the end, so their counts are not final.
        self.write(server, |channel| !server.is_reserved(channel))?;
        info!("Saved the history in {:?}", self.path);
        Ok(())
    }

    fn write(&self, server: &Server, wanted: impl Fn(&[u8]) -> bool) -> Result<(), String> {
        let history = &server.pubsub.history;
        replace_private_file(&self.path, |file| {
            history.save(file, clocks(server), wanted)
        })
        .map_err(|error| self.cannot("write", error.to_string()))
    }

    fn cannot(&self, verb: &str, reason: String) -> String {
        format!("Can't {verb} the history-file {:?}: {reason}", self.path)
    }
}

fn clocks(server: &Server) -> Clocks {
    Clocks {
        monotonic: server.now(),
        unix: server.host.unix_time(),
    }
}
