//! A message on its way out: encoded once, however many receive it.
//!
//! On the wire it is a *head*, which depends on the receiver's protocol and on how it subscribed,
//! and a *body*, the channel and the payload, which is the same for everyone.

use crate::client::{ClientId, Clients, Kind};
use crate::output::{Blocks, Lane, Span};
use crate::resp::{Protocol, push_bulk};

/// A body of this size is stored only once even if it goes out under several heads.
const LARGE_BODY: usize = 1024;
/// More than the framing around a head's or a body's strings.
const FRAMING_BYTES: usize = 64;

/// How a receiver subscribed.
#[derive(Clone, Copy)]
pub enum Head<'a> {
    Message,
    ShardMessage,
    PatternMessage(&'a [u8]),
}

impl<'a> Head<'a> {
    /// For the subscribers of the topic `name`.
    #[inline]
    pub fn of(kind: Kind, name: &'a [u8]) -> Self {
        match kind {
            Kind::Channel => Self::Message,
            Kind::Pattern => Self::PatternMessage(name),
            Kind::Shard => Self::ShardMessage,
        }
    }

    /// The constant parts are Redis's `shared.messagebulk` and its like.
    #[inline(always)]
    pub fn encode(self, out: &mut Vec<u8>, protocol: Protocol) {
        out.push(if protocol == Protocol::Resp2 {
            b'*'
        } else {
            b'>'
        });
        match self {
            Self::Message => out.extend_from_slice(b"3\r\n$7\r\nmessage\r\n"),
            Self::ShardMessage => out.extend_from_slice(b"3\r\n$8\r\nsmessage\r\n"),
            Self::PatternMessage(pattern) => {
                out.extend_from_slice(b"4\r\n$8\r\npmessage\r\n");
                push_bulk(out, pattern);
            }
        }
    }

    pub fn most_bytes(self) -> usize {
        FRAMING_BYTES
            + if let Self::PatternMessage(pattern) = self {
                pattern.len()
            } else {
                0
            }
    }
}

/// The message under one head, stored on first use for each protocol. A large one is only the head.
#[derive(Default)]
pub struct Frames([Span; 2]);

impl Frames {
    #[inline]
    pub fn get_or_store(&mut self, protocol: Protocol, store: impl FnOnce() -> Span) -> Span {
        let frame = &mut self.0[protocol as usize];
        if frame.is_empty() {
            *frame = store();
        }
        *frame
    }

    pub fn release(self, blocks: &mut Blocks) {
        self.0.into_iter().for_each(|span| blocks.release(span));
    }
}

pub struct Message<'a> {
    pub channel: &'a [u8],
    pub payload: &'a [u8],
    /// The body of a large message, once stored.
    body: Span,
    /// How many have been sent it.
    deliveries: usize,
}

impl<'a> Message<'a> {
    pub fn new(channel: &'a [u8], payload: &'a [u8]) -> Self {
        Self {
            channel,
            payload,
            body: Span::default(),
            deliveries: 0,
        }
    }

    /// Sends it to the only subscriber of a topic. Sharing would cost more than it saves.
    #[inline]
    pub fn send_to_one(&mut self, clients: &mut Clients, id: ClientId, head: Head) {
        let Some(protocol) = clients.receiving(id) else {
            return;
        };
        if self.is_large() || clients.current == Some(id) {
            let mut frames = Frames::default();
            self.send_shared(clients, id, head, &mut frames, id.slot as usize);
            return frames.release(&mut clients.blocks);
        }
        clients.send_direct(id, |out| {
            head.encode(out, protocol);
            self.encode_body(out);
        });
        self.deliveries += 1;
    }

    /// Sends it to one of several who share `frames`. `audience` is a number that stands for them.
    #[inline]
    pub fn send_shared(
        &mut self,
        clients: &mut Clients,
        id: ClientId,
        head: Head,
        frames: &mut Frames,
        audience: usize,
    ) {
        let Some(protocol) = clients.receiving(id) else {
            return;
        };
        let frame = frames.get_or_store(protocol, || {
            self.store(
                &mut clients.blocks,
                Lane::of(audience + protocol as usize),
                head,
                protocol,
            )
        });
        clients.send_shared(id, frame);
        // The head alone may have taken the client to its limit.
        if !self.body.is_empty() && clients.receiving(id).is_some() {
            clients.send_shared(id, self.body);
        }
        self.deliveries += 1;
    }

    /// Lets go of what was stored, and returns the number of deliveries.
    #[inline]
    pub fn finish(self, blocks: &mut Blocks) -> usize {
        blocks.release(self.body);
        self.deliveries
    }

    #[inline(never)]
    fn store(&mut self, blocks: &mut Blocks, lane: Lane, head: Head, protocol: Protocol) -> Span {
        let body_bytes = if self.body.is_empty() {
            FRAMING_BYTES + self.body_len()
        } else {
            0
        };
        let mut head_bytes = 0;
        let mut frame = blocks.store(lane, head.most_bytes() + body_bytes, |out| {
            let start = out.len();
            head.encode(out, protocol);
            head_bytes = out.len() - start;
            if body_bytes > 0 {
                self.encode_body(out);
            }
        });
        if self.is_large() && self.body.is_empty() {
            let head = frame.split_front(head_bytes);
            self.body = std::mem::replace(&mut frame, head);
        }
        frame
    }

    #[inline]
    fn encode_body(&self, out: &mut Vec<u8>) {
        push_bulk(out, self.channel);
        push_bulk(out, self.payload);
    }

    fn body_len(&self) -> usize {
        self.channel.len() + self.payload.len()
    }

    fn is_large(&self) -> bool {
        self.body_len() >= LARGE_BODY
    }
}
