//! A conduit's side of markers: a reply is not handed on before the marker that was sent ahead
//! of it has come down the link.

use std::collections::VecDeque;

use super::{Conduit, Expect, Multi};
use crate::relay::Fence;

/// Whether the client's user may publish markers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Right {
    #[default]
    Untried,
    Granted,
    Refused,
}

/// A marker that has come down the link, and the end of the client's held output at that moment.
struct Arrival {
    number: u64,
    place: u64,
}

/// Their numbers rise, but not one by one. That of a transaction which is aborted never arrives.
#[derive(Default)]
pub struct Markers {
    pub right: Right,
    /// The output that has yet to be written holds one, which will do for what is added to it.
    pub is_unwritten: bool,
    /// Reading has stopped at the reply to one that has yet to arrive.
    pub is_awaited: bool,
    /// If this passes before that one has arrived, it never will.
    pub fence: Option<Fence>,
    last_sent: u64,
    last_arrived: u64,
    arrivals: VecDeque<Arrival>,
}

impl Markers {
    /// Anyone at the upstream can publish on the channel, so a number that is not due is ignored.
    pub fn note_arrival(&mut self, number: u64, place: u64) {
        if self.last_arrived < number && number <= self.last_sent {
            self.last_arrived = number;
            self.arrivals.push_back(Arrival { number, place });
        }
    }

    /// Waits no longer for those that are under way, and takes them to be at `place`.
    pub fn give_up(&mut self, place: u64) {
        self.note_arrival(self.last_sent, place);
    }

    /// Whether the reply to a marker, which begins with `reply`, cannot be taken yet.
    pub(super) fn must_wait(&mut self, number: u64, reply: &[u8]) -> bool {
        let is_published = reply.starts_with(b":");
        self.is_awaited = is_published && self.last_arrived < number;
        if !self.is_awaited {
            self.fence = None;
        }
        self.is_awaited
    }

    /// The place of a marker whose reply is being taken.
    pub(super) fn take_place(&mut self, number: u64) -> Option<u64> {
        let earlier = self.arrivals.partition_point(|it| it.number < number);
        self.arrivals.drain(..earlier);
        self.arrivals.front().map(|it| it.place)
    }
}

/// A marker, and what to publish for it.
pub struct Marker<'a> {
    pub number: u64,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

impl Conduit {
    /// Whether the upstream's next reply is to a marker.
    pub fn expects_marker(&self) -> bool {
        let next = self.awaited.first().map(|next| &next.expect);
        matches!(next, Some(Expect::Marker(_) | Expect::MarkerQueued))
    }

    /// In a transaction, it becomes a first command of which the client learns nothing.
    pub fn send_marker(&mut self, marker: &Marker) {
        let Marker {
            number,
            channel,
            payload,
        } = *marker;
        self.markers.last_sent = number;
        let expect = if let Multi::Open(queued) = &mut self.multi {
            queued.items.push(Expect::MarkerInExec(number), true);
            Expect::MarkerQueued
        } else {
            self.markers.is_unwritten = true;
            Expect::Marker(number)
        };
        self.send(&[b"SPUBLISH", channel, payload], expect);
    }
}
