//! The state behind CLIENT PAUSE.

use super::Server;
use crate::client::Hold;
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

    #[inline]
    pub fn is_paused(&mut self, publishes: impl FnOnce(&Self) -> bool) -> bool {
        if self.pause.is_none() {
            return false;
        }
        self.end_pause_if_due();
        self.pause
            .is_some_and(|pause| pause.everything || publishes(self))
    }

    pub fn unpause(&mut self) {
        if self.pause.take().is_some() {
            for id in self
                .clients
                .select(|client| client.hold == Some(Hold::Paused))
            {
                self.clients.wake(id);
            }
        }
    }

    pub(super) fn end_pause_if_due(&mut self) {
        if self.pause.is_some_and(|pause| self.now() >= pause.until) {
            self.unpause();
        }
    }
}
