//! Puts the settings into effect in the core, at the start and after CONFIG SET.

use std::fs;
use std::path::{self, Path};

use log::warn;

use super::Server;
use crate::acl::DEFAULT_NAME;
use crate::client::Limits;
use crate::config::{Config, Directive, LoadError};
use crate::host::{Refusal, Reload};

impl Server {
    /// Changes to `new`, in which the settings called `names` were just given. All or nothing.
    pub fn reconfigure(&mut self, mut new: Config, names: &[&[u8]]) -> Result<(), Refusal> {
        // Setting a password or a path to the value that it had still has an effect.
        let given = |prefix: &str| {
            names
                .iter()
                .any(|name| name.to_ascii_lowercase().starts_with(prefix.as_bytes()))
        };
        // The ACL file stays where it is, also for a start from the rewritten configuration.
        if let Some(file) = new.aclfile.as_mut().filter(|_| new.dir != self.config.dir) {
            *file = path::absolute(&file).map_err(|error| ("dir", error.to_string()))?;
        }
        // Repeating that there is none must not remove a password that ACL rules gave.
        let sets_password = given("requirepass")
            && !(new.requirepass.is_empty() && self.config.requirepass.is_empty());
        let (is_left_open, cause) = match sets_password {
            true => (new.requirepass.is_empty(), "requirepass"),
            false => (self.acl.default_is_open_by_omission(), "upstream"),
        };
        if is_left_open && let Some(objection) = new.objection_to_open_access() {
            return Err((cause, objection));
        }
        // A container can be resized while it runs.
        if given("memory-limit") {
            new.available_memory = self.host.available_memory();
        }
        let reload = Reload {
            tls: given("tls-"),
            upstream_tls: given("upstream-tls-"),
        };
        self.host.reconfigure(&self.config, &new, reload)?;
        let old = std::mem::replace(&mut self.config, new);
        if sets_password {
            self.acl.set_requirepass(&self.config.requirepass);
        }
        self.apply_settings();
        self.tell_extensions(|hooks, server| hooks.settings_changed(server, &old));
        // A client may be parked for a limit that no longer applies.
        for id in self
            .clients
            .select(|client| client.phase.waits_for().is_some())
        {
            self.clients.wake(id);
        }
        Ok(())
    }

    pub(super) fn apply_settings(&mut self) {
        self.config.derive_bounds();
        self.clients.limits = Limits::new(&self.config);
        self.reset_memory_ceiling();
        self.pubsub.use_index(self.config.pattern_index);
        self.acl
            .set_pubsub_default(self.config.acl_pubsub_default_allchannels);
        self.acl.objection_to_open_access = self.config.objection_to_open_access();
        self.slowlog.entries.truncate(self.config.slowlog_max_len);
        self.apply_event_setting();
        self.apply_view_settings();
    }

    /// The lines that only count at the start: `user`, `aclfile` and `rename-command`.
    pub(super) fn apply_directives(&mut self) -> Result<(), LoadError> {
        self.acl.set_requirepass(&self.config.requirepass);
        for Directive { words, origin } in &self.config.users {
            self.acl
                .declare_user(words)
                .map_err(|reason| LoadError::at(origin, reason))?;
        }
        if let Some(path) = self.config.aclfile.clone() {
            if let Some(Directive { origin, .. }) = self.config.users.first() {
                return Err(LoadError::at(
                    origin,
                    "'user' lines can't be combined with 'aclfile'",
                ));
            }
            self.load_users(&path).map_err(LoadError::general)?;
        } else {
            self.warn_if_requirepass_is_overridden();
        }
        if self.acl.default_is_open_by_omission()
            && let Some(objection) = &self.acl.objection_to_open_access
        {
            return Err(LoadError::general(objection));
        }
        for Directive { words, origin } in &self.config.renames {
            let renamed = self.commands.rename(&words[0], &words[1]);
            // A misspelt name would leave open the command that it was meant to hide.
            if !renamed.map_err(|reason| LoadError::at(origin, reason))?
                && !self.acl.knows_command(&words[0])
            {
                let name = words[0].escape_ascii();
                return Err(LoadError::at(
                    origin,
                    format!("No such command in rename-command: '{name}'"),
                ));
            }
        }
        Ok(())
    }

    /// Replaces the users by those in the ACL file at `path`, or changes nothing.
    pub fn load_users(&mut self, path: &Path) -> Result<(), String> {
        let name = path.to_string_lossy().escape_debug().to_string();
        let text = fs::read(path)
            .map_err(|error| format!("Error loading ACLs, opening file '{name}': {error}"))?;
        self.acl.load(&text, &name)?;
        self.warn_if_requirepass_is_overridden();
        Ok(())
    }

    /// As in Redis, a declaration of the default user wins. That may leave the server open.
    fn warn_if_requirepass_is_overridden(&self) {
        let password = &self.config.requirepass;
        if password.is_empty() {
            return;
        }
        if self.acl.default_is_open() {
            warn!(
                "'requirepass' has no effect: 'user default' is declared with 'nopass', so anyone may connect"
            );
        } else if self.acl.authenticate(DEFAULT_NAME, password).is_none() {
            warn!("'requirepass' has no effect: the declaration of 'user default' replaces it");
        }
    }
}
