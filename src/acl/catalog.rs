//! What the names in command rules stand for.
//!
//! A rule may name any command of Redis 8.8 or Valkey 9.1 (`redis_commands.txt` is what their
//! `COMMAND LIST` gives), so that rules written for them load. One that we lack covers nothing.

use std::collections::BTreeMap;

use super::command_set::CommandSet;
use super::{Categories, is_one_word};

/// The commands of the modules in a full Redis 8 build are known by these prefixes.
#[rustfmt::skip]
const MODULE_PREFIXES: [&str; 11] = [
    "bf.", "cf.", "cms.", "ft.", "_ft.", "json.", "search.", "tdigest.", "timeseries.", "topk.",
    "ts.",
];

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
    all: CommandSet,
}

impl Catalog {
    pub fn new(commands: Vec<CommandFacts>) -> Self {
        assert!(
            commands.len() <= CommandSet::CAPACITY,
            "too many commands for a CommandSet"
        );
        let theirs = include_str!("redis_commands.txt")
            .split_whitespace()
            .map(|name| (name, None));
        let ours = commands
            .iter()
            .enumerate()
            .map(|(number, facts)| (facts.name, Some(number)));
        let mut by_name = BTreeMap::<_, Known>::new();
        let mut all = CommandSet::default();
        for (name, number) in theirs.chain(ours) {
            let mut own = CommandSet::default();
            if let Some(number) = number {
                own.insert(number);
            }
            all.insert_all(own);
            let known = by_name.entry(name.as_bytes()).or_default();
            known.covers.insert_all(own);
            if let Some((parent, _)) = name.split_once('|') {
                let parent = by_name.entry(parent.as_bytes()).or_default();
                parent.covers.insert_all(own);
                parent.has_subcommands = true;
            }
        }
        Self {
            commands,
            by_name,
            all,
        }
    }

    pub fn all(&self) -> CommandSet {
        self.all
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
        let mut set = CommandSet::default();
        for name in self.members(category) {
            set.insert_all(self.by_name[name.as_bytes()].covers);
        }
        set
    }
}
