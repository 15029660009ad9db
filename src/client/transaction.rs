//! The commands queued between MULTI and EXEC (Redis: `multiState`).

use std::ops::Range;

use crate::command_table::CommandId;
use crate::resp::{Argv, OwnedArgv};

#[derive(Default)]
pub struct Transaction {
    /// Each command, and its positions among `arguments`.
    commands: Vec<(CommandId, Range<usize>)>,
    arguments: OwnedArgv,
    /// The flags of all queued commands together.
    pub flags: u32,
    /// A command was refused, so EXEC will run none (Redis: `CLIENT_DIRTY_EXEC`).
    pub spoilt: bool,
    /// EXEC is running it, and has taken out this many commands.
    executing: Option<usize>,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.executing.unwrap_or(self.commands.len())
    }

    /// Hands the commands to EXEC.
    pub fn start_executing(&mut self) -> Self {
        let executing = Some(self.len());
        std::mem::replace(
            self,
            Self {
                executing,
                ..Self::default()
            },
        )
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.arguments.size() + size_of_val(self.commands.as_slice())
    }

    pub fn push(&mut self, command: CommandId, flags: u32, argv: &Argv) {
        let first = self.arguments.len();
        self.arguments.extend(argv);
        self.commands.push((command, first..self.arguments.len()));
        self.flags |= flags;
    }

    pub fn commands(&self) -> impl Iterator<Item = (CommandId, Argv<'_>)> {
        self.commands
            .iter()
            .map(|(command, at)| (*command, self.arguments.argv(at.clone())))
    }
}
