//! Flow control for one link, so that our own requests never take the upstream past a limit.
//!
//! The upstream holds a request until it has run, and then holds the *echo*: the reply, and the
//! messages that come back to this relay. Requests wait here, in order, until both are sure to fit.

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

/// Its unit is a *group* of requests that go together, such as a transaction.
#[derive(Default)]
pub struct Window {
    /// The groups that have no answer yet. The first `released` of them may be written.
    groups: VecDeque<Load>,
    released: usize,
    /// The sum of those that are released.
    in_flight: Load,
    /// The length of all groups.
    queued_bytes: usize,
}

impl Window {
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The length of the groups that have to wait.
    pub fn held_bytes(&self) -> usize {
        self.queued_bytes - self.in_flight.request_bytes
    }

    pub fn push(&mut self, group: Load, size: Load) {
        self.groups.push_back(group);
        self.queued_bytes += group.request_bytes;
        self.release(size);
    }

    /// Takes note that the oldest group is answered.
    pub fn pop(&mut self, size: Load) {
        let group = self.groups.pop_front().expect("a group was sent");
        self.released -= 1;
        self.queued_bytes -= group.request_bytes;
        self.in_flight.request_bytes -= group.request_bytes;
        self.in_flight.echo_bytes -= group.echo_bytes;
        self.release(size);
    }

    /// A group that is larger than the window goes alone.
    fn release(&mut self, size: Load) {
        while let Some(&next) = self.groups.get(self.released)
            && (self.released == 0 || self.in_flight.plus(next).fits_in(size))
        {
            self.in_flight = self.in_flight.plus(next);
            self.released += 1;
        }
    }

    pub fn shrink_to(&mut self, groups: usize) {
        self.groups.shrink_to(groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_group_goes_alone_and_is_not_overtaken() {
        let load = |request_bytes, echo_bytes| Load {
            request_bytes,
            echo_bytes,
        };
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
}
