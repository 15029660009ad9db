//! Messages on their way down: which of them are for the local subscribers.

use super::{ANNOUNCEMENTS, IDLE_ROOM, Messages};
use crate::client::Kind;
use crate::relay::event::Event;
use crate::relay::link::{Link, LinkId, Links, Message, Role};
use crate::relay::subscriptions::Topics;
use crate::resp::Repeat;

/// How the name of a relay's shard channel for markers begins.
pub const MARKERS: &[u8] = b"__aecast__:marker:";

/// Tells a new message from a further copy of the last one.
///
/// The upstream sends a message once for the channel and once for each matching pattern, with
/// nothing in between. Only the first copy is used: publishing it locally reaches all subscribers,
/// in this server's order. Until a confirmation changes the subscriptions, the next message on that
/// channel comes by the same ones. So a copy is new if its channel differs or its pattern repeats.
#[derive(Default)]
pub struct Deduplicator {
    /// Whether the last thing on the main link was a message.
    is_open: bool,
    channel: Vec<u8>,
    number: u64,
}

impl Deduplicator {
    /// Takes note of a reply on the main link. No copy of an earlier message can follow that.
    pub fn close(&mut self) {
        self.is_open = false;
    }

    fn start(&mut self, channel: &[u8]) {
        self.is_open = true;
        self.number += 1;
        channel.clone_into(&mut self.channel);
        self.channel.shrink_to(IDLE_ROOM);
    }
}

impl Messages {
    /// Returns a message if it is to be published here now.
    #[inline]
    pub fn take<'a>(
        &mut self,
        id: LinkId,
        link: &Link,
        topics: &mut Topics,
        message: Message<'a>,
    ) -> Option<Message<'a>> {
        if link.role == Role::Main {
            self.streaming = Some(id);
        }
        let channel = &*message.channel;
        let is_new = match &message.pattern {
            Some(pattern) => self.is_first_copy(id, topics, pattern, channel),
            // After a migration, a node may still send what has come by another link.
            None if message.kind == Kind::Shard => {
                link.role != Role::Shard || topics.has_shard_channel(id, channel)
            }
            None => {
                self.deduplicator.start(channel);
                true
            }
        };
        if is_new && link.is_inside_exec() {
            self.early.postpone(id, message);
            return None;
        }
        is_new.then(|| self.sort_out(id, message))?
    }

    /// The next message that was postponed, and is to be published here now.
    #[inline]
    pub fn next_postponed(&mut self, links: &Links, id: LinkId) -> Option<Message<'static>> {
        loop {
            let message = self.early.next_postponed(links, id)?;
            if let Some(message) = self.sort_out(id, message) {
                return Some(message);
            }
        }
    }

    /// Returns a new message unless it is for the relay itself, or has been delivered already.
    #[inline]
    fn sort_out<'a>(&mut self, id: LinkId, message: Message<'a>) -> Option<Message<'a>> {
        let channel = &*message.channel;
        if channel.starts_with(ANNOUNCEMENTS) {
            self.events.push_back(Event::Notice {
                channel: channel.into(),
                payload: message.payload.into(),
            });
            return None;
        }
        if message.kind == Kind::Shard && channel.starts_with(MARKERS) {
            self.events.push_back(Event::Marker(message.payload.into()));
            return None;
        }
        self.received += 1;
        if self.early.is_echo(id, &message) {
            self.events.push_back(Event::Echoed {
                kind: message.kind,
                channel: channel.into(),
            });
            return None;
        }
        Some(message)
    }

    /// Lets the deduplicator know how a batch ended, since further copies of that may follow.
    pub(super) fn note_last_message(&mut self, id: LinkId, topics: &mut Topics, message: &Repeat) {
        // The verb, or else the pattern.
        let source = &message.argv()[0];
        if message.is_by_pattern() {
            self.deduplicator.close();
            self.is_first_copy(id, topics, source, message.channel());
        } else if source == b"message" {
            self.deduplicator.start(message.channel());
        }
    }

    fn is_first_copy(
        &mut self,
        id: LinkId,
        topics: &mut Topics,
        pattern: &[u8],
        channel: &[u8],
    ) -> bool {
        let Some(pattern) = topics.confirmed_on(id, Kind::Pattern, pattern) else {
            return false;
        };
        let deduplicator = &mut self.deduplicator;
        let is_first = !deduplicator.is_open
            || pattern.last_message == deduplicator.number
            || deduplicator.channel != channel;
        if is_first {
            deduplicator.start(channel);
        }
        pattern.last_message = deduplicator.number;
        is_first
    }
}
