//! Flow control for one link, so that our own requests never take the upstream past a limit.
//!
//! The upstream holds a request until it has run, and then holds the *echo*: the reply, and the
//! messages that come back to this relay. Requests wait here, in order, until both are sure to fit.
//!
//! A publish that goes up a conduit comes down the link too. So it *borrows* room in the same
//! window, and takes its turn among the link's own requests.

use std::collections::VecDeque;

/// What some requests can make the upstream hold for the link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub request_bytes: usize,
    pub echo_bytes: usize,
}

impl Load {
    pub fn plus(self, other: Self) -> Self {
        Self {
            request_bytes: self.request_bytes.saturating_add(other.request_bytes),
            echo_bytes: self.echo_bytes.saturating_add(other.echo_bytes),
        }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.request_bytes <= room.request_bytes && self.echo_bytes <= room.echo_bytes
    }
}

/// A wish to borrow room.
struct Claim {
    echo_bytes: usize,
    /// The groups that were waiting before it, and still are.
    groups_ahead: usize,
}

/// Its unit is a *group* of requests that go together, such as a transaction.
#[derive(Default)]
pub struct Window {
    /// The groups that have no answer yet. The first `released` of them may be written.
    groups: VecDeque<Load>,
    released: usize,
    /// The sum of those that are released, and of the room that is lent.
    in_flight: Load,
    /// The length of all groups.
    queued_bytes: usize,
    claim: Option<Claim>,
}

impl Window {
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The length of the groups that have to wait.
    pub fn held_bytes(&self) -> usize {
        self.queued_bytes - self.in_flight.request_bytes
    }

    pub fn held_groups(&self) -> usize {
        self.groups.len() - self.released
    }

    pub fn push(&mut self, group: Load, size: Load) {
        self.groups.push_back(group);
        self.queued_bytes += group.request_bytes;
        self.release(size);
    }

    /// Adds a request with no echo to speak of, ahead of the groups that have to wait.
    pub fn push_ahead(&mut self, request_bytes: usize) {
        let group = Load {
            request_bytes,
            echo_bytes: 0,
        };
        self.groups.insert(self.released, group);
        self.released += 1;
        self.queued_bytes += request_bytes;
        self.in_flight.request_bytes += request_bytes;
    }

    /// Takes note that the oldest group is answered.
    pub fn pop(&mut self, size: Load) {
        // A group that waits for a loan is unsent, yet a lost link ends it, as can a stray reply.
        if self.released == 0 {
            self.release_group();
        }
        let group = self.groups.pop_front().expect("a group was sent");
        self.released -= 1;
        self.queued_bytes -= group.request_bytes;
        self.in_flight.request_bytes -= group.request_bytes;
        self.repay(group.echo_bytes, size);
    }

    /// Asks for room, which is lent once [`Self::has_claim`] is false again.
    pub fn claim(&mut self, echo_bytes: usize, size: Load) {
        let groups_ahead = self.held_groups();
        self.claim = Some(Claim {
            echo_bytes,
            groups_ahead,
        });
        self.release(size);
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether a claim would be met at once.
    pub fn has_room(&self, echo_bytes: usize, size: Load) -> bool {
        let fits = self.in_flight.echo_bytes + echo_bytes <= size.echo_bytes;
        fits && self.held_groups() == 0 && !self.has_claim()
    }

    pub fn repay(&mut self, echo_bytes: usize, size: Load) {
        self.in_flight.echo_bytes -= echo_bytes;
        self.release(size);
    }

    /// Lets groups and the claim go, in the order in which they came.
    fn release(&mut self, size: Load) {
        loop {
            let claim = self.claim.as_ref().filter(|it| it.groups_ahead == 0);
            let next = match (claim, self.groups.get(self.released)) {
                (Some(claim), _) => Load {
                    request_bytes: 0,
                    echo_bytes: claim.echo_bytes,
                },
                (None, Some(&group)) => group,
                (None, None) => return,
            };
            // One that is larger than the window goes alone.
            let is_alone = self.in_flight.echo_bytes == 0;
            if !is_alone && !self.in_flight.plus(next).fits_in(size) {
                return;
            }
            if claim.is_some() {
                self.in_flight = self.in_flight.plus(next);
                self.claim = None;
            } else {
                self.release_group();
            }
        }
    }

    fn release_group(&mut self) {
        self.in_flight = self.in_flight.plus(self.groups[self.released]);
        self.released += 1;
        if let Some(claim) = &mut self.claim {
            claim.groups_ahead = claim.groups_ahead.saturating_sub(1);
        }
    }

    pub fn shrink_to(&mut self, groups: usize) {
        self.groups.shrink_to(groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(request_bytes: usize, echo_bytes: usize) -> Load {
        Load {
            request_bytes,
            echo_bytes,
        }
    }

    #[test]
    fn a_large_group_goes_alone_and_is_not_overtaken() {
        let size = load(100, 100);
        let mut window = Window::default();
        for group in [load(1, 50), load(2, 50), load(4, 500), load(8, 0)] {
            window.push(group, size);
        }
        for held in [12, 12, 8, 0] {
            assert_eq!(window.held_bytes(), held);
            window.pop(size);
        }
        assert_eq!(window.queued_bytes(), 0);
    }

    #[test]
    fn a_group_can_end_while_it_waits_for_a_loan() {
        let size = load(100, 100);
        let mut window = Window::default();
        window.claim(60, size);
        window.push(load(1, 60), size);
        window.pop(size);
        assert_eq!((window.held_bytes(), window.queued_bytes()), (0, 0));
    }

    #[test]
    fn loans_and_groups_share_the_room_and_take_turns() {
        let size = load(100, 100);
        let mut window = Window::default();
        window.claim(60, size);
        assert!(!window.has_claim());
        window.push(load(1, 60), size);
        window.claim(60, size);
        window.push(load(2, 10), size);
        assert_eq!((window.held_bytes(), window.has_claim()), (3, true));

        // The loan comes back only after a fence, which therefore must not wait for it.
        window.push_ahead(4);
        window.pop(size);
        window.repay(60, size);
        assert_eq!((window.held_bytes(), window.has_claim()), (2, true));
        window.pop(size);
        assert_eq!((window.held_bytes(), window.has_claim()), (0, false));
    }
}
