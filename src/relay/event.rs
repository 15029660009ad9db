//! What the relay's parts tell the server.

use crate::client::{ClientId, Kind};
use crate::name::Name;

/// What the server has to act on, in order, and before it hands in more bytes.
pub enum Event {
    /// The upstream has accepted `count` publishes, from that of `ticket` on.
    Accepted {
        ticket: Ticket,
        count: usize,
        kind: Kind,
        channel: Name,
        /// What it has answered to each. That includes the copies for this relay.
        receivers: usize,
    },
    /// A publish has failed, with the text of an error reply.
    Failed { ticket: Ticket, error: Box<[u8]> },
    /// A message has come that a transaction has delivered already.
    Echoed { kind: Kind, channel: Name },
    /// What a client waits for may have come about.
    Wake(ClientId),
    /// A topic's subscribers may have missed a message, and are to be disconnected.
    Gap { kind: Kind, name: Name },
    /// The main link is lost. The gaps follow later.
    Down,
    /// The reply to a request of the relay's own, as it came. There is none if the link was lost.
    Answered { tag: Tag, reply: Option<Box<[u8]>> },
    /// A message from the scripts of `history-store upstream`.
    Notice { channel: Name, payload: Box<[u8]> },
    /// The payload of a message that a client's conduit has published, to mark its place.
    Marker(Box<[u8]>),
}

/// Whose publish it is, and the how-manieth of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub client: ClientId,
    pub number: u64,
    /// Its answer has an exact place among the messages, since the client may get some of them.
    pub is_ordered: bool,
    /// It goes in a transaction even if it is alone, so that its echo cannot precede its answer.
    pub needs_multi: bool,
}

impl Ticket {
    /// This one, and those of the client's next publishes.
    pub fn onwards(self) -> impl Iterator<Item = Self> {
        (self.number..).map(move |number| Self { number, ..self })
    }
}

/// Who has sent a request of the relay's own, and the number by which it knows that request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    History(u64),
    /// The SSUBSCRIBE to the relay's channel for markers.
    Markers,
    /// A fence that goes up the link and comes down a client's conduit.
    Beacon {
        client: ClientId,
        place: u64,
    },
}
