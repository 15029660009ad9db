//! A message on its way to its receivers (Redis: `addReplyPubsubMessage`).
//!
//! The plain way, which is Redis's, is to encode it into each receiver's output. Where that would
//! copy much, [`SharedFrames`] encodes it once for all.

use super::fast::frames::{Audience, SharedBody, SharedFrames};
use super::frame::{Body, Head};
use super::lists::{Subscription, Topic};
use crate::arena::Arena;
use crate::client::{ClientId, Clients, Kind};
use crate::output::Blocks;
use crate::work::Work;

pub struct Message<'a> {
    /// The head for the channel's own subscribers.
    head: Head<'a>,
    body: Body<'a>,
    deliveries: usize,
    copied_bytes: usize,

    /// The channel's subscribers, if they are several.
    audience: Option<Audience>,
    shared_frames: SharedFrames,
    shared_body: SharedBody<'a>,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn new(kind: Kind, channel: &'a [u8], payload: &'a [u8]) -> Self {
        let body = Body { channel, payload };
        Self {
            head: Head::of(kind, channel),
            body,
            deliveries: 0,
            copied_bytes: 0,
            audience: None,
            shared_frames: SharedFrames::default(),
            shared_body: SharedBody::new(body),
        }
    }

    pub fn channel(&self) -> &'a [u8] {
        self.body.channel
    }

    /// Says whose subscribers are about to be sent it, so that they can share one copy.
    #[inline]
    pub fn address_to(&mut self, channel: &Topic, nodes: &Arena<Subscription>) {
        self.audience = Audience::of(channel, nodes);
    }

    /// Queues it for one of the channel's own subscribers.
    #[inline]
    pub fn send_to(&mut self, clients: &mut Clients, id: ClientId) {
        let Some(audience) = self.audience else {
            return self.send_copy(clients, id, self.head);
        };
        let frames = &mut self.shared_frames;
        let is_sent = frames.send(clients, id, audience, self.head, &mut self.shared_body);
        self.deliveries += usize::from(is_sent);
    }

    /// Queues it for a client whose `pattern` matches the channel.
    #[inline]
    pub fn send_by_pattern(&mut self, clients: &mut Clients, id: ClientId, pattern: &[u8]) {
        self.send_copy(clients, id, Head::PatternMessage(pattern));
    }

    /// Encodes it into a client's own output.
    #[inline]
    fn send_copy(&mut self, clients: &mut Clients, id: ClientId, head: Head) {
        let Some(protocol) = clients.receiving(id) else {
            return;
        };
        if self.shared_body.pays(self.copied_bytes) {
            let mut frames = SharedFrames::default();
            self.send_shared(clients, id, head, Audience::alone(id), &mut frames);
            self.copied_bytes += head.most_bytes();
            return frames.release(&mut clients.blocks);
        }
        clients.send_direct(id, |out| {
            head.encode(out, protocol);
            self.body.encode(out);
        });
        self.copied_bytes += head.most_bytes() + self.body.most_bytes();
        self.deliveries += 1;
    }

    /// Queues it for one of an `audience`, all of whom get `head` and so share `frames`.
    #[inline]
    pub fn send_shared(
        &mut self,
        clients: &mut Clients,
        id: ClientId,
        head: Head,
        audience: Audience,
        frames: &mut SharedFrames,
    ) {
        let is_sent = frames.send(clients, id, audience, head, &mut self.shared_body);
        self.deliveries += usize::from(is_sent);
    }

    pub fn deliveries(&self) -> usize {
        self.deliveries
    }

    #[inline]
    pub fn work(&self) -> Work {
        Work::DELIVERY * self.deliveries + Work::copying(self.body.most_bytes() + self.copied_bytes)
    }

    /// Lets go of what was stored. The receivers' own references keep it until they have read it.
    #[inline]
    pub fn release(self, blocks: &mut Blocks) {
        self.shared_frames.release(blocks);
        self.shared_body.release(blocks);
    }
}
