//! The clients whose request waits for an upstream that may be away, and since when.

use std::collections::BTreeMap;

use crate::client::ClientId;
use crate::time::Nanos;

/// What a request waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// A connection. The request has to be tried again to see whether there is one.
    Connection,
    /// The confirmation of its subscriptions, for which it will be woken.
    Confirmation,
    /// The counts of the other relays and the upstream, for which it will be woken.
    Counts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waiter {
    pub need: Need,
    pub since: Nanos,
    /// How many requests the client had finished. Once that has changed the wait is over, so a
    /// request that goes through need not say so.
    pub finished_requests: u64,
}

#[derive(Default)]
pub struct Waiters {
    by_client: BTreeMap<ClientId, Waiter>,
    /// Whether the link was up at the last look.
    was_up: bool,
}

impl Waiters {
    /// A request that has waited before keeps its time.
    pub fn add(&mut self, id: ClientId, mut waiter: Waiter) {
        let earlier = self.get(id);
        if let Some(earlier) = earlier.filter(|it| it.finished_requests == waiter.finished_requests)
        {
            waiter.since = waiter.since.min(earlier.since);
        }
        self.by_client.insert(id, waiter);
    }

    pub fn get(&self, id: ClientId) -> Option<Waiter> {
        self.by_client.get(&id).copied()
    }

    #[inline]
    pub fn remove(&mut self, id: ClientId) {
        self.by_client.remove(&id);
    }

    /// For a caller that is about to change them.
    pub fn all(&self) -> Vec<(ClientId, Waiter)> {
        Vec::from_iter(self.by_client.iter().map(|(&id, &waiter)| (id, waiter)))
    }

    /// Takes note of the link's state, and returns whether it has just come up.
    pub fn note_link(&mut self, is_up: bool) -> bool {
        !std::mem::replace(&mut self.was_up, is_up) && is_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_has_one_clock() {
        let id = ClientId {
            slot: 0,
            generation: 0,
        };
        let mut waiters = Waiters::default();
        let cases = [
            (Need::Confirmation, 10, 0, 10, "the first wait starts it"),
            (Need::Connection, 20, 0, 10, "a further wait does not"),
            (Need::Connection, 30, 1, 30, "the next request has its own"),
        ];
        for (need, since, finished_requests, expected, why) in cases {
            waiters.add(
                id,
                Waiter {
                    need,
                    since,
                    finished_requests,
                },
            );
            assert_eq!(waiters.get(id).unwrap().since, expected, "{why}");
        }
    }
}
