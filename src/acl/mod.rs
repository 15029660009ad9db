//! Users and their permissions (Redis: `acl.c`).
//!
//! A user is a root selector and any number of others; a command runs if one selector allows it
//! together with all its channels. Rules are digested when they are set, so that a check is a
//! bit test and, for a user without `&*`, a match of the channels.
//!
//! This module knows no clients. A client holds a [`UserId`], and one whose user was deleted has
//! no rights. Closing connections that lose access is left to the ACL command.

mod catalog;
mod categories;
mod command_rules;
mod command_set;
mod error;
mod files;
mod foreign;
mod globs;
mod log;
mod rule_list;
mod secrets;
mod selector;
#[cfg(test)]
mod tests;
mod user;
mod users;

use self::catalog::Catalog;
pub use self::catalog::CommandFacts;
pub use self::categories::Categories;
pub use self::error::SetUserError;
pub use self::foreign::ForeignCommand;
pub use self::log::{AclLog, Refusal};
use self::selector::Context;
pub use self::selector::{Destination, KeyAccess, Selector};
pub use self::user::{User, may_revoke_channels};
use self::users::Users;
pub use self::users::{DEFAULT_NAME, UserId};
use crate::split_args::push_quoted;

/// The channels that a command publishes or subscribes to.
#[derive(Clone)]
pub enum Channels<I> {
    None,
    Names(I),
    Patterns(I),
}

/// Why a command may not run. The greater of two is the one that got further.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Denial {
    Command,
    /// The index of the refused one among the command's channels.
    Channel(usize),
}

/// Every user, and the log of refusals.
pub struct Acl {
    pub log: AclLog,
    users: Users,
    context: Context,
    /// The digest of `requirepass`, for an ACL file that leaves out the default user.
    requirepass: Option<Vec<u8>>,
    default_declared: bool,
    /// A rule made the default user `nopass`. It is also so for want of a `requirepass`.
    default_was_told_nopass: bool,
    /// If there is one, only a rule that says `nopass` may leave the default user open.
    pub objection_to_open_access: Option<String>,
}

impl Acl {
    /// Starts with the default user alone, who needs no password and may do anything.
    ///
    /// A command's number is its index in `commands`, of which there are fewer than 128.
    pub fn new(commands: Vec<CommandFacts>) -> Self {
        let context = Context {
            catalog: Catalog::new(commands),
            all_channels_by_default: false,
        };
        let users = Users::new(User::new_default(&context));
        Self {
            log: AclLog::default(),
            users,
            context,
            requirepass: None,
            default_declared: false,
            default_was_told_nopass: false,
            objection_to_open_access: None,
        }
    }

    /// Sets `acl-pubsub-default`, which holds for users and selectors made from now on.
    pub fn set_pubsub_default(&mut self, allchannels: bool) {
        self.context.all_channels_by_default = allchannels;
    }

    /// Makes `password` the default user's only one. The empty password means `nopass`.
    pub fn set_requirepass(&mut self, password: &[u8]) {
        self.requirepass = (!password.is_empty()).then(|| user::digest(password));
        self.default_was_told_nopass = false;
        if let Some(default) = self.users.named_mut(DEFAULT_NAME) {
            default.set_only_password(self.requirepass.as_deref());
        }
    }

    /// Whether a new connection can do without AUTH.
    #[inline]
    pub fn default_is_open(&self) -> bool {
        self.user(UserId::DEFAULT)
            .is_some_and(|user| user.is_enabled() && user.is_nopass())
    }

    /// Whether it is so only because nobody has given the default user a password.
    pub fn default_is_open_by_omission(&self) -> bool {
        self.default_is_open() && !self.default_was_told_nopass
    }

    pub fn default_is_nopass(&self) -> bool {
        self.user(UserId::DEFAULT).is_some_and(User::is_nopass)
    }

