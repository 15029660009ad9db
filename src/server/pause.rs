//! The state behind CLIENT PAUSE.

use super::Server;
use super::handler::Command;
use crate::client::{Client, ClientId, Wait};
use crate::command_table::flag;
use crate::time::Nanos;

#[derive(Clone, Copy)]
pub(super) struct Pause {
    until: Nanos,
    /// Every command is held, and not only those that publish.
    everything: bool,
}

impl Server {
    /// Starts a pause, or makes the current one longer or stricter. Never shorter or milder.
    pub fn pause(&mut self, duration: Nanos, everything: bool) {
        let until = self.now().saturating_add(duration);
        let pause = self.pause.get_or_insert(Pause { until, everything });
        pause.until = pause.until.max(until);
        pause.everything |= everything;
    }

    /// Whether a client's `command` has to wait. An EXEC that would publish counts as a publish.
    #[inline]
    pub fn is_paused(&mut self, id: ClientId, command: &Command) -> bool {
        self.pause.is_some()
            && self.is_paused_for(self.would_run(id, command, flag::PUBLISHES | flag::WRITE))
    }

    /// Whether a client's `command` has any of `flags`, or is the EXEC of one that has.
    pub fn would_run(&self, id: ClientId, command: &Command, flags: u32) -> bool {
        let transaction = self.clients[id].phase.transaction();
        let has_queued = transaction.is_some_and(|queued| queued.has(flags));
        command.has(flags) || (command.has(flag::RUNS_QUEUE) && has_queued)
    }

    /// Whether a command that publishes or writes has to wait, or one that does neither.
    #[inline]
    pub fn is_paused_for(&mut self, is_write: bool) -> bool {
        self.end_pause_if_due();
        self.pause.is_some_and(|pause| pause.everything || is_write)
    }

    pub fn unpause(&mut self) {
        if self.pause.take().is_some() {
            let is_paused = |client: &Client| client.phase.waits_for() == Some(Wait::Unpause);
            for id in self.clients.select(is_paused) {
                self.clients.wake(id);
            }
        }
    }

    #[inline]
    pub(super) fn end_pause_if_due(&mut self) {
        if self.pause.is_some_and(|pause| self.now() >= pause.until) {
            self.unpause();
        }
    }
}
