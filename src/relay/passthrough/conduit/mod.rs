//! One client's own connection to the upstream: the bytes to send, and the state that is there.
//!
//! Nothing in this folder knows the server. Requests and bytes go in, and bytes and [`Event`]s come
//! out.

mod awaited;
mod beacon;
mod ids;
pub mod keepalive;
mod marker;
mod replies;
mod table;

use std::collections::VecDeque;

use crate::client::{ClientId, Transaction};
use crate::config::Endpoint;
use crate::relay::{Echo, Fence, Loan};
use crate::resp::buffer::{IDLE_BYTES, drop_front};
use crate::resp::reply::ReplyEnd;
use crate::resp::{Protocol, push_bulk, push_header};
use crate::time::Nanos;
pub use awaited::{Expect, Queue};
pub use beacon::Beacons;
use ids::Ids;
pub use ids::Redirect;
use marker::Markers;
pub use marker::{Marker, Right};
pub use replies::{Event, Trouble};
pub use table::Conduits;

/// More than the header and the line end of a bulk string.
const FRAMING_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConduitId {
    pub client: ClientId,
    /// Tells it from the client's earlier conduits.
    pub serial: u32,
}

/// How long a reply may take.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    #[default]
    Prompt,
    /// As long as a script runs.
    Slow,
    /// For a module's command, or a newer server's. It may block.
    Unknown,
    /// For ever: it waits for data to come, and then takes it.
    Blocking,
}

/// How far its connection has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It waits for its turn to connect.
    InLine,
    /// It is being connected, and the upstream has yet to say anything.
    Handshaking,
    Open,
}

/// The upstream's side of the client's transaction.
#[derive(Default)]
pub enum Multi {
    #[default]
    Closed,
    /// The first MULTI of this login is under way.
    Asked,
    Refused(Vec<u8>),
    Open(Box<Queued>),
}

/// What the upstream has queued since MULTI.
#[derive(Default)]
pub struct Queued {
    /// What each item of EXEC's array will mean.
    pub items: Queue,
    /// The commands again, as the ACL is asked a second time at EXEC.
    pub commands: Transaction,
    pub may_write: bool,
    /// What it may bring down the link, beside the messages of its publishes.
    pub side_echo: Echo,
    /// The error that EXEC will end with, for a command that could not be sent.
    pub obstacle: Option<Vec<u8>>,
}

/// The client's output that is held back until the conduit has caught up with it. Places in that
/// output are counted in bytes, from the first that was ever held.
#[derive(Default)]
pub struct Hold {
    /// The client has turned tracking on, so an invalidation may come at any time.
    pub is_tracking: bool,
    /// Up to here it has been let go.
    pub released: u64,
    /// Up to here an [`Expect::Release`] will let it go.
    pub marked: u64,
    /// Up to here a beacon that is under way will.
    pub beacon: Option<u64>,
    /// The upstream does not let the link send any.
    pub has_no_beacons: bool,
    /// A fence on the link that is to let it go up to some place, where the conduit takes no beacon.
    pub link_fence: Option<(Fence, u64)>,
}

/// A CLIENT CACHING that waits for its command.
#[derive(Clone, Copy)]
pub struct Caching {
    pub choice: &'static [u8],
    /// How many requests of the client's come before that command.
    pub after_requests: u64,
}

/// The value that is coming in.
#[derive(Default)]
pub struct Reading {
    /// `None` between two values.
    pub end: Option<ReplyEnd>,
    pub is_push: bool,
    /// It is a push that is handed on only once it is whole.
    pub is_collected_push: bool,
    /// A header that is not all here, or what waits for a marker. It is read again later.
    pub unscanned: Vec<u8>,
    /// So much of a reply that we have to look at.
    pub collected: Vec<u8>,
    /// The items of EXEC's array that are still to end.
    pub items_left: usize,
    /// Why the upstream has refused to queue a script of ours. EXEC's own error would not tell.
    pub refusal: Option<Vec<u8>>,
}

