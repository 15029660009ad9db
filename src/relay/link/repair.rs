//! Repairs the messages that Valkey 9 tears apart.
//!
//! A message to the publishing connection has to wait for the publish's reply. Valkey 9 forgets that
//! for strings that it sends without copying: by default those of 16 KiB or more. They come ahead
//! of the reply, as *strays*, and are missing from the message that follows:
//!
//! ```text
//! $20000 xxx...   :1   >3 $7 message $4 news
//! ```
//!
//! So that the end of such a message can be seen, a PING follows a publish or a transaction.

use std::collections::VecDeque;

use crate::resp::reply::{self, Unreadable, Value};
use crate::resp::{parse_integer, push_bulk, push_header};
use crate::stringmatch::string_match;

const TORN_BY_DEFAULT: usize = 16 * 1024;
/// With `extended-redis-compatibility`, every Valkey calls itself a Redis of this version.
const DISGUISE: &[u8] = b"7.2.4";

/// A publish whose messages lack some strings.
struct Torn {
    /// Several only for a script.
    channels: Vec<Box<[u8]>>,
    /// `None` for a script, which publishes several payloads, and also on channels of its own.
    payload_bytes: Option<usize>,
    strays: VecDeque<Box<[u8]>>,
}

#[derive(Debug, PartialEq)]
pub struct Repaired {
    /// The frame as it should have been.
    pub whole: Vec<u8>,
    /// The length of the frame as it came.
    pub length: usize,
}

#[derive(Default)]
pub struct Repairer {
    /// The server may be a Valkey 9, which with some settings tears short strings too.
    is_suspect: bool,
    /// Those since the last reply. They belong to the publish whose reply comes next.
    strays: VecDeque<Box<[u8]>>,
    /// Several only in a transaction, whose messages follow all of its replies.
    torn: VecDeque<Torn>,
}

impl Repairer {
    /// One for the server that gave this answer to HELLO.
    pub fn for_server(hello: Value) -> Self {
        let version = hello.field("version").unwrap_or_default();
        let major = version.split(|&byte| byte == b'.').next();
        let is_valkey = hello.field("server") == Some(b"valkey");
        let is_new_valkey = is_valkey && major.and_then(parse_integer) >= Some(9);
        Self {
            is_suspect: is_new_valkey || version == DISGUISE,
            ..Self::default()
        }
    }

    /// Whether a PING has to follow publishes of this size. Long ones get it from any server.
    pub fn needs_ping(&self, bytes: usize) -> bool {
        self.is_suspect || bytes >= TORN_BY_DEFAULT
    }

    /// Whether a torn message is to come.
    pub fn has_strays(&self) -> bool {
        !self.torn.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.torn.is_empty() && self.strays.is_empty()
    }

    pub fn keep_stray(&mut self, stray: &[u8]) {
        self.strays.push_back(stray.into());
    }

    /// Takes note of a publish's reply.
    pub fn note_publish<'a>(
        &mut self,
        channels: impl IntoIterator<Item = &'a [u8]>,
        payload_bytes: Option<usize>,
    ) {
        if !self.strays.is_empty() {
            let strays = std::mem::take(&mut self.strays);
            self.torn.push_back(Torn {
                channels: channels.into_iter().map(Box::from).collect(),
                payload_bytes,
                strays,
            });
        }
    }

    /// Puts the strays back in the message at the start of `bytes`.
    pub fn repair(&mut self, bytes: &[u8]) -> Result<Repaired, Unreadable> {
        let header = reply::parse_head(bytes)?;
        let mut length = header.length;
        let count = header.value.items().len();
        let torn = self.torn.front_mut().filter(|_| matches!(count, 3 | 4));
        let torn = torn.ok_or(Unreadable::Malformed)?;
        let mut present = Vec::new();
        while present.len() < count && *bytes.get(length).ok_or(Unreadable::Incomplete)? == b'$' {
            let item = reply::parse_head(&bytes[length..])?;
            present.push(item.value.text().ok_or(Unreadable::Malformed)?);
            length += item.length;
        }
        let missing = count - present.len();
        // A bit for each place after the verb says whether a stray goes there.
        let mut choices =
            (0_u8..1 << (count - 1)).filter(|bits| bits.count_ones() == missing as u32);
        let items = choices.find_map(|bits| torn.arrange(&present, count, bits));
        let mut whole = Vec::new();
        push_header(&mut whole, b'>', count);
        items
            .ok_or(Unreadable::Malformed)?
            .into_iter()
            .for_each(|item| push_bulk(&mut whole, item));
        torn.strays.drain(..missing);
        if torn.strays.is_empty() {
            self.torn.pop_front();
        }
        Ok(Repaired { whole, length })
    }
}

impl Torn {
    /// The items with strays at the places in `bits`, if that gives a message of this publish.
    fn arrange<'a>(
        &'a self,
        present: &[&'a [u8]],
        count: usize,
        bits: u8,
    ) -> Option<Vec<&'a [u8]>> {
        let mut present = present.iter().copied();
        let mut strays = self.strays.iter().map(|it| &**it);
        let item = |place: usize| {
            if bits >> place & 1 == 1 {
                strays.next()
            } else {
                present.next()
            }
        };
        let items = (0..count).rev().map(item).collect::<Option<Vec<_>>>()?;
        let channel = items[count - 2];
        let has_channel = self.channels.iter().any(|it| **it == *channel);
        let is_ours = match self.payload_bytes {
            Some(length) => has_channel && items[count - 1].len() == length,
            None => has_channel || channel.starts_with(b"__aecast__:"),
        };
        let fits = is_ours && (count == 3 || string_match(items[1], channel));
        (bits == 0 || fits).then_some(items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(count: usize, items: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        push_header(&mut bytes, b'>', count);
        items
            .split(' ')
            .for_each(|item| push_bulk(&mut bytes, item.as_bytes()));
        bytes
    }

    #[test]
    fn strays_go_back_to_their_places() {
        let cases = [
            ("LONG", "a", "message a", "message a LONG"),
            ("LONG", "LONG", "message a", "message LONG a"),
            ("LONG MORE", "LONG", "smessage", "smessage LONG MORE"),
            ("LONG", "a", "pmessage * a", "pmessage * a LONG"),
            ("LONG", "LONG", "pmessage * a", "pmessage * LONG a"),
            ("****", "a", "pmessage a x", "pmessage **** a x"),
            ("LONG", "b", "message a x", "message a x"),
        ];
        for (strays, channel, torn, whole) in cases {
            let mut repairer = Repairer::default();
            let count = whole.split(' ').count();
            strays
                .split(' ')
                .for_each(|stray| repairer.keep_stray(stray.as_bytes()));
            repairer.note_publish([channel.as_bytes()], whole.rsplit(' ').next().map(str::len));
            let bytes = [push(count, torn).as_slice(), b"+PONG\r\n"].concat();
            assert_eq!(
                repairer.repair(&bytes[..bytes.len() - 8]),
                Err(Unreadable::Incomplete)
            );
            assert_eq!(
                repairer.repair(&bytes),
                Ok(Repaired {
                    whole: push(count, whole),
                    length: bytes.len() - 7
                }),
                "{whole}"
            );
            assert_eq!(repairer.has_strays(), torn == whole);
        }
    }
}
