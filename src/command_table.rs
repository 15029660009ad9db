//! The command table's shape, and lookup in it (Redis: `redisCommand`, `lookupCommand`).
//!
//! The rows stand in `commands/`, beside their handlers. They are the one source for dispatch,
//! arity, flags, ACL categories, COMMAND and HELP. The handlers' type is a parameter, because they
//! work on the server, of which this module knows nothing.

use std::ops::{Index, Range};

use crate::acl::{Categories, CommandFacts};
use crate::dict::{Dict, Seed};
use crate::resp::Argv;

/// A row's position in the table.
pub type CommandId = usize;

/// A command's properties. Those of Redis keep their names; the last few are ours.
pub mod flag {
    /// It would change keys, if there were any. CLIENT PAUSE WRITE holds it.
    pub const WRITE: u32 = 1;
    pub const READONLY: u32 = 1 << 1;
    /// Refused while subscriptions have no room.
    pub const DENYOOM: u32 = 1 << 2;
    /// In `@admin` and `@dangerous`, and hidden from MONITOR.
    pub const ADMIN: u32 = 1 << 3;
    pub const PUBSUB: u32 = 1 << 4;
    pub const NOSCRIPT: u32 = 1 << 5;
    pub const LOADING: u32 = 1 << 6;
    pub const STALE: u32 = 1 << 7;
    pub const SKIP_SLOWLOG: u32 = 1 << 8;
    pub const FAST: u32 = 1 << 9;
    /// Allowed before AUTH, and whatever the ACL rules say.
    pub const NO_AUTH: u32 = 1 << 10;
    pub const NO_MULTI: u32 = 1 << 11;
    pub const ALLOW_BUSY: u32 = 1 << 12;
    /// The names of the flags above, from the lowest bit, as COMMAND shows them.
    pub const NAMES: &str = "write readonly denyoom admin pubsub noscript loading stale \
                             skip_slowlog fast no_auth no_multi allow_busy";

    /// Redis runs it in every state of its data. We have none, but COMMAND says the same.
    pub const ANY_STATE: u32 = LOADING | STALE;
    /// The usual flags of a command about the connection or the server.
    pub const SESSION: u32 = NOSCRIPT | ANY_STATE;

    /// Its first argument is a channel that it sends to. CLIENT PAUSE WRITE holds it.
    pub const PUBLISHES: u32 = 1 << 16;
    /// Its arguments are topics that it listens to.
    pub const SUBSCRIBES: u32 = 1 << 17;
    /// The topics that it joins or leaves are patterns.
    pub const PATTERNS: u32 = 1 << 18;
    /// A cluster client routes it by its channels.
    pub const SHARDED: u32 = 1 << 19;
    /// Allowed in RESP2's subscribed mode.
    pub const WHILE_SUBSCRIBED: u32 = 1 << 20;
    /// Runs at once after MULTI.
    pub const NOT_QUEUED: u32 = 1 << 21;
    /// It runs the commands that were queued: EXEC.
    pub const RUNS_QUEUE: u32 = 1 << 22;
    /// It charges all its work, so quick calls in a row can be timed together.
    pub const IN_STREAKS: u32 = 1 << 15;
    /// Its arguments are keys: WATCH.
    pub const NAMES_KEYS: u32 = 1 << 28;
}

/// One row. `H` is the type of its handler.
pub struct Command<H: 'static> {
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// The number of arguments, the name included, or minus the least number.
    pub arity: i32,
    /// `None` for a command that only holds subcommands.
    pub handler: Option<H>,
    pub subcommands: &'static [Command<H>],
    pub flags: u32,
    /// The ACL categories beyond those that the flags imply.
    categories: Categories,
    /// Hints for cluster clients, separated by spaces.
    pub tips: &'static str,
    /// The version of Redis that brought it.
    pub since: &'static str,
    /// Its arguments, in the notation of `commands/syntax.rs`.
    pub syntax: &'static str,
    pub summary: &'static str,
}

impl<H: Copy> Command<H> {
    pub const fn new(name: &'static str, arity: i32, handler: H) -> Self {
        Self {
            arity,
            handler: Some(handler),
            ..Self::container(name, &[])
        }
    }

