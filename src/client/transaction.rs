//! The commands queued between MULTI and EXEC (Redis: `multiState`).

use std::ops::Range;

use crate::command_table::CommandId;
use crate::resp::{Argv, OwnedArgv, Repeat};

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
    /// If it came in a batch, the bytes from its request to the end of the batch. Otherwise none.
    rest_of_batch: Range<u32>,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.arguments.size() + size_of_val(self.commands.as_slice())
    }

    /// The bytes reserved.
    pub fn memory(&self) -> usize {
        self.arguments.memory() + self.commands.capacity() * size_of::<Queued>()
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
        self.commands.push(Queued {
            command,
            positions,
            rest_of_batch: 0..0,
        });
        self.flags |= flags;
    }

    /// Queues more requests for the command that was queued last, and keeps them as they came.
    /// They make up `bytes`.
    pub fn push_batch(&mut self, command: CommandId, bytes: &[u8], requests: &[Repeat]) {
        let mut first = self.arguments.len();
        let mut start = self.arguments.bytes().len() as u32;
        let end = start + bytes.len() as u32;
        self.arguments
            .extend_verbatim(bytes, requests.iter().map(Repeat::argv));
        self.commands.reserve(requests.len());
        for request in requests {
            let next = first + request.argv().len();
            self.commands.push(Queued {
                command,
                positions: first..next,
                rest_of_batch: start..end,
            });
            first = next;
            start += request.len() as u32;
        }
    }

    /// The requests of a batch, from the command `at` on, if that came in one.
    pub fn batch_from(&self, at: usize) -> Option<&[u8]> {
        let Range { start, end } = self.commands[at].rest_of_batch;
        (start < end).then(|| &self.arguments.bytes()[start as usize..end as usize])
    }

    /// One command with its arguments.
    pub fn command(&self, at: usize) -> (CommandId, Argv<'_>) {
        let queued = &self.commands[at];
        let argv = self.arguments.argv(queued.positions.clone());
        (queued.command, argv)
    }

    /// Each command with its arguments, in order.
    pub fn commands(&self) -> impl Iterator<Item = (CommandId, Argv<'_>)> {
        (0..self.len()).map(|at| self.command(at))
    }
}