    /// The user that these credentials log in as (Redis: `ACLCheckUserCredentials`).
    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<UserId> {
        // Hashing comes first, so that an unknown name takes about as long as a known one.
        let hash = user::digest(password);
        self.find(name)
            .filter(|&id| self.user(id).is_some_and(|user| user.accepts(&hash)))
    }

    pub fn find(&self, name: &[u8]) -> Option<UserId> {
        self.users.find(name)
    }

    /// `None` once the user is deleted.
    #[inline]
    pub fn user(&self, user: UserId) -> Option<&User> {
        self.users.get(user)
    }

    /// Empty once the user is deleted.
    pub fn name(&self, user: UserId) -> &[u8] {
        self.users.name(user).unwrap_or_default()
    }

    /// In byte order.
    pub fn user_names(&self) -> impl Iterator<Item = &[u8]> {
        self.users.iter().map(|(name, _)| name)
    }

    /// The names of our commands in `category`.
    pub fn commands_in(&self, category: Categories) -> impl Iterator<Item = &'static str> {
        self.context.catalog.members(category)
    }

    /// Whether Redis or Valkey has a top-level command called `name`, in any letter case.
    pub fn knows_command(&self, name: &[u8]) -> bool {
        !name.contains(&b'|')
            && self
                .context
                .catalog
                .command(&name.to_ascii_lowercase())
                .is_some()
    }

    /// Whether [`check`](Self::check) would allow anything at all.
    #[inline]
    pub fn unrestricted(&self, user: UserId) -> bool {
        self.user(user).is_some_and(User::is_unrestricted)
    }

    /// Whether `user` may run a command on these channels (Redis: `ACLCheckAllUserCommandPerm`).
    ///
    /// If no selector allows it, the one that got furthest gives the reason.
    pub fn check<'a, I: Iterator<Item = &'a [u8]> + Clone>(
        &self,
        user: UserId,
        command: usize,
        first_arg: Option<&[u8]>,
        channels: Channels<I>,
    ) -> Result<(), Denial> {
        let mut furthest = Denial::Command;
        for selector in self.user(user).into_iter().flat_map(User::all_selectors) {
            match selector.check(command, first_arg, channels.clone()) {
                Ok(()) => return Ok(()),
                Err(denial) => furthest = furthest.max(denial),
            }
        }
        Err(furthest)
    }

    /// Applies all of `rules` to the user called `name`, creating it if need be, or none.
    pub fn set_user(&mut self, name: &[u8], rules: &[&[u8]]) -> Result<(), SetUserError> {
        if let Some(user) = self.users.named_mut(name) {
            user.apply(rules, &self.context)?;
            let says_nopass = rules.iter().any(|it| it.eq_ignore_ascii_case(b"nopass"));
            self.default_was_told_nopass |= name == DEFAULT_NAME && says_nopass;
            return Ok(());
        }
        let user = self.build_user(name, rules, 0)?;
        self.users.put(name, user);
        Ok(())
    }

    /// A user made of `rules` alone, if there is room for it after `waiting` other new users.
    fn build_user(
        &self,
        name: &[u8],
        rules: &[impl AsRef<[u8]>],
        waiting: usize,
    ) -> Result<User, SetUserError> {
        if !is_one_word(name) {
            return Err(SetUserError::BadName);
        } else if self.find(name).is_none() && waiting >= self.users.room() {
            return Err(SetUserError::TooManyUsers);
        }
        let mut user = User::new(&self.context);
        user.apply(rules, &self.context).map(|()| user)
    }

    /// Returns whether a user was deleted. The default user never is.
    pub fn delete_user(&mut self, name: &[u8]) -> bool {
        self.users.remove(name)
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Whether `text` can stand in a line of an ACL file.
fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| *byte == 0 || is_space(byte))
}

fn quoted_if(needed: bool, word: Vec<u8>) -> Vec<u8> {
    if !needed {
        return word;
    }
    let mut quoted = Vec::new();
    push_quoted(&mut quoted, &word);
    quoted
}