    pub const fn with_subcommands(self, subcommands: &'static [Self]) -> Self {
        Self {
            subcommands,
            ..self
        }
    }

    pub const fn container(name: &'static str, subcommands: &'static [Self]) -> Self {
        Self {
            name,
            arity: -2,
            handler: None,
            subcommands,
            flags: 0,
            categories: Categories::empty(),
            tips: "",
            since: "",
            syntax: "",
            summary: "",
        }
    }

    pub const fn flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    pub const fn category(self, categories: Categories) -> Self {
        Self { categories, ..self }
    }

    pub const fn tips(self, tips: &'static str) -> Self {
        Self { tips, ..self }
    }

    pub const fn docs(
        self,
        since: &'static str,
        syntax: &'static str,
        summary: &'static str,
    ) -> Self {
        Self {
            since,
            syntax,
            summary,
            ..self
        }
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn takes(&self, arguments: usize) -> bool {
        let arity = self.arity.unsigned_abs() as usize;
        arguments == arity || (self.arity < 0 && arguments > arity)
    }

    /// The name without its parent's.
    pub fn own_name(&self) -> &'static str {
        self.name
            .split_once('|')
            .map_or(self.name, |(_, child)| child)
    }

    pub fn categories(&self) -> Categories {
        let implied = [
            (
                self.has(flag::ADMIN),
                Categories::ADMIN | Categories::DANGEROUS,
            ),
            (self.has(flag::PUBSUB), Categories::PUBSUB),
            (self.has(flag::WRITE), Categories::WRITE),
            (self.has(flag::READONLY), Categories::READ),
            (self.has(flag::FAST), Categories::FAST),
            (!self.has(flag::FAST), Categories::SLOW),
        ];
        implied
            .iter()
            .filter(|(holds, _)| *holds)
            .fold(self.categories, |all, (_, one)| all | *one)
    }
}

/// Commands that COMMAND DOCS shows under one group's name.
pub type Family<H> = (&'static str, &'static [Command<H>]);

/// Why a lookup found nothing.
#[derive(Clone, Copy)]
pub enum Unknown {
    Command,
    Subcommand,
}

/// When a command may start, for a client that is still owed the replies to earlier ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AfterOwedReplies,
    /// At once. Its handler puts its reply behind the others.
    KeptByHandler,
}

struct Row<H: 'static> {
    command: &'static Command<H>,
    group: &'static str,
    /// The handler that an extension has put in the place of the command's own.
    replacement: Option<H>,
    order: Order,
}

pub struct CommandTable<H: 'static> {
    /// Each command, followed by its subcommands.
    rows: Vec<Row<H>>,
    /// The top-level commands, by the lower-case name that clients call them.
    names: Dict<Vec<u8>, CommandId>,
    /// The last name looked up, as it was spelt, and its command. A pipeline mostly repeats it.
    last_name: Vec<u8>,
    last_found: Option<CommandId>,
    longest_name: usize,
    lower_case: Vec<u8>,
}

impl<H: Copy> CommandTable<H> {
    pub fn new(families: &[Family<H>], seed: &Seed) -> Self {
        let mut table = Self {
            rows: Vec::new(),
            names: Dict::new(seed),
            last_name: Vec::new(),
            last_found: None,
            longest_name: 0,
            lower_case: Vec::new(),
        };
        for &(group, commands) in families {
            for command in commands {
                table.add_name(command.name.as_bytes(), table.rows.len());
                let with_children = std::iter::once(command).chain(command.subcommands);
                table.rows.extend(with_children.map(|command| Row {
                    command,
                    group,
                    replacement: None,
                    order: Order::AfterOwedReplies,
                }));
            }
        }
        table
    }

    /// The command that a request calls.
    #[inline]
    pub fn lookup(&mut self, argv: &Argv) -> Result<CommandId, Unknown> {
        if self.last_name != argv[0] {
            self.remember(&argv[0]);
        }
        let id = self.last_found.ok_or(Unknown::Command)?;
        if self[id].subcommands.is_empty() || argv.len() == 1 {
            return Ok(id);
        }
        self.child(id, &argv[1]).ok_or(Unknown::Subcommand)
    }

