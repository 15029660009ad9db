//! What relays say to each other about counts. Each payload is a RESP array.
//!
//! An answer holds numbers only. So a name passes through here only if a client has typed it into
//! NUMSUB, and asking can never stand in for the right to list channels.

use crate::client::Kind;
use crate::relay::link::Nonce;
use crate::resp::reply::{self, Items, Value};
use crate::resp::{push_bulk, push_header};

/// The shard channel of the questions. The hash tag keeps the answers on the same Cluster node.
pub const QUESTIONS: &[u8] = b"__aecast__:{counts}";
/// A question holds this many names, or about this many bytes of them.
const MOST_NAMES: usize = 1024;
const MOST_BYTES: usize = 64 * 1024;

/// The shard channel on which the relay `run_id` hears the answers to its own questions.
pub fn answers_to(run_id: &[u8]) -> Vec<u8> {
    [QUESTIONS, b":", run_id].concat()
}

/// Names of channels, as the bulk strings that both a question and PUBSUB NUMSUB end with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub count: usize,
    pub encoded: Vec<u8>,
}

impl Names {
    pub fn push(&mut self, name: &[u8]) {
        push_bulk(&mut self.encoded, name);
        self.count += 1;
    }

    pub fn append(&mut self, other: &Self) {
        self.encoded.extend_from_slice(&other.encoded);
        self.count += other.count;
    }

    pub fn is_full(&self) -> bool {
        self.count >= MOST_NAMES || self.encoded.len() >= MOST_BYTES
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.encoded[..];
        std::iter::from_fn(move || {
            let name = reply::parse(rest).ok()?;
            rest = &rest[name.length..];
            name.value.text()
        })
    }
}

/// Asks each relay for its subscribers. With no names, it only asks each to catch up on its
/// unsubscribing.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub asker: Box<[u8]>,
    pub nonce: Nonce,
    pub kind: Kind,
    pub names: Names,
}

impl Question {
    pub fn encode(&self) -> Vec<u8> {
        let kind: &[u8] = match self.kind {
            Kind::Shard => b"shardnumsub",
            _ => b"numsub",
        };
        let mut payload = Vec::new();
        push_header(&mut payload, b'*', 3 + self.names.count);
        for word in [kind, &self.asker, &self.nonce] {
            push_bulk(&mut payload, word);
        }
        payload.extend_from_slice(&self.names.encoded);
        payload
    }

    /// Anyone at the upstream can send a payload, so one that no relay would send is ignored.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut items = items_of(payload, 3)?;
        let kind = match items.next_text()? {
            b"numsub" => Kind::Channel,
            b"shardnumsub" => Kind::Shard,
            _ => return None,
        };
        let asker = items.next_text().filter(|id| id.len() <= 64)?.into();
        let nonce = items.next_text()?.try_into().ok()?;
        let mut names = Names::default();
        for item in items {
            names.push(item.text()?);
        }
        Some(Self {
            asker,
            nonce,
            kind,
            names,
        })
    }
}

/// What one relay, or several together, have of one channel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub subscribers: usize,
    /// The links that the upstream counts in their place.
    pub links: usize,
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub nonce: Nonce,
    /// In the order of the question's names.
    pub figures: Vec<Figures>,
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        push_header(&mut payload, b'*', 1 + 2 * self.figures.len());
        push_bulk(&mut payload, &self.nonce);
        for one in &self.figures {
            push_header(&mut payload, b':', one.subscribers);
            push_header(&mut payload, b':', one.links);
        }
        payload
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut items = items_of(payload, 1)?;
        let nonce = items.next_text()?.try_into().ok()?;
        let mut figures = Vec::new();
        while let Some(subscribers) = items.next() {
            figures.push(Figures {
                subscribers: count_in(subscribers)?,
                links: count_in(items.next()?)?,
            });
        }
        Some(Self { nonce, figures })
    }
}

/// The items of a payload that is no longer than any relay makes it.
fn items_of(payload: &[u8], fixed_items: usize) -> Option<Items<'_>> {
    // A question that is nearly full takes in one more client's names, which may be as many.
    let most = fixed_items + 2 * (2 * MOST_NAMES);
    let announced = reply::parse_head(payload).ok()?.value.items().len();
    if announced > most {
        return None;
    }
    Some(reply::parse(payload).ok()?.value.items())
}

/// Small enough that no sum of counts can overflow.
pub fn count_in(value: Value) -> Option<usize> {
    match value {
        Value::Integer(count) => u32::try_from(count).ok().map(|count| count as usize),
        _ => None,
    }
}
