//! *Fences*, which give the relay's clients the upstream's order.
//!
//! A fence is a PING on a link. Its answer shows that every message which the upstream had by then
//! has come down. All who ask for a fence during one turn share it.

use std::collections::VecDeque;

use super::event::Event;
use super::link::{Links, Role};
use crate::client::ClientId;

/// The links that a fence is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    MainLink,
    /// Also those to a Cluster's masters.
    AllLinks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    number: u64,
    pub reach: Reach,
}

#[derive(Default)]
pub struct Fences {
    /// The number of the last that was sent.
    sent: u64,
    /// The next, if somebody has asked for it.
    wanted: Option<Reach>,
    /// By [`Reach`]: the number of the last that has passed.
    passed: [u64; 2],
    /// By [`Reach`], oldest first.
    waiters: [VecDeque<(u64, ClientId)>; 2],
    /// A link is lost, and not all who have missed its messages know yet. No fence passes meanwhile.
    pub is_clearing_up: bool,
}

impl Fences {
    /// A fence that has yet to be sent. A `waiter` gets an [`Event::Wake`] once it has passed.
    pub fn ask(&mut self, reach: Reach, waiter: Option<ClientId>) -> Fence {
        let number = self.sent + 1;
        self.wanted = self.wanted.max(Some(reach));
        self.waiters[reach as usize].extend(waiter.map(|id| (number, id)));
        Fence { number, reach }
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        fence.number <= self.passed[fence.reach as usize]
    }

    /// Whether somebody has asked for a fence since [`Self::advance`].
    pub fn has_work(&self) -> bool {
        self.wanted.is_some()
    }

    /// Sends the fence that was asked for, and wakes those whose fence has passed. Where no link is
    /// up, no message is on its way, and there is nothing to wait for.
    pub fn advance(&mut self, links: &mut Links, events: &mut VecDeque<Event>) {
        if let Some(reach) = self.wanted.take() {
            self.sent += 1;
            for link in links.values_mut() {
                if link.is_up() && reach.includes(link.role) {
                    link.send_fence(self.sent);
                }
            }
        }
        self.wake_waiters(links, events);
    }

    pub fn wake_waiters(&mut self, links: &Links, events: &mut VecDeque<Event>) {
        if self.is_clearing_up || self.passed == [self.sent; 2] {
            return;
        }
        for reach in [Reach::MainLink, Reach::AllLinks] {
            let reached = links.values().filter(|link| reach.includes(link.role));
            let oldest = reached.filter_map(|link| link.oldest_fence()).min();
            let passed = oldest.map_or(self.sent, |number| number - 1);
            self.passed[reach as usize] = passed;
            let waiters = &mut self.waiters[reach as usize];
            let count = waiters.partition_point(|&(number, _)| number <= passed);
            events.extend(waiters.drain(..count).map(|(_, id)| Event::Wake(id)));
        }
    }
}

impl Reach {
    fn includes(self, role: Role) -> bool {
        role == Role::Main || (role == Role::Shard && self == Self::AllLinks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relay::link::Link;

    #[test]
    fn a_turns_waiters_share_one_ping_and_later_ones_need_another() {
        let mut fences = Fences::default();
        let mut links = Links::from([(1, Link::for_test())]);
        let mut events = VecDeque::new();
        let client = |slot| {
            Some(ClientId {
                slot,
                generation: 0,
            })
        };
        let first = fences.ask(Reach::MainLink, client(1));
        assert_eq!(fences.ask(Reach::MainLink, client(2)), first);
        fences.advance(&mut links, &mut events);
        assert_eq!(links[&1].output(), b"*1\r\n$4\r\nPING\r\n");

        let second = fences.ask(Reach::MainLink, client(3));
        assert!(links.get_mut(&1).unwrap().receive(b"+PONG\r\n").is_ok());
        fences.advance(&mut links, &mut events);
        assert!(fences.has_passed(first) && !fences.has_passed(second));
        assert_eq!(events.len(), 2);
    }
}
