//! A message under a view's name.
//!
//! Client libraries find their callback by the name in a message, so it must be the name that was
//! subscribed to. Only the payload is then the same for all views. The rest is the *envelope*:
//!
//! ```text
//! *3 $7 message $16 __since__:0:news $20 5f0c2a91d3e7-8␣   hello
//! ```

use crate::client::{ClientId, Clients};
use crate::output::{Blocks, Span, WeakSpan};
use crate::pubsub::fast::frames::{Audience, is_worth_sharing};
use crate::pubsub::frame::Head;
use crate::resp::{Protocol, push_bulk, push_header};
use crate::work::Work;

/// More than the framing of a whole message, with an ID.
const FRAMING_BYTES: usize = 96;

/// A payload on its way into envelopes. It is stored once if copies would add up to much.
pub struct Payload<'a> {
    bytes: &'a [u8],
    /// The bytes and their line end, once they are stored.
    stored: Span,
    copied_bytes: usize,
    deliveries: usize,
}

impl<'a> Payload<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            stored: Span::default(),
            copied_bytes: 0,
            deliveries: 0,
        }
    }

    /// One that shares what an earlier reader was `lent`, if that reader has yet to be sent it.
    pub fn borrowing(bytes: &'a [u8], lent: &Option<Box<WeakSpan>>, blocks: &mut Blocks) -> Self {
        let stored = lent.as_ref().and_then(|lent| blocks.upgrade(lent));
        Self {
            stored: stored.unwrap_or_default(),
            ..Self::new(bytes)
        }
    }

    /// Notes where it is stored, for the next reader.
    pub fn lend(&self, lent: &mut Option<Box<WeakSpan>>, blocks: &mut Blocks) {
        if !self.stored.is_empty() {
            *lent = Some(Box::new(blocks.downgrade(self.stored)));
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.bytes);
        out.extend_from_slice(b"\r\n");
    }

    /// Lets go of what was stored, and returns the work of all deliveries.
    pub fn release(self, blocks: &mut Blocks) -> Work {
        blocks.release(self.stored);
        Work::DELIVERY.times(3) * self.deliveries + Work::copying(self.copied_bytes)
    }
}

/// One message under one name.
pub struct Envelope<'a> {
    name: &'a [u8],
    /// What goes in front of the payload: an ID and a space, or nothing.
    stamp: &'a [u8],
    /// Its receivers, if they are several.
    audience: Option<Audience>,
    /// The payload follows it, and is not in it.
    is_apart: bool,
    /// By protocol, stored at first use.
    spans: [Span; 2],
}

impl<'a> Envelope<'a> {
    pub fn new(
        name: &'a [u8],
        stamp: &'a [u8],
        audience: Option<Audience>,
        payload: &Payload,
    ) -> Self {
        Self {
            name,
            stamp,
            audience,
            is_apart: is_worth_sharing(payload.len(), payload.copied_bytes),
            spans: Default::default(),
        }
    }

    /// A message adds no more than this to a backlog.
    pub fn most_bytes(name: &[u8], payload: &[u8]) -> usize {
        FRAMING_BYTES + name.len() + payload.len()
    }

    /// Queues it for a client. Returns whether that still takes messages.
    pub fn send(&mut self, clients: &mut Clients, id: ClientId, payload: &mut Payload) -> bool {
        let Some(protocol) = clients.receiving(id) else {
            return false;
        };
        let bin = self.audience.unwrap_or(Audience::alone(id)).bin(protocol);
        let enclosed = if self.is_apart { &[] } else { payload.bytes };
        let own_bytes = Self::most_bytes(self.name, enclosed);
        if self.audience.is_none() {
            clients.send_direct(id, |out| self.encode(out, protocol, payload));
            payload.copied_bytes += own_bytes;
        } else {
            if self.spans[protocol as usize].is_empty() {
                let encode = |out: &mut Vec<u8>| self.encode(out, protocol, payload);
                self.spans[protocol as usize] = clients.blocks.store(bin, own_bytes, encode);
                payload.copied_bytes += own_bytes;
            }
            clients.send_shared(id, self.spans[protocol as usize]);
        }
        // The envelope alone may have taken the client to its limit.
        if self.is_apart && clients.receiving(id).is_some() {
            if payload.stored.is_empty() {
                let encode = |out: &mut Vec<u8>| payload.encode(out);
                payload.stored = clients.blocks.store(bin, payload.len() + 2, encode);
                payload.copied_bytes += payload.len();
            }
            clients.send_shared(id, payload.stored);
        }
        payload.deliveries += 1;
        true
    }

    fn encode(&self, out: &mut Vec<u8>, protocol: Protocol, payload: &Payload) {
        Head::Message.encode(out, protocol);
        push_bulk(out, self.name);
        push_header(out, b'$', self.stamp.len() + payload.len());
        out.extend_from_slice(self.stamp);
        if !self.is_apart {
            payload.encode(out);
        }
    }

    pub fn release(self, blocks: &mut Blocks) {
        for span in self.spans {
            blocks.release(span);
        }
    }
}
