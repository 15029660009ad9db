//! The little of RESP and of NATS that a benchmark needs, behind one interface. No sockets here.

mod identity;
mod nats;
pub mod resp;

use clap::ValueEnum;

pub use self::identity::Identity;
use crate::error::Result;
use crate::workload::Topic;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Protocol {
    /// aecast, Redis, Valkey and their like
    Resp,
    /// Asked for with `-3`.
    #[value(skip)]
    Resp3,
    /// NATS, where a PING after each batch stands in for the replies that its publishes lack
    Nats,
}

/// What a server sends, other than an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    /// The answer to a RESP `PUBLISH`.
    Published,
    Subscribed,
    Message,
    Pong,
    /// NATS checks that its clients are alive, and wants [`PONG`].
    Ping,
    /// `+OK`, `+QUEUED`, the answer to `HELLO`, the head of that to `EXEC`, or NATS's `INFO`.
    Notice,
}

pub struct Envelope {
    pub header: &'static [u8],
    pub trailer: &'static [u8],
}

pub const PONG: &[u8] = b"PONG\r\n";

/// A reply and its length in bytes, or `None` while it is incomplete.
pub type Parsed = Result<Option<(Reply, usize)>>;

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resp => "resp2",
            Self::Resp3 => "resp3",
            Self::Nats => "nats",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Resp | Self::Resp3 => 6379,
            Self::Nats => 4222,
        }
    }

    pub fn login(self, user: Option<&str>, password: Option<&str>) -> Vec<u8> {
        match self {
            Self::Resp => resp::login(user, password),
            Self::Resp3 => [&resp::login(user, password), resp::HELLO_3].concat(),
            Self::Nats => nats::login(user, password),
        }
    }

    pub fn ping(self) -> &'static [u8] {
        match self {
            Self::Resp | Self::Resp3 => b"*1\r\n$4\r\nPING\r\n",
            Self::Nats => b"PING\r\n",
        }
    }

    pub fn subscribe(self, topic: &Topic) -> Vec<u8> {
        match self {
            Self::Resp | Self::Resp3 => resp::subscribe(topic),
            Self::Nats => nats::subscribe(topic),
        }
    }

    pub fn publish(self, topic: &Topic, payload: &[u8]) -> Vec<u8> {
        match self {
            Self::Resp | Self::Resp3 => resp::publish(topic, payload),
            Self::Nats => nats::publish(topic, payload),
        }
    }

    /// The frame that a subscriber must receive for a publish.
    pub fn delivery(self, topic: &Topic, payload: &[u8]) -> Vec<u8> {
        match self {
            Self::Resp => resp::delivery(topic, payload),
            Self::Resp3 => resp::as_push(resp::delivery(topic, payload)),
            Self::Nats => nats::delivery(topic, payload),
        }
    }

    /// What goes before and after a batch of publishes. With `multi` it is a transaction.
    pub fn envelope(self, multi: bool) -> Envelope {
        match self {
            Self::Nats => Envelope {
                header: b"",
                trailer: self.ping(),
            },
            Self::Resp | Self::Resp3 if multi => resp::TRANSACTION,
            Self::Resp | Self::Resp3 => Envelope {
                header: b"",
                trailer: b"",
            },
        }
    }

    pub fn replies_to_batch(self, publishes: usize) -> usize {
        match self {
            Self::Resp | Self::Resp3 => publishes,
            Self::Nats => 1,
        }
    }

    /// Reads the reply that `input` begins with. An error from the server is an error here.
    pub fn parse(self, input: &[u8]) -> Parsed {
        match self {
            Self::Resp | Self::Resp3 => resp::parse(input),
            Self::Nats => nats::parse(input),
        }
    }
}

/// The first line without its end, and what follows it. Lines are too short for `memchr` to pay.
fn split_line(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((input[..end].trim_ascii_end(), &input[end + 1..]))
}

