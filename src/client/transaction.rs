//! The commands queued between MULTI and EXEC (Redis: `multiState`).

use std::ops::Range;

use crate::command_table::CommandId;
use crate::resp::{Argv, OwnedArgv};

#[derive(Default)]
pub struct Transaction {
    commands: Vec<Queued>,
    /// The arguments of all the commands, one after another.
    arguments: OwnedArgv,
    flags: u32,
    is_spoilt: bool,
}

struct Queued {
    command: CommandId,
    /// Its positions among the transaction's arguments.
    positions: Range<usize>,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.arguments.size() + size_of_val(self.commands.as_slice())
    }

    /// Whether a queued command has any of `flags`.
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Notes that a command was refused, so that EXEC will run none (Redis: `CLIENT_DIRTY_EXEC`).
    pub fn spoil(&mut self) {
        self.is_spoilt = true;
    }

    pub fn is_spoilt(&self) -> bool {
        self.is_spoilt
    }

    /// Redis: `queueMultiCommand`.
    pub fn push(&mut self, command: CommandId, flags: u32, argv: &Argv) {
        let first = self.arguments.len();
        self.arguments.extend(argv);
        let positions = first..self.arguments.len();
        self.commands.push(Queued { command, positions });
        self.flags |= flags;
    }

    /// Each command with its arguments, in order.
    pub fn commands(&self) -> impl Iterator<Item = (CommandId, Argv<'_>)> {
        self.commands.iter().map(|queued| {
            let argv = self.arguments.argv(queued.positions.clone());
            (queued.command, argv)
        })
    }
}