pub struct Conduit {
    pub id: ConduitId,
    /// `None` while the relay, just started, does not know its master.
    pub endpoint: Option<Endpoint>,
    pub stage: Stage,
    pub awaited: Queue,
    /// For the slowest request since nothing was awaited.
    pub patience: Patience,
    /// The room on the link for its publishes that may not have run yet, oldest first.
    pub loans: VecDeque<Loan>,
    pub hold: Hold,
    pub beacons: Beacons,
    pub markers: Markers,
    pub reading: Reading,
    /// That of its client, unless it takes invalidations for a RESP2 subscriber.
    pub protocol: Protocol,
    pub ids: Ids,
    /// The client's `bytes_out` at which it has been sent all that came from here.
    pub sent_at: u64,

    /// A command of the client's has run here, so its loss is the client's too. Until then it has
    /// only carried our own questions, and can be replaced.
    pub is_in_use: bool,
    /// The replies that have to come before anything is passed.
    pub setups: usize,
    pub is_asking: bool,
    pub multi: Multi,
    /// The upstream has accepted a MULTI from this login.
    pub takes_multi: bool,
    pub is_watching: bool,
    pub caching: Option<Caching>,
    /// A command has left something there that a new conduit would lack, such as tracked keys.
    pub has_lasting_state: bool,
    /// The link has been made again since, so the upstream's name may lead elsewhere by now.
    pub is_older_than_link: bool,
    /// Its client has closed its connection behind a command that may block, and has more to run.
    pub has_hung_up: bool,
    /// Its client has left. The upstream is told so once the output is written.
    pub is_ending: bool,

    /// When the cron last found that bytes had moved.
    pub last_active: Nanos,
    pub has_moved: bool,
    /// How many commands the client had run by then.
    pub commands_seen: u64,
    /// It is in [`Conduits::changed`].
    pub is_changed: bool,

    output: Vec<u8>,
    written: usize,
}

impl Conduit {
    pub fn new(id: ConduitId, now: Nanos) -> Self {
        Self {
            id,
            endpoint: None,
            stage: Stage::InLine,
            awaited: Queue::default(),
            patience: Patience::Prompt,
            loans: VecDeque::new(),
            hold: Hold::default(),
            beacons: Beacons::Unused,
            markers: Markers::default(),
            reading: Reading::default(),
            protocol: Protocol::Resp2,
            ids: Ids::default(),
            sent_at: 0,
            is_in_use: false,
            setups: 0,
            is_asking: false,
            multi: Multi::Closed,
            takes_multi: false,
            is_watching: false,
            caching: None,
            has_lasting_state: false,
            is_older_than_link: false,
            has_hung_up: false,
            is_ending: false,
            last_active: now,
            has_moved: false,
            commands_seen: 0,
            is_changed: false,
            output: Vec::new(),
            written: 0,
        }
    }

    /// Sends a request of our own.
    pub fn send(&mut self, words: &[&[u8]], expect: Expect) {
        self.setups += usize::from(matches!(expect, Expect::Setup | Expect::Greeting));
        self.encode(words[0], words[1..].iter().copied());
        self.awaited.push(expect, false);
        // The upstream takes this request for the one that CLIENT CACHING was meant for.
        if let Some(Caching { choice, .. }) = self.caching {
            self.encode(b"CLIENT", [b"CACHING", choice].into_iter());
            self.awaited.push(Expect::Ignored, false);
        }
    }

    /// Uses up a CLIENT CACHING whose command the relay has answered itself. The client has made
    /// `requests` so far.
    #[inline]
    pub fn drop_unused_caching(&mut self, requests: u64) {
        let unused = self.caching.take_if(|it| it.after_requests < requests);
        if unused.is_some() {
            self.send(&[b"HELLO"], Expect::Ignored);
        }
    }

