//! A message that is encoded once, into a block that all its receivers point at.
//!
//! - Replaces: a copy in each receiver's output, which is what Redis makes.
//! - Gains: a delivery costs the same whatever the payload, and backlogs share their memory.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model copies.

use crate::arena::Arena;
use crate::client::{ClientId, Clients};
use crate::output::{Bin, Blocks, Span};
use crate::pubsub::frame::{Body, Head};
use crate::pubsub::lists::{Subscription, Topic};
use crate::resp::Protocol;

/// A body of this size is never copied for one receiver.
const LARGE_BODY: usize = 1024;
/// Nor is one of this size, once the copies of its message have added up to `MOST_COPIED`.
pub const MEDIUM_BODY: usize = 256;
const MOST_COPIED: usize = 16 * 1024;

/// Whether to share a body of `bytes`, after `copied_bytes` were copied for other receivers.
#[inline]
pub fn is_worth_sharing(bytes: usize, copied_bytes: usize) -> bool {
    bytes >= LARGE_BODY || (copied_bytes >= MOST_COPIED && bytes >= MEDIUM_BODY)
}

/// A number that is the same for topics with the same subscribers, and tends to differ otherwise.
///
/// It picks the block that their messages go to. Messages for the same clients then lie side by
/// side, so that each client's reference to them only has to grow.
#[derive(Clone, Copy)]
pub struct Audience(usize);

impl Audience {
    /// `None` for a topic with one subscriber, where sharing would cost more than it saves.
    #[inline]
    pub fn of(topic: &Topic, nodes: &Arena<Subscription>) -> Option<Self> {
        let size = topic.subscribers.len();
        let first = topic.subscribers.first().filter(|_| size > 1)?;
        Some(Self::new(nodes[first].client, size))
    }

    pub fn new(first: ClientId, size: usize) -> Self {
        const GOLDEN_RATIO: u32 = 0x9e37_79b9;
        let mixed = (first.slot ^ (size as u32) << 16).wrapping_mul(GOLDEN_RATIO);
        Self((mixed >> 27) as usize)
    }

    pub fn alone(client: ClientId) -> Self {
        Self(client.slot as usize)
    }

    pub fn bin(self, protocol: Protocol) -> Bin {
        Bin::of(self.0 + protocol as usize)
    }
}

/// A message's body, which is stored apart from its heads if it is large or has many of them.
pub struct SharedBody<'a> {
    body: Body<'a>,
    is_apart: bool,
    stored: Span,
}

impl<'a> SharedBody<'a> {
    #[inline]
    pub fn new(body: Body<'a>) -> Self {
        Self {
            body,
            is_apart: body.most_bytes() >= LARGE_BODY,
            stored: Span::default(),
        }
    }

    /// Whether to share it with the next receiver, after `copied_bytes` were copied for others.
    #[inline]
    pub fn pays(&mut self, copied_bytes: usize) -> bool {
        self.is_apart |= copied_bytes >= MOST_COPIED && self.body.most_bytes() >= MEDIUM_BODY;
        self.is_apart
    }

    #[inline]
    pub fn release(self, blocks: &mut Blocks) {
        blocks.release(self.stored);
    }

    /// Stores `head`, and behind it the body unless that is stored already.
    #[inline(never)]
    fn store(&mut self, blocks: &mut Blocks, bin: Bin, head: Head, protocol: Protocol) -> Frame {
        let needs_body = self.stored.is_empty();
        let most_bytes = head.most_bytes() + usize::from(needs_body) * self.body.most_bytes();
        let mut head_bytes = 0;
        let mut span = blocks.store(bin, most_bytes, |out| {
            let start = out.len();
            head.encode(out, protocol);
            head_bytes = out.len() - start;
            if needs_body {
                self.body.encode(out);
            }
        });
        if self.is_apart && needs_body {
            let head = span.split_front(head_bytes);
            self.stored = std::mem::replace(&mut span, head);
        }
        Frame {
            span,
            lacks_body: self.is_apart,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Frame {
    span: Span,
    /// It is only the head, and the shared body has to follow.
    lacks_body: bool,
}

/// A message under one head, stored at its first use in each protocol.
#[derive(Default)]
pub struct SharedFrames([Frame; 2]);

impl SharedFrames {
    /// Queues the message for a client. Returns whether that still takes messages.
    #[inline(always)]
    pub fn send(
        &mut self,
        clients: &mut Clients,
        id: ClientId,
        audience: Audience,
        head: Head,
        body: &mut SharedBody,
    ) -> bool {
        let Some(protocol) = clients.receiving(id) else {
            return false;
        };
        let frame = &mut self.0[protocol as usize];
        if frame.span.is_empty() {
            *frame = body.store(&mut clients.blocks, audience.bin(protocol), head, protocol);
        }
        clients.send_shared(id, frame.span);
        // The head alone may have taken the client to its limit.
        if frame.lacks_body && clients.receiving(id).is_some() {
            clients.send_shared(id, body.stored);
        }
        true
    }

    #[inline]
    pub fn release(self, blocks: &mut Blocks) {
        for frame in self.0 {
            blocks.release(frame.span);
        }
    }
}
