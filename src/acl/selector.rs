//! One set of command, channel and key rules (Redis: `aclSelector`).
//!
//! We have no keys, so key rules only matter for a [`ForeignCommand`].

use super::catalog::Catalog;
use super::command_rules::CommandRules;
use super::error::RuleError;
use super::foreign::ForeignCommand;
use super::globs::Globs;
use super::rule_list::RuleList;
use super::{Channels, Denial, is_one_word};
use crate::stringmatch::string_match;
use crate::work::Work;

/// What rules are read against.
pub struct Context {
    pub catalog: Catalog,
    /// `acl-pubsub-default`: whether a new selector starts with every channel.
    pub all_channels_by_default: bool,
}

/// Whom a description is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// Gets the bytes that Redis gives, even in the odd cases where those do not load back.
    Client,
    /// Gets rules that load back the same, here and in Redis.
    File,
}

#[derive(Clone, Copy, Default)]
pub struct KeyAccess {
    pub read: bool,
    pub write: bool,
}

#[derive(Default)]
struct ChannelRules {
    all: bool,
    /// Every rule, with whether it is a plain name.
    listed: RuleList<bool>,
    /// The rules that are not plain names.
    globs: Globs,
}

#[derive(Default)]
pub struct Selector {
    commands: CommandRules,
    channels: ChannelRules,
    all_keys: bool,
    keys: RuleList<KeyAccess>,
}

impl Selector {
    pub fn new(context: &Context) -> Self {
        let channels = ChannelRules {
            all: context.all_channels_by_default,
            ..Default::default()
        };
        Self {
            channels,
            ..Self::default()
        }
    }

    /// A selector that accepts and refuses the same rules as this one, without its lists.
    pub fn stand_in(&self) -> Self {
        let channels = ChannelRules {
            all: self.channels.all,
            ..Default::default()
        };
        Self {
            channels,
            all_keys: self.all_keys,
            ..Self::default()
        }
    }

    /// Applies one rule (Redis: `ACLSetSelector`).
    pub fn apply(&mut self, rule: &[u8], catalog: &Catalog) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"allkeys" | b"~*" => (self.all_keys, self.keys) = (true, RuleList::default()),
            b"resetkeys" => (self.all_keys, self.keys) = (false, RuleList::default()),
            b"allchannels" | b"&*" => {
                self.channels = ChannelRules {
                    all: true,
                    ..Default::default()
                }
            }
            b"resetchannels" => self.channels = ChannelRules::default(),
            b"allcommands" => self.commands.apply(true, b"@all", catalog)?,
            b"nocommands" => self.commands.apply(false, b"@all", catalog)?,
            // Valkey writes this for every user. Its rules that restrict databases are refused.
            b"alldbs" => {}
            [b'+', name @ ..] => self.commands.apply(true, name, catalog)?,
            [b'-', name @ ..] => self.commands.apply(false, name, catalog)?,
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => self.add_channels(&rule[1..])?,
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    /// Applies `~pattern`, `%R~pattern`, `%W~pattern` or `%RW~pattern`.
    fn add_keys(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        if self.all_keys {
            return Err(RuleError::AfterAllKeys);
        }
        let mut halves = rule.splitn(2, |&byte| byte == b'~');
        let (read, write) = match &halves.next().unwrap_or_default().to_ascii_uppercase()[..] {
            b"%R" => (true, false),
            b"%W" => (false, true),
            b"" | b"%RW" | b"%WR" => (true, true),
            _ => return Err(RuleError::Syntax),
        };
        let pattern = halves.next().unwrap_or_default();
        if !is_one_word(pattern) {
            return Err(RuleError::Syntax);
        }
        let access = self.keys.get_or_push(pattern, KeyAccess::default());
        access.read |= read;
        access.write |= write;
        Ok(())
    }

    fn add_channels(&mut self, pattern: &[u8]) -> Result<(), RuleError> {
        let channels = &mut self.channels;
        if channels.all {
            return Err(RuleError::AfterAllChannels);
        } else if !is_one_word(pattern) {
            return Err(RuleError::Syntax);
        }
        let is_plain = !pattern.iter().any(|byte| b"*?[\\".contains(byte));
        if !is_plain && channels.listed.get(pattern).is_none() {
            channels.globs.insert(pattern);
        }
        channels.listed.get_or_push(pattern, is_plain);
        Ok(())
    }

