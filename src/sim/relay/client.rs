//! A client, which remembers all that it asked and all that it was told.

use crate::client::Kind;
use crate::resp::reply::{self, Unreadable, Value};
use crate::resp::{push_bulk, push_header};
use crate::sim::machine::{Ending, Shared};
use crate::sim::model::{Bytes, Words};
use crate::sim::redis::{Id, verb_prefix};
use crate::time::Nanos;

/// Where a client is connected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Relay(usize),
    Upstream(Id),
}

/// How a client has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Farewell {
    Quit,
    /// It sends no more, and still reads.
    HalfClose,
    /// It has closed its socket, so the next write to it brings a reset.
    Close,
    Reset,
}

/// When something happened.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// It grows with every stamp.
    pub time: usize,
    /// How many steps the upstream had taken.
    pub steps: usize,
    /// What the relays' clocks said.
    pub clock: Nanos,
}

pub struct Request {
    pub words: Words,
    pub sent: Stamp,
    /// Where it ends in the client's input.
    pub end: usize,
    /// It stands between MULTI and EXEC.
    pub is_queued: bool,
    /// Positions in [`Client::frames`].
    pub replies: Vec<usize>,
}

impl Request {
    pub fn is(&self, verb: &str) -> bool {
        self.words[0].eq_ignore_ascii_case(verb.as_bytes())
    }

    /// The kind of its names, if it is some form of `verb`: SUBSCRIBE, UNSUBSCRIBE or PUBLISH.
    pub fn form_of(&self, verb: &str) -> Option<Kind> {
        form_of(&self.words[0], verb)
    }
}

pub fn form_of(word: &[u8], verb: &str) -> Option<Kind> {
    let (prefix, rest) = word.split_at(word.len().checked_sub(verb.len())?);
    let has_prefix = |kind: &Kind| prefix.eq_ignore_ascii_case(verb_prefix(*kind).as_bytes());
    let kind = Kind::ALL.into_iter().find(has_prefix);
    kind.filter(|_| rest.eq_ignore_ascii_case(verb.as_bytes()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// To the request at this position.
    Reply(usize),
    Message(Kind),
    Invalidation,
}

/// One value that a client was sent.
pub struct Frame {
    pub bytes: Bytes,
    pub meaning: Meaning,
    pub received: Stamp,
}

impl Frame {
    pub fn value(&self) -> Value<'_> {
        reply::parse(&self.bytes).unwrap().value
    }

    pub fn words(&self) -> Vec<&[u8]> {
        self.value().items().filter_map(Value::text).collect()
    }
}

pub struct Client {
    pub number: usize,
    pub place: Place,
    pub wire: Shared,
    pub requests: Vec<Request>,
    pub frames: Vec<Frame>,
    /// How many requests have had all their replies.
    pub answered: usize,
    pub farewell: Option<Farewell>,
    /// How much the server had read when it wrote to the closed socket, which resets it.
    pub read_before_reset: Option<usize>,
    pub left_at: Option<Stamp>,
    /// When the server was first seen to have closed it.
    pub closed_at: Option<Stamp>,
    /// When its relay began to shut down.
    pub shutdown: Option<Stamp>,
    /// It leaves what it is sent in the socket.
    pub is_stalled: bool,
    /// Whether it has ever asked for something that may need a conduit.
    pub uses_data: bool,
    /// The start of a value.
    pub input: Bytes,
}

impl Client {
    pub fn new(number: usize, place: Place, wire: Shared) -> Self {
        Self {
            number,
            place,
            wire,
            requests: Vec::new(),
            frames: Vec::new(),
            answered: 0,
            farewell: None,
            read_before_reset: None,
            left_at: None,
            closed_at: None,
            shutdown: None,
            is_stalled: false,
            uses_data: false,
            input: Vec::new(),
        }
    }

    pub fn is_at_a_relay(&self) -> bool {
        matches!(self.place, Place::Relay(_))
    }

    pub fn is_active(&self) -> bool {
        self.farewell.is_none() && !self.is_closed()
    }

    /// Whether the server has closed it.
    pub fn is_closed(&self) -> bool {
        let wire = self.wire.borrow();
        wire.closed || wire.finished
    }

    pub fn unanswered(&self) -> &[Request] {
        &self.requests[self.answered..]
    }

    /// The requests that the one at `position` makes run: those of its transaction, or itself.
    pub fn commands_of(&self, position: usize) -> &[Request] {
        let request = &self.requests[position];
        if request.is("exec") {
            let earlier = &self.requests[..position];
            let multi = earlier.iter().rposition(|it| !it.is_queued).unwrap();
            &earlier[multi + 1..]
        } else if request.is_queued {
            &[]
        } else {
            std::slice::from_ref(request)
        }
    }

    pub fn send(&mut self, words: Words, is_queued: bool, sent: Stamp) {
        let mut bytes = Vec::new();
        push_header(&mut bytes, b'*', words.len());
        words.iter().for_each(|word| push_bulk(&mut bytes, word));
        self.wire.borrow_mut().send(&bytes);
        let start = self.requests.last().map_or(0, |last| last.end);
        self.requests.push(Request {
            words,
            sent,
            end: start + bytes.len(),
            is_queued,
            replies: Vec::new(),
        });
    }

    pub fn leave(&mut self, farewell: Farewell, now: Stamp) {
        self.left_at = Some(now);
        self.farewell = Some(farewell);
        let mut wire = self.wire.borrow_mut();
        match farewell {
            Farewell::Quit => {}
            Farewell::HalfClose | Farewell::Close => wire.end(Ending::HalfClose),
            Farewell::Reset => wire.end(Ending::Reset),
        }
    }

    /// Takes all that it has been sent, and returns whether there was anything.
    pub fn read(&mut self, received: Stamp) -> bool {
        if self.is_closed() {
            self.closed_at.get_or_insert(received);
        }
        let mut wire = self.wire.borrow_mut();
        if self.is_stalled || wire.written.is_empty() {
            return false;
        }
        self.input.append(&mut wire.written);
        wire.receive(usize::MAX);
        if self.farewell == Some(Farewell::Close) {
            self.read_before_reset.get_or_insert(wire.bytes_read);
            wire.end(Ending::Reset);
        }
        drop(wire);
        loop {
            let length = match reply::parse(&self.input) {
                Ok(reply) => reply.length,
                Err(Unreadable::Incomplete) => return true,
                Err(Unreadable::Malformed) => panic!("client {} is sent no RESP", self.number),
            };
            let bytes = self.input[..length].to_vec();
            self.input.drain(..length);
            let meaning = self.understand(&bytes);
            self.frames.push(Frame {
                bytes,
                meaning,
                received,
            });
        }
    }

    fn understand(&mut self, bytes: &[u8]) -> Meaning {
        let value = reply::parse(bytes).unwrap().value;
        let verb = value.items().next_text().unwrap_or_default();
        if let Some(kind) = form_of(verb, "message") {
            return Meaning::Message(kind);
        } else if verb == b"invalidate" {
            return Meaning::Invalidation;
        }
        let position = self.answered;
        let Some(request) = self.requests.get_mut(position) else {
            let text = bytes.escape_ascii();
            panic!("client {} has not asked for {text}", self.number);
        };
        request.replies.push(self.frames.len());
        let has_names = request.words[0].ends_with(b"SUBSCRIBE") && value.error().is_none();
        if !has_names || request.replies.len() == request.words.len() - 1 {
            self.answered += 1;
        }
        Meaning::Reply(position)
    }
}
