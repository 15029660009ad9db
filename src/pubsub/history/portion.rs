//! How much a reader that is catching up is sent at one time.
//!
//! A reader gets a small *portion*, and the next only once its socket has taken that. So a catch-up
//! of any length holds little memory, and never comes near an output limit.

use crate::client::{ClientId, Clients};
use crate::work::Work;

/// A portion ends before it passes this. The simulation needs it to end after a few messages.
const PORTION_BYTES: usize = if cfg!(test) { 300 } else { 32 * 1024 };
/// To keep up with the publishers, a backlog may grow to this. It is several rounds' worth.
const MOST_BACKLOG: usize = 2 << 20;
/// A small message is copied for each reader, so the portions of a stalled crowd add up. Once all
/// clients together hold a round's worth of memory, portions are this much smaller.
const CROWD_DIVISOR: usize = 8;
/// A portion takes no further subscription after this much. Nor does a publish that drops many
/// messages go on offering them to readers.
pub const MOST_WORK: Work = Work::STEP.times(200_000);

pub struct Portion {
    pub client: ClientId,
    pub work: Work,
    pub is_crowded: bool,
    backlog_before: usize,
    /// The backlog at which it is full.
    limit: usize,
}

impl Portion {
    pub fn new(clients: &Clients, client: ClientId) -> Self {
        let backlog_before = clients[client].backlog();
        let is_crowded = clients.memory() > clients.limits.output_per_round;
        let bytes = PORTION_BYTES / if is_crowded { CROWD_DIVISOR } else { 1 };
        Self {
            client,
            work: Work::NONE,
            is_crowded,
            backlog_before,
            limit: (backlog_before + bytes).min(most_backlog(clients)),
        }
    }

    pub fn goes_on(&self, clients: &Clients) -> bool {
        clients[self.client].is_open() && self.work < MOST_WORK
    }

    pub fn widen(&mut self, clients: &Clients, bytes: usize) {
        self.limit = (self.limit + bytes).min(most_backlog(clients));
    }

    /// Whether it takes a message that adds `bytes` to the backlog.
    pub fn has_room(&self, clients: &Clients, bytes: usize) -> bool {
        let backlog = clients[self.client].backlog();
        // A message that is larger than a portion is one by itself.
        let goes_alone = backlog == self.backlog_before
            && backlog < most_backlog(clients)
            && clients.has_room(self.client, bytes);
        backlog == 0 || backlog + bytes <= self.limit || goes_alone
    }

    /// Returns its work. A write asks for the next portion, so one that sent nothing asks itself.
    pub fn finish(self, clients: &mut Clients) -> Work {
        if clients[self.client].backlog() == 0 {
            clients.ask_for_portion(self.client);
        }
        self.work
    }
}

/// Whether a message alone would get a reader cut, at every attempt.
pub fn would_cut(clients: &Clients, client: ClientId, bytes: usize) -> bool {
    bytes >= clients.limits.of(&clients[client]).hard
}

pub fn most_backlog(clients: &Clients) -> usize {
    MOST_BACKLOG.min(clients.limits.subscriber_alarm / 2)
}