    /// Adds a request to the output. The caller says what its reply will mean.
    #[inline]
    pub fn encode<'a>(&mut self, name: &[u8], rest: impl ExactSizeIterator<Item = &'a [u8]>) {
        // Silence is timed from here, and not from the last reply.
        self.has_moved |= self.awaited.len() == 0;
        push_header(&mut self.output, b'*', 1 + rest.len());
        push_bulk(&mut self.output, name);
        for word in rest {
            // Otherwise the line end behind a large value would double the buffer.
            self.output.reserve(word.len() + FRAMING_BYTES);
            push_bulk(&mut self.output, word);
        }
    }

    /// Sends a fence, if an invalidation could be on its way. Its answer comes behind that one.
    pub fn fence_invalidations(&mut self) {
        // A transaction would take it for one of its commands.
        if self.hold.is_tracking && matches!(self.multi, Multi::Closed) && !self.is_ending {
            // Unlike PING, HELLO is open to every user.
            self.send(&[b"HELLO"], Expect::Ignored);
        }
    }

    /// Has the upstream speak `protocol` from here on.
    pub fn switch_to(&mut self, protocol: Protocol) {
        if std::mem::replace(&mut self.protocol, protocol) == protocol {
            return;
        }
        // This is left over from an EXEC that the core refused, and would queue the HELLO.
        if !matches!(self.multi, Multi::Closed) {
            self.abandon_transaction();
        }
        let version = protocol.version().to_string();
        self.send(&[b"HELLO", version.as_bytes()], Expect::Setup);
    }

    /// Adds requests that are RESP already.
    pub fn append(&mut self, requests: &[u8]) {
        self.output.extend_from_slice(requests);
    }

    /// What is to be written.
    pub fn output(&self) -> &[u8] {
        &self.output[self.written..]
    }

    pub fn consume_output(&mut self, length: usize) {
        self.written += length;
        self.markers.is_unwritten = false;
        // Moving the rest only when it is the smaller half keeps the cost linear.
        if self.written > self.output.len() / 2 {
            drop_front(&mut self.output, std::mem::take(&mut self.written));
        }
    }

    /// The memory that its client's requests take here.
    pub fn size(&self) -> usize {
        let transaction = match &self.multi {
            Multi::Open(queued) => queued.commands.memory() + queued.items.size(),
            _ => 0,
        };
        // What every conduit has is not held against its client.
        let output = self
            .output
            .capacity()
            .saturating_sub(IDLE_BYTES)
            .max(self.output.len());
        let input = self.reading.collected.len() + self.reading.unscanned.len();
        output + input + self.awaited.size() + transaction
    }

    /// Whether a new conduit, with the client's login, database and name, could take its place.
    pub fn is_replaceable(&self) -> bool {
        let is_busy = self.awaited.is_owed() || self.is_asking || self.is_inside_value();
        !is_busy && !self.has_state()
    }

    /// Whether the upstream has something for it that a new conduit would lack.
    pub fn has_state(&self) -> bool {
        self.is_watching || !matches!(self.multi, Multi::Closed) || self.has_lasting_state
    }

    /// Drops what the upstream has queued and watches.
    ///
    /// DISCARD and UNWATCH need rights that the client's user may lack. But an EXEC that is refused
    /// does the work of both, and one with an argument is refused before any right is looked at.
    pub fn abandon_transaction(&mut self) {
        let was_watching = std::mem::take(&mut self.is_watching);
        let was_queuing = matches!(
            std::mem::take(&mut self.multi),
            Multi::Open(_) | Multi::Asked
        );
        if was_watching || was_queuing {
            self.send(&[b"EXEC", b"ABORT"], Expect::Aborted);
        }
    }

    /// Whether the client's command waits for a reply to a request of our own.
    pub fn keeps_client_waiting(&self) -> bool {
        self.setups > 0 || self.is_asking || matches!(self.multi, Multi::Asked)
    }

    /// Whether the client has been given only a part of some value.
    pub fn is_inside_value(&self) -> bool {
        let is_handed_on = match self.reading.is_push {
            true => !self.reading.is_collected_push,
            false => self.awaited.is_owed(),
        };
        (self.reading.end.is_some() && is_handed_on) || self.reading.items_left > 0
    }

    pub fn shrink(&mut self) {
        self.awaited.shrink();
        self.loans.shrink_to_fit();
    }
}