    /// Whether this selector alone allows a command with all its channels.
    #[inline]
    pub fn check<'a>(
        &self,
        command: usize,
        first_arg: Option<&[u8]>,
        channels: Channels<impl Iterator<Item = &'a [u8]>>,
    ) -> Result<(), Denial> {
        if !self.commands.allows(command, first_arg) {
            return Err(Denial::Command);
        }
        let refused = match channels {
            Channels::None => None,
            Channels::Names(mut names) => names.position(|name| !self.allows_channel(name)),
            Channels::Patterns(mut globs) => globs.position(|glob| !self.allows_pattern(glob)),
        };
        refused.map_or(Ok(()), |index| Err(Denial::Channel(index)))
    }

    pub fn allows_channel(&self, name: &[u8]) -> bool {
        self.channels.all
            || self.channels.listed.get(name) == Some(&true)
            || self.channels.globs.allows(name)
    }

    /// Checking `name` takes no more than this.
    pub fn work_to_check(&self, name: &[u8]) -> Work {
        Work::REQUEST + self.channels.globs.work_to_check(name)
    }

    /// A pattern must equal a rule: whether one glob stays within another is not worked out.
    pub fn allows_pattern(&self, pattern: &[u8]) -> bool {
        self.channels.all || self.channels.listed.get(pattern).is_some()
    }

    pub fn has_all_channels(&self) -> bool {
        self.channels.all
    }

    pub fn allows_everything(&self, catalog: &Catalog) -> bool {
        self.channels.all && self.commands.allows_all(catalog)
    }

    pub fn command_words(&self) -> Vec<Vec<u8>> {
        self.commands.words()
    }

    pub fn channel_words(&self) -> Vec<Vec<u8>> {
        if self.channels.all {
            return vec![b"&*".to_vec()];
        }
        self.channels
            .listed
            .in_order()
            .map(|(pattern, _)| [b"&", pattern].concat())
            .collect()
    }

    pub fn key_words(&self, destination: Destination) -> Vec<Vec<u8>> {
        if self.all_keys {
            return vec![b"~*".to_vec()];
        }
        let word = |(pattern, access): (&[u8], &KeyAccess)| {
            let prefix = match (access.read, access.write) {
                // `~*` would load as `allkeys`, after which no pattern may follow.
                (true, true) if pattern == b"*" && destination == Destination::File => "%RW~",
                (true, true) => "~",
                (true, false) => "%R~",
                (false, _) => "%W~",
            };
            [prefix.as_bytes(), pattern].concat()
        };
        self.keys.in_order().map(word).collect()
    }

    /// The rules that make this selector, whatever `acl-pubsub-default` is.
    pub fn words(&self, destination: Destination) -> Vec<Vec<u8>> {
        let mut words = self.key_words(destination);
        if !self.channels.all {
            words.push(b"resetchannels".to_vec());
        }
        words.extend(self.channel_words());
        words.extend(self.command_words());
        words
    }
}

/// Commands that another server runs.
impl Selector {
    /// Whether it allows any of them, on any key.
    #[inline]
    pub fn allows_all_data(&self) -> bool {
        self.all_keys && self.commands.allows_all_foreign()
    }

    pub fn allows_foreign(&self, command: &ForeignCommand) -> bool {
        self.commands.allows_foreign(command)
    }

    /// How many rules a check of one of them may read.
    pub fn foreign_rules(&self) -> usize {
        self.commands.len() + self.keys.len()
    }

    pub fn has_all_keys(&self) -> bool {
        self.all_keys || self.keys.get(b"*").is_some_and(|it| it.read && it.write)
    }

    pub fn reads_all_keys(&self) -> bool {
        self.all_keys || self.keys.get(b"*").is_some_and(|it| it.read)
    }

    /// One rule has to grant all that is `needed`.
    pub fn allows_key(&self, key: &[u8], needed: KeyAccess) -> bool {
        let grants = |pattern: &[u8], granted: &KeyAccess| {
            (granted.read || !needed.read)
                && (granted.write || !needed.write)
                && string_match(pattern, key)
        };
        self.all_keys || self.keys.last_where(grants).is_some()
    }
}
