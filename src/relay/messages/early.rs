//! Messages that were delivered before they came down the link.
//!
//! A transaction may publish on a channel and then leave it, or join it. Each of its messages is
//! for those who are subscribed at that point, so EXEC delivers it there and then. That keeps the
//! upstream's order if its *echo*, the copy on the link, is the next message to come. The echo is
//! then dropped.

use std::collections::VecDeque;

use crate::client::{ClientId, Kind};
use crate::relay::link::Message;

struct Echo {
    kind: Kind,
    channel: Box<[u8]>,
    payload: Box<[u8]>,
}

#[derive(Default)]
pub struct Early {
    /// Whose publishes were the last to be accepted, and how many, with no message since.
    accepted: Option<(ClientId, usize)>,
    /// Only those that the upstream has a subscription for will come.
    echoes: VecDeque<Echo>,
}

impl Early {
    #[inline]
    pub fn note_accepted(&mut self, client: ClientId, count: usize) {
        let earlier = self.accepted.filter(|&(last, _)| last == client);
        self.accepted = Some((client, count + earlier.map_or(0, |(_, count)| count)));
    }

    /// Whether the echoes of a client's last `count` publishes are the next messages to come.
    pub fn are_next(&self, client: ClientId, count: usize) -> bool {
        self.accepted
            .is_some_and(|(last, accepted)| last == client && accepted >= count)
    }

    pub fn expect(&mut self, kind: Kind, channel: &[u8], payload: &[u8]) {
        self.echoes.push_back(Echo {
            kind,
            channel: channel.into(),
            payload: payload.into(),
        });
    }

    /// Takes note of a new message, and returns whether it has been delivered already.
    #[inline]
    pub fn is_echo(&mut self, message: &Message) -> bool {
        self.accepted = None;
        while let Some(echo) = self.echoes.pop_front() {
            let is_it = echo.kind == message.kind && *echo.channel == *message.channel;
            if is_it && *echo.payload == *message.payload {
                return true;
            }
        }
        false
    }

    /// Takes note of a reply. The echoes that have not come before it never will.
    #[inline]
    pub fn note_reply(&mut self) {
        self.echoes = VecDeque::new();
    }
}
