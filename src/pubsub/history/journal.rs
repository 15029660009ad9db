//! What the simulation is told about history. The server is free to time a catch-up and a sweep, so
//! the model has to know when each step was taken before it can judge whether it was the right one.

use super::History;
use super::store::Log;
pub use super::store::{log_bytes, message_bytes};
use crate::client::{ClientId, Clients, Replier};
use crate::resp::Protocol;

/// Enough of a reader's state to tell where, among the other things it was sent, a step belongs.
#[derive(Clone, Debug, PartialEq)]
pub struct Moment {
    pub backlog: usize,
    pub is_resp3: bool,
    pub log_start: u64,
    pub log_end: u64,
}

#[derive(Clone, Debug)]
pub struct CatchUpStep {
    pub client: ClientId,
    pub name: Vec<u8>,
    /// The position of the message that was sent. `None` if the reader joined the live ones.
    pub sent: Option<u64>,
    /// It happened within a publish of the reader's own.
    pub is_own: bool,
    pub moment: Moment,
}

#[derive(Default)]
pub struct Journal {
    pub steps: Vec<CatchUpStep>,
}

impl Journal {
    pub(super) fn note(
        &mut self,
        clients: &Clients,
        client: ClientId,
        name: &[u8],
        log: &Log,
        sent: Option<u64>,
    ) {
        let step = CatchUpStep {
            client,
            name: name.into(),
            sent,
            is_own: clients[client].is_held_by(Replier::Command),
            moment: Moment {
                backlog: clients[client].backlog(),
                is_resp3: clients[client].protocol == Protocol::Resp3,
                log_start: log.start(),
                log_end: log.end,
            },
        };
        self.steps.extend(clients[client].is_open().then_some(step));
    }
}

impl History {
    /// The position of a channel's oldest message. `None` if the channel is forgotten.
    pub fn start_of(&self, channel: &[u8]) -> Option<u64> {
        let mut logs = self.store.logs.iter();
        let entry = logs.find(|entry| entry.key() == channel)?;
        Some(entry.value.start())
    }

    pub fn next_epoch(&self) -> u64 {
        let text = self.next_epoch.text();
        u64::from_str_radix(str::from_utf8(&text).unwrap(), 16).unwrap()
    }
}