/// A string of known length without the CRLF after it, and what follows that.
fn split_counted(input: &[u8], length: usize) -> Option<(&[u8], &[u8])> {
    let (string, rest) = input.split_at_checked(length)?;
    Some((string, rest.get(2..)?))
}

fn parse_length(digits: &[u8]) -> Result<usize> {
    let length = str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok());
    length.ok_or_else(|| format!("the server sent a bad length: {}", printable(digits)).into())
}

fn refusal(error: &[u8]) -> Parsed {
    // Redis quotes the arguments of a command that it does not know, and one of them may be the password.
    let end = memchr::memmem::find(error, b", with args").unwrap_or(error.len());
    Err(format!("the server refused: {}", printable(&error[..end])).into())
}

/// The beginning of a server's text, made safe for a terminal.
fn printable(text: &[u8]) -> String {
    let show = |&byte: &u8| {
        if byte.is_ascii_graphic() || byte == b' ' {
            char::from(byte)
        } else {
            '?'
        }
    };
    text.iter().take(160).map(show).collect()
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Nats, Resp};
    use super::*;

    #[test]
    fn a_reply_is_recognized_once_it_is_whole() {
        let cases = [
            (Resp, ":12\r\n", Reply::Published),
            (Resp, "+OK\r\n", Reply::Notice),
            (Resp, "+PONG\r\n", Reply::Pong),
            (Resp, "*2\r\n$4\r\npong\r\n$0\r\n\r\n", Reply::Pong),
            (
                Resp,
                "*3\r\n$10\r\npsubscribe\r\n$1\r\n*\r\n:1\r\n",
                Reply::Subscribed,
            ),
            (
                Resp,
                "*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$4\r\n\r\n-\n\r\n",
                Reply::Message,
            ),
            (
                Resp,
                ">3\r\n$8\r\nsmessage\r\n$1\r\na\r\n$0\r\n\r\n",
                Reply::Message,
            ),
            (
                Resp,
                "%2\r\n+proto\r\n:3\r\n+modules\r\n*1\r\n%1\r\n+args\r\n*0\r\n",
                Reply::Notice,
            ),
            (Nats, "INFO {}\r\n", Reply::Notice),
            (Nats, "PING\r\n", Reply::Ping),
            (Nats, "PONG\r\n", Reply::Pong),
            (Nats, "MSG a 1 4\r\n\r\n-\n\r\n", Reply::Message),
        ];
        for (protocol, wire, reply) in cases {
            for cut in 0..wire.len() {
                assert_eq!(
                    protocol.parse(&wire.as_bytes()[..cut]).unwrap(),
                    None,
                    "{wire:?} cut at {cut}"
                );
            }
            let twice = wire.repeat(2);
            assert_eq!(
                protocol.parse(twice.as_bytes()).unwrap(),
                Some((reply, wire.len())),
                "{wire:?}"
            );
        }
    }

    #[test]
    fn errors_say_what_the_server_sent() {
        let cases = [
            (
                Resp,
                "-NOAUTH \x1b[2J\r\n",
                "the server refused: NOAUTH ?[2J",
            ),
            (
                Resp,
                "-ERR unknown, with args beginning with: 'secret'\r\n",
                "the server refused: ERR unknown",
            ),
            (Resp, "*3\r\n$-1\r\n", "the server sent a bad length: -1"),
            (
                Resp,
                "INFO {}\r\n",
                "the server does not speak RESP (see --protocol): INFO {}",
            ),
            (
                Nats,
                "-ERR 'Authorization Violation'\r\n",
                "the server refused: ERR 'Authorization Violation'",
            ),
            (
                Nats,
                ":1\r\n",
                "the server does not speak NATS (see --protocol): :1",
            ),
        ];
        for (protocol, wire, expected) in cases {
            assert_eq!(
                protocol.parse(wire.as_bytes()).unwrap_err().to_string(),
                expected
            );
        }
    }
}
