//! What the names in command rules stand for.
//!
//! A rule may name any command of Redis 8.8 or Valkey 9.1 (`redis_commands.txt` is what their
//! `COMMAND LIST` gives), so that rules written for them load. One that we lack covers nothing.

use std::collections::BTreeMap;

use super::{Categories, is_one_word};

/// The commands of the modules in a full Redis 8 build are known by these prefixes.
#[rustfmt::skip]
const MODULE_PREFIXES: [&str; 11] = [
    "bf.", "cf.", "cms.", "ft.", "_ft.", "json.", "search.", "tdigest.", "timeseries.", "topk.",
    "ts.",
];

/// A set of commands, with one bit for each command's number.
pub type CommandSet = u128;

/// What access control needs to know of a row of the command table.
pub struct CommandFacts {
    /// In lower case: `publish`, `client` or `client|id`.
    pub name: &'static str,
    pub categories: Categories,
}

#[derive(Clone, Copy, Default)]
pub struct Known {
    /// The command itself and its subcommands.
    pub covers: CommandSet,
    pub has_subcommands: bool,
}

pub struct Catalog {
    commands: Vec<CommandFacts>,
    by_name: BTreeMap<&'static [u8], Known>,
}

impl Catalog {
    pub fn new(commands: Vec<CommandFacts>) -> Self {
        assert!(
            commands.len() < CommandSet::BITS as usize,
            "too many commands for a CommandSet"
        );
        let theirs = include_str!("redis_commands.txt")
            .split_whitespace()
            .map(|name| (name, 0));
        let ours = commands
            .iter()
            .enumerate()
            .map(|(number, facts)| (facts.name, 1 << number));
        let mut by_name = BTreeMap::<_, Known>::new();
        for (name, bit) in theirs.chain(ours) {
            by_name.entry(name.as_bytes()).or_default().covers |= bit;
            if let Some((parent, _)) = name.split_once('|') {
                let parent = by_name.entry(parent.as_bytes()).or_default();
                parent.covers |= bit;
                parent.has_subcommands = true;
            }
        }
        Self { commands, by_name }
    }

    pub fn all(&self) -> CommandSet {
        (1 << self.commands.len()) - 1
    }

    /// Looks up a lower-case `name`.
    pub fn command(&self, name: &[u8]) -> Option<Known> {
        self.by_name.get(name).copied().or_else(|| {
            let of_module = MODULE_PREFIXES
                .iter()
                .any(|it| name.starts_with(it.as_bytes()));
            (of_module && is_one_word(name)).then(Known::default)
        })
    }

    /// The commands in a category, by name.
    pub fn members(&self, category: Categories) -> impl Iterator<Item = &'static str> {
        let members = self
            .commands
            .iter()
            .filter(move |it| it.categories.intersects(category));
        members.map(|facts| facts.name)
    }

    /// What a rule on a category covers. As in Redis, a member brings all its subcommands along.
    pub fn category(&self, category: Categories) -> CommandSet {
        self.members(category)
            .fold(0, |set, name| set | self.by_name[name.as_bytes()].covers)
    }
}
