//! A message on the wire.
//!
//! It is a *head*, which depends on the receiver's protocol and on how it subscribed, and then a
//! *body*, the channel and the payload, which is the same for everyone:
//!
//! ```text
//! *3 $7 message              $7 news.it $5 hello
//! *4 $8 pmessage $6 news.*   $7 news.it $5 hello
//! ```

use crate::client::Kind;
use crate::resp::{Protocol, push_bulk};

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
        out.push(match protocol {
            Protocol::Resp2 => b'*',
            Protocol::Resp3 => b'>',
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

    /// It is no longer than this when encoded.
    #[inline]
    pub fn most_bytes(self) -> usize {
        match self {
            Self::PatternMessage(pattern) => FRAMING_BYTES + pattern.len(),
            Self::Message | Self::ShardMessage => FRAMING_BYTES,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

impl Body<'_> {
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        push_bulk(out, self.channel);
        push_bulk(out, self.payload);
    }

    /// It is no longer than this when encoded.
    #[inline]
    pub fn most_bytes(self) -> usize {
        FRAMING_BYTES + self.channel.len() + self.payload.len()
    }
}
