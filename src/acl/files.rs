//! Users as lines of text: the `user` directive, the ACL file and ACL LIST.
//!
//! The two files differ. A configuration line knows quotes; a line of an ACL file is only cut
//! at white space, so a quote there is part of a name, password or pattern.

use std::collections::BTreeMap;

use super::error::hint_on_characters;
use super::selector::Destination;
use super::user::{User, has_quote};
use super::users::DEFAULT_NAME;
use super::{Acl, UserId, is_space, quoted_if};

/// The most faulty lines of an ACL file that are reported at once.
const MAX_ERRORS: usize = 20;

impl Acl {
    /// Takes in a configuration file's `user` line: the name, then the rules.
    ///
    /// The user starts from nothing, even `default`. The error never shows a password.
    pub fn declare_user(&mut self, words: &[Vec<u8>]) -> Result<(), String> {
        let (name, rules) = words.split_first().ok_or("A user needs a name")?;
        let refuse = |cause: &str| {
            format!(
                "Error in user declaration '{}': {cause}",
                name.escape_ascii()
            )
        };
        if self
            .find(name)
            .is_some_and(|id| id != UserId::DEFAULT || self.default_declared)
        {
            return Err(refuse(
                "Duplicate user found. A user can only be defined once in config files",
            ));
        }
        check_name_ends(name, rules).map_err(refuse)?;
        let user = self
            .build_user(name, rules, 0)
            .map_err(|it| refuse(&it.without_secrets(rules)))?;
        self.default_declared |= name == DEFAULT_NAME;
        self.default_was_told_nopass |= name == DEFAULT_NAME && user.is_nopass();
        self.users.put(name, user);
        Ok(())
    }

    /// Replaces all users by those of an ACL file, or changes nothing (Redis: `ACLLoadFromFile`).
    ///
    /// Users that remain keep their ids. If the file leaves out the default user, that starts
    /// afresh, but with `requirepass`: Redis drops the password and lets everyone in.
    pub fn load(&mut self, text: &[u8], file_name: &str) -> Result<(), String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut loaded = BTreeMap::new();
        let mut newcomers = 0;
        let mut errors = Vec::new();
        for (line, number) in split_lines(text).zip(1usize..) {
            match self.read_line(line, newcomers) {
                Ok(None) => {}
                Ok(Some((name, _))) if loaded.contains_key(name) => {
                    let name = name.escape_ascii();
                    errors.push(format!(
                        "{file_name}: Duplicate user '{name}' found on line {number}. "
                    ));
                }
                Ok(Some((name, user))) => {
                    newcomers += usize::from(self.find(name).is_none());
                    loaded.insert(name, user);
                }
                Err(cause) => errors.push(format!("{file_name}:{number}{cause}. ")),
            }
            if errors.len() == MAX_ERRORS {
                break;
            }
        }
        let leaves_default_open = !loaded.contains_key(DEFAULT_NAME) && self.requirepass.is_none();
        if let Some(objection) = &self.objection_to_open_access
            && leaves_default_open
            && errors.is_empty()
        {
            return Err(format!("{file_name} has no 'user default'. {objection}"));
        }
        if !errors.is_empty() {
            return Err(errors.concat()
                + "WARNING: ACL errors detected, no change to the previously active ACL rules \
                   was performed");
        }
        self.default_was_told_nopass = loaded.get(DEFAULT_NAME).is_some_and(User::is_nopass);
        loaded.entry(DEFAULT_NAME).or_insert_with(|| {
            let mut default = User::new_default(&self.context);
            default.set_only_password(self.requirepass.as_deref());
            default
        });
        let gone = self.user_names().filter(|name| !loaded.contains_key(name));
        for name in Vec::from_iter(gone.map(<[u8]>::to_vec)) {
            self.users.remove(&name);
        }
        for (name, user) in loaded {
            self.users.put(name, user);
        }
        Ok(())
    }

    /// The user on a line of an ACL file, if any. An error is worded to follow the line number.
    fn read_line<'a>(
        &self,
        line: &'a [u8],
        waiting: usize,
    ) -> Result<Option<(&'a [u8], User)>, String> {
        let mut words = Vec::from_iter(line.split(is_space).filter(|word| !word.is_empty()));
        // This is how the user with the empty name is saved.
        if line.starts_with(b"user  on ") || line.starts_with(b"user  off ") {
            words.insert(1, b"");
        }
        match words[..] {
            [] | [[b'#', ..], ..] => Ok(None),
            _ if line.contains(&0) => Err(": NUL byte found; is the file saved as UTF-16?".into()),
            [keyword, name, ref rules @ ..] if keyword.eq_ignore_ascii_case(b"user") => {
                check_name_ends(name, rules).map_err(|cause| format!(": {cause}"))?;
                let user = self.build_user(name, rules, waiting);
                user.map(|user| Some((name, user)))
                    .map_err(|it| format!(": {}", it.without_secrets(rules)))
            }
            _ => Err(format!(
                " should start with user keyword followed by the username{}",
                hint_on_characters(words[0])
            )),
        }
    }

    /// The reply to ACL LIST.
    pub fn list(&self) -> Vec<Vec<u8>> {
        self.lines(Destination::Client, |word| word)
    }

    /// An ACL file that [`load`](Self::load) reads back as these users.
    pub fn file_text(&self) -> Vec<u8> {
        let mut text = self.lines(Destination::File, |word| word).join(&b'\n');
        text.push(b'\n');
        text
    }

    /// The `user` lines of a configuration file that declares these users.
    pub fn user_lines(&self) -> Vec<Vec<u8>> {
        self.lines(Destination::File, |word| {
            quoted_if(word.is_empty() || has_quote(&word), word)
        })
    }

    fn lines(&self, destination: Destination, escape: fn(Vec<u8>) -> Vec<u8>) -> Vec<Vec<u8>> {
        let line = |(name, user): (&[u8], &User)| {
            let words = [b"user".to_vec(), name.to_vec()]
                .into_iter()
                .chain(user.words(destination));
            Vec::from_iter(words.map(escape)).join(&b' ')
        };
        self.users.iter().map(line).collect()
    }
}

/// With a no-break space in it, `user default off` would declare another user and leave the default
/// one open. A name that really has one is followed by `on` or `off` when we save it.
fn check_name_ends(name: &[u8], rules: &[impl AsRef<[u8]>]) -> Result<(), &'static str> {
    let is_wide_space = |character: char| character.is_whitespace() && !character.is_ascii();
    let has_wide_space = String::from_utf8_lossy(name).contains(is_wide_space);
    let first_rule = rules.first().map(AsRef::as_ref);
    if has_wide_space && !matches!(first_rule, Some(b"on" | b"off")) {
        return Err("The user's name holds a no-break space, or another that is not ASCII");
    }
    Ok(())
}

/// A lone CR ends a line too, or a comment could swallow every user after it.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.flat_map(|line| {
        line.strip_suffix(b"\r")
            .unwrap_or(line)
            .split(|&byte| byte == b'\r')
    })
}