    fn remember(&mut self, name: &[u8]) {
        // One byte more than the longest name is enough to match none.
        let name = &name[..name.len().min(self.longest_name + 1)];
        name.clone_into(&mut self.last_name);
        name.clone_into(&mut self.lower_case);
        self.lower_case.make_ascii_lowercase();
        self.last_found = self
            .names
            .find(&self.lower_case)
            .map(|entry| self.names[entry].value);
    }

    /// The code to run for a command that has passed its checks.
    #[inline]
    pub fn handler(&self, id: CommandId) -> H {
        let row = &self.rows[id];
        let handler = row.replacement.or(row.command.handler);
        handler.expect("a bare container fails the arity check")
    }

    pub fn order(&self, id: CommandId) -> Order {
        self.rows[id].order
    }

    pub fn is_replaced(&self, id: CommandId) -> bool {
        self.rows[id].replacement.is_some()
    }

    /// Routes the command whose row is called `name` to `handler`, under any name that it is given.
    pub fn replace_handler(&mut self, name: &str, handler: H, order: Order) {
        let row = self.rows.iter_mut().find(|row| row.command.name == name);
        let row = row.expect("only a command of the table is replaced");
        row.replacement = Some(handler);
        row.order = order;
    }

    /// The command that clients call `name` or `parent|child`, in any letter case.
    pub fn named(&self, name: &[u8]) -> Option<CommandId> {
        let mut parts = name.splitn(2, |&byte| byte == b'|');
        let parent = self.names[self.names.peek(&parts.next()?.to_ascii_lowercase())?].value;
        parts
            .next()
            .map_or(Some(parent), |child| self.child(parent, child))
    }

    fn child(&self, parent: CommandId, name: &[u8]) -> Option<CommandId> {
        self.children(parent)
            .find(|&id| name.eq_ignore_ascii_case(self[id].own_name().as_bytes()))
    }

    pub fn children(&self, parent: CommandId) -> Range<CommandId> {
        parent + 1..parent + 1 + self[parent].subcommands.len()
    }

    /// Every command and subcommand, renamed away or not.
    pub fn ids(&self) -> Range<CommandId> {
        0..self.rows.len()
    }

    /// The top-level commands that can be called, less those hidden under a secret name.
    pub fn listed(&self) -> impl Iterator<Item = CommandId> + Clone {
        let top_level = self.ids().filter(|&id| !self[id].name.contains('|'));
        top_level.filter(|&id| self.named(self[id].name.as_bytes()) == Some(id))
    }

    pub fn group(&self, id: CommandId) -> &'static str {
        self.rows[id].group
    }

    /// What ACL rules need to know, by [`CommandId`].
    pub fn facts(&self) -> Vec<CommandFacts> {
        let facts = |id| CommandFacts {
            name: self[id].name,
            categories: self[id].categories(),
        };
        self.ids().map(facts).collect()
    }

    /// `rename-command`, before the first lookup. An empty new name removes the command.
    /// Returns whether we have the command at all.
    pub fn rename(&mut self, old: &[u8], new: &[u8]) -> Result<bool, &'static str> {
        let Some(entry) = self.names.find(&old.to_ascii_lowercase()) else {
            return Ok(false);
        };
        let id = self.names.delete(entry).value;
        if new.is_empty() || self.add_name(new, id) {
            Ok(true)
        } else {
            Err("Target command name already exists")
        }
    }

    fn add_name(&mut self, name: &[u8], id: CommandId) -> bool {
        self.longest_name = self.longest_name.max(name.len());
        let (_, is_new) = self.names.find_or_add(name.to_ascii_lowercase(), || id);
        is_new
    }
}

impl<H> Index<CommandId> for CommandTable<H> {
    type Output = &'static Command<H>;

    #[inline]
    fn index(&self, id: CommandId) -> &Self::Output {
        &self.rows[id].command
    }
}
