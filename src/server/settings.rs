//! Puts the settings into effect in the core, at the start and after CONFIG SET.

use super::Server;
use crate::client::Limits;
use crate::config::{Config, Directive, LoadError};
use crate::host::Refusal;

impl Server {
    /// Changes to `new`, in which the settings called `names` were just given. All or nothing.
    pub fn reconfigure(&mut self, new: Config, names: &[&[u8]]) -> Result<(), Refusal> {
        // Setting a password or a path to the value that it had still has an effect.
        let given = |prefix: &str| {
            names.iter().any(|name| name.to_ascii_lowercase().starts_with(prefix.as_bytes()))
        };
        self.host.reconfigure(&self.config, &new, given("tls-"))?;
        self.config = new;
        if given("requirepass") {
            self.acl.set_requirepass(&self.config.requirepass);
        }
        self.apply_settings();
        // A client may be held for a limit that no longer applies.
        for id in self.clients.select(|client| client.hold.is_some()) {
            self.clients.wake(id);
        }
        Ok(())
    }

    pub(super) fn apply_settings(&mut self) {
        self.clients.limits = Limits::new(&self.config);
        self.pubsub.use_index = self.config.pattern_index;
        self.acl.set_pubsub_default(self.config.acl_pubsub_default_allchannels);
        self.slowlog.entries.truncate(self.config.slowlog_max_len);
        self.apply_event_setting();
    }

    /// The lines that only count at the start: `user`, `aclfile` and `rename-command`.
    pub(super) fn apply_directives(&mut self) -> Result<(), LoadError> {
        self.acl.set_requirepass(&self.config.requirepass);
        for Directive { words, origin } in &self.config.users {
            self.acl.declare_user(words).map_err(|reason| LoadError::at(origin, reason))?;
        }
        if let Some(path) = &self.config.aclfile {
            if let Some(Directive { origin, .. }) = self.config.users.first() {
                return Err(LoadError::at(origin, "'user' lines can't be combined with 'aclfile'"));
            }
            let text = std::fs::read(path);
            let text =
                text.map_err(|error| LoadError::general(format!("Can't read {path:?}: {error}")))?;
            self.acl.load(&text, &path.to_string_lossy()).map_err(LoadError::general)?;
        }
        for Directive { words, origin } in &self.config.renames {
            let renamed = self.commands.rename(&words[0], &words[1]);
            renamed.map_err(|reason| LoadError::at(origin, reason))?;
        }
        Ok(())
    }
}
