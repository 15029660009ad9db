//! What we know of Redis's commands without asking it, and which of them are passed.
//!
//! `commands.txt` holds what Redis 8.8 answers to COMMAND. A name that it lacks may be a module's
//! or a newer server's, so it is passed too, and the upstream says whether it exists.
//!
//! Invariant: we read a request as the upstream will, or else we take the worse reading.

mod keys;
mod options;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::acl::Categories;
use crate::command_table::flag;
use crate::config::Directive;
use crate::resp::Argv;
use crate::server::Command;
use keys::KeySpec;
pub use keys::{Ambiguous, reads_as};
pub use options::Key;

/// Replication and the Cluster are between the upstream and its peers. SCRIPT DEBUG would make the
/// connection speak another protocol.
const NEVER_PASSED: &str = "asking cluster clusterscan failover psync readonly readwrite replconf \
    replicaof restore-asking script|debug sentinel slaveof sync trimslots";

pub struct Facts {
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// What the checks before any command need to know of it.
    pub row: Command,
    pub categories: Categories,
    keys: Vec<KeySpec>,
    pub is_passed: bool,
    subcommands: Vec<Facts>,
}

/// For a command that is not listed, and so may take any arguments.
pub static UNLISTED: Command = row("", -1);

const fn row(name: &'static str, arity: i32) -> Command {
    let mut row = Command::container(name, &[]).flags(flag::READONLY);
    row.arity = arity;
    row
}

static COMMANDS: LazyLock<BTreeMap<&str, Facts>> = LazyLock::new(|| {
    let mut commands = BTreeMap::<_, Facts>::new();
    let lines = include_str!("commands.txt").lines();
    for facts in lines
        .filter(|line| !line.starts_with('#'))
        .map(Facts::parse)
    {
        match facts.name.split_once('|') {
            None => _ = commands.insert(facts.name, facts),
            Some((parent, _)) => {
                let parent = commands.get_mut(parent).expect("the lines are sorted");
                parent.subcommands.push(facts);
            }
        }
    }
    commands
});

impl Facts {
    fn parse(line: &'static str) -> Self {
        let [name, arity, categories, keys @ ..] = &Vec::from_iter(line.split(' '))[..] else {
            unreachable!("the table is well formed");
        };
        let categories = categories.split(',').map(str::as_bytes);
        Self {
            name,
            row: row(name, arity.parse().expect("the table is well formed")),
            categories: categories.filter_map(Categories::named).collect(),
            keys: keys.iter().copied().filter_map(KeySpec::parse).collect(),
            is_passed: !NEVER_PASSED.split(' ').any(|never| never == *name),
            subcommands: Vec::new(),
        }
    }

    /// The command that Redis calls `name` or `parent|child`.
    pub fn named(name: &str) -> Option<&'static Self> {
        let Some((parent, child)) = name.split_once('|') else {
            return COMMANDS.get(name);
        };
        COMMANDS.get(parent)?.subcommand(child.as_bytes())
    }

    pub fn subcommand(&self, word: &[u8]) -> Option<&Self> {
        let prefix = self.name.len() + 1;
        let is_it = |child: &&Self| word.eq_ignore_ascii_case(&child.name.as_bytes()[prefix..]);
        self.subcommands.iter().find(is_it)
    }

    pub fn has_subcommands(&self) -> bool {
        !self.subcommands.is_empty()
    }

    /// Whether CLIENT PAUSE WRITE holds it.
    pub fn may_write(&self) -> bool {
        let runs_script = matches!(self.name, "eval" | "evalsha" | "fcall");
        runs_script || self.categories.contains(Categories::WRITE)
    }

    /// Whether it is one of those that run a script or a function, which may publish.
    pub fn runs_script(&self) -> bool {
        let is_call = |start| self.name.starts_with(start);
        self.categories.contains(Categories::SCRIPTING) && (is_call("eval") || is_call("fcall"))
    }
}

/// The first word of a command's name.
pub fn parent_of(name: &str) -> &str {
    name.split_once('|').map_or(name, |(parent, _)| parent)
}

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Entry {
    Listed(&'static Facts),
    Unlisted,
    /// It is ours, or renamed away, or never passed.
    Withheld,
}

pub struct Catalog {
    /// By the lower-case name that clients call them.
    by_name: BTreeMap<Vec<u8>, Entry>,
    /// The last name looked up, as it was spelt, and its entry. A pipeline mostly repeats it.
    last_name: Vec<u8>,
    last_entry: Entry,
}

/// No command has a longer name. It is room enough for a secret one.
const LONGEST_NAME: usize = 512;

impl Catalog {
    /// `ours` are the names in our own command table, and `renames` the `rename-command` lines.
    pub fn new<'a>(ours: impl Iterator<Item = &'a str>, renames: &[Directive]) -> Self {
        let listed = COMMANDS.values();
        let listed = listed.map(|facts| (facts.name.into(), Entry::Listed(facts)));
        let mut by_name: BTreeMap<Vec<u8>, Entry> = listed.collect();
        for name in ours.chain(NEVER_PASSED.split(' ')) {
            by_name.insert(name.into(), Entry::Withheld);
        }
        for Directive { words, .. } in renames {
            let entry = by_name.insert(words[0].to_ascii_lowercase(), Entry::Withheld);
            let new_name = words[1].to_ascii_lowercase();
            by_name.insert(new_name, entry.unwrap_or(Entry::Withheld));
        }
        by_name.insert(Vec::new(), Entry::Withheld);
        Self {
            by_name,
            last_name: Vec::new(),
            last_entry: Entry::Withheld,
        }
    }

    /// The command that clients call `name`, in any letter case.
    pub fn named(&self, name: &[u8]) -> Entry {
        // The upstream may read a name only up to a NUL, and find a command that we withhold.
        if name.len() > LONGEST_NAME || name.contains(&0) {
            return Entry::Withheld;
        }
        let mut buffer = [0; LONGEST_NAME];
        let lower_case = &mut buffer[..name.len()];
        lower_case.copy_from_slice(name);
        lower_case.make_ascii_lowercase();
        let entry = self.by_name.get(lower_case);
        entry.copied().unwrap_or(Entry::Unlisted)
    }

    /// The command or subcommand that a request calls.
    #[inline]
    pub fn lookup(&mut self, argv: &Argv) -> Entry {
        if self.last_name != argv[0] {
            let name = &argv[0][..argv[0].len().min(LONGEST_NAME + 1)];
            name.clone_into(&mut self.last_name);
            self.last_entry = self.named(name);
        }
        let Entry::Listed(facts) = self.last_entry else {
            return self.last_entry;
        };
        let Some(word) = argv.get(1).filter(|_| facts.has_subcommands()) else {
            return self.last_entry;
        };
        match facts.subcommand(word) {
            Some(child) if child.is_passed => Entry::Listed(child),
            None if !word.contains(&0) => Entry::Unlisted,
            _ => Entry::Withheld,
        }
    }

    /// The listed commands and subcommands that are passed.
    pub fn passed(&self) -> impl Iterator<Item = &'static Facts> {
        let listed = self.by_name.values().filter_map(|entry| match entry {
            Entry::Listed(facts) => Some(*facts),
            _ => None,
        });
        let families = listed.flat_map(|facts| [facts].into_iter().chain(&facts.subcommands));
        families.filter(|facts| facts.is_passed)
    }
}

#[cfg(test)]
mod tests;
