//! What the server knows about one connection (Redis: `client`).

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;

use super::keys::{Tracking, WatchedKeys};
use super::kind::Kind;
use super::phase::Phase;
use super::query::Query;

use crate::acl::UserId;
use crate::adlist::List;
use crate::command_table::CommandId;
use crate::output::Output;
use crate::resp::Protocol;
use crate::time::Nanos;

/// Names a client inside the server. Slots are reused; the generation tells their tenants apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId {
    pub slot: u32,
    pub generation: u32,
}

/// Marks the list of one client's subscriptions of one kind.
pub struct OfClient;

/// A client closes in steps, so that nothing is freed under a loop that is using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Open,
    /// It gets what is queued, and nothing new (Redis: `CLIENT_CLOSE_AFTER_REPLY`).
    Draining,
    /// Its connection goes before the loop sleeps (Redis: `CLIENT_CLOSE_ASAP`).
    Closing,
    /// Its connection is gone. The slot stays until the last subscription has been unlinked.
    Gone,
}

/// Where a client's output stands with the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Idle,
    /// It is in a queue of clients to write to (Redis: `CLIENT_PENDING_WRITE`).
    Queued,
    /// It has messages, and waits for the end of its write interval.
    Delayed,
    /// The socket is full, and an event will say when it has room.
    Blocked,
}

/// Who else may hold memory for a client.
#[derive(Clone, Copy)]
pub enum Holder {
    /// Its connection, in buffers of its own: TLS records, coming or going.
    Transport,
    /// An extension, for requests that it has taken.
    Extension,
}

/// Who is making a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replier {
    /// The handler of the command that is running.
    Command,
    /// An extension, for a request that it took earlier.
    Extension,
}

/// A reply that is unfinished, and all that was queued before it: see [`super::holding`].
pub(super) struct Ahead {
    pub replier: Replier,
    pub output: Output,
}

/// The state behind CLIENT REPLY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyMode {
    On,
    Off,
    SkipNext,
    SkipThis,
}

impl ReplyMode {
    /// SKIP silences the request after it, and no more.
    #[inline]
    pub fn for_next_request(self) -> Self {
        match self {
            Self::SkipNext => Self::SkipThis,
            Self::SkipThis => Self::On,
            lasting => lasting,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(Rc<str>),
}

impl Address {
    /// Whether it is on this machine, as protected mode sees it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "{path}:0"),
        }
    }
}

/// The two ends of a connection.
pub struct Peer {
    pub remote: Address,
    pub local: Address,
    pub fd: i32,
}

/// The private fields must agree with the queues and the accounts of [`Clients`](super::Clients),
/// so they change only through its methods.
///
/// `repr(C)` keeps the fields in this order: the first five are all that a delivery touches.
#[repr(C)]
pub struct Client {
    pub(super) life: Life,
    pub(super) flush: Flush,
    pub protocol: Protocol,
    pub(super) output: Output,
    /// What goes before `output`, oldest first. Nearly always there is nothing.
    pub(super) ahead: Vec<Ahead>,

    /// Its output holds more than messages, so its next write must not be delayed.
    pub(super) has_reply: bool,
    /// Its socket did not take all of the last write.
    pub(super) has_leftovers: bool,
    /// By [`Holder`]: the memory that is held for it elsewhere.
    pub(super) held_elsewhere: [u32; 2],
    pub phase: Phase,

    /// By [`Kind`], each in subscription order.
    pub subscriptions: [List<OfClient>; 3],
    /// Its places in the histories that it is catching up with, oldest first.
    pub cursors: List<OfClient>,
    /// How many more of its subscriptions are owed kept messages, such as those to patterns.
    pub(super) other_catch_ups: u32,
    /// It is in line for more of either.
    pub(super) is_due_portion: bool,
    /// A queue group wants to know when its socket next takes something.
    pub(super) is_watched: bool,
    pub user: UserId,
    pub authenticated: bool,
    pub reply_mode: ReplyMode,
    pub monitor: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    pub db: u32,
    pub last_command: Option<CommandId>,

    /// Input that is unfinished or has not run yet.
    pub query: Option<Box<Query>>,
    /// Since when its backlog has been over the soft limit.
    pub(super) over_soft_since: Option<Nanos>,
    /// Its input, as counted in [`Clients::memory`](super::Clients::memory).
    pub(super) accounted: usize,

    /// The number that CLIENT ID shows. It is never reused.
    pub number: u64,
    pub name: Box<[u8]>,
    pub lib_name: Box<[u8]>,
    pub lib_version: Box<[u8]>,
    pub tracking: Option<Box<Tracking>>,
    pub watched_keys: Option<Box<WatchedKeys>>,
    pub peer: Peer,
    pub created: Nanos,
    pub last_interaction: Nanos,
    pub traffic: Traffic,
}

#[derive(Default)]
pub struct Traffic {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub reads: u64,
    pub commands: u64,
}

impl Client {
    pub(super) fn new(number: u64, peer: Peer, authenticated: bool, now: Nanos) -> Self {
        Self {
            life: Life::Open,
            flush: Flush::Idle,
            protocol: Protocol::Resp2,
            output: Output::default(),
            subscriptions: Default::default(),
            cursors: List::default(),
            other_catch_ups: 0,
            is_due_portion: false,
            is_watched: false,
            user: UserId::DEFAULT,
            authenticated,
            reply_mode: ReplyMode::On,
            monitor: false,
            no_evict: false,
            no_touch: false,
            db: 0,
            last_command: None,
            query: None,
            has_reply: false,
            has_leftovers: false,
            phase: Phase::Idle,
            held_elsewhere: [0; 2],
            ahead: Vec::new(),
            over_soft_since: None,
            accounted: 0,
            number,
            name: Box::default(),
            lib_name: Box::default(),
            lib_version: Box::default(),
            tracking: None,
            watched_keys: None,
            peer,
            created: now,
            last_interaction: now,
            traffic: Traffic::default(),
        }
    }

    pub fn life(&self) -> Life {
        self.life
    }

    /// Whether it still runs requests and takes messages.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.life == Life::Open
    }

    pub fn flush(&self) -> Flush {
        self.flush
    }

    /// What is to be written next.
    pub fn output(&self) -> &Output {
        self.ahead.first().map_or(&self.output, |it| &it.output)
    }

    /// Whether its output has a recycled buffer that is far too large for it.
    pub fn has_spare_room(&self) -> bool {
        self.output().memory() > 2 * self.output().len() + 1024
    }

    /// All the parts of its backlog, in the order in which they are written.
    #[inline]
    pub(super) fn outputs(&self) -> impl Iterator<Item = &Output> {
        let ahead = self.ahead.iter().map(|it| &it.output);
        ahead.chain([&self.output])
    }

    pub(super) fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Output> {
        let ahead = self.ahead.iter_mut().map(|it| &mut it.output);
        ahead.chain([&mut self.output])
    }

    /// Whether its messages wait for a reply that `replier` has yet to finish.
    #[inline]
    pub fn is_held_by(&self, replier: Replier) -> bool {
        self.ahead.last().is_some_and(|it| it.replier == replier)
    }

    /// Where the replies of `replier` go.
    #[inline]
    pub(super) fn output_for(&mut self, replier: Replier) -> &mut Output {
        match self.ahead.last_mut() {
            Some(ahead) if ahead.replier == replier => &mut ahead.output,
            _ => &mut self.output,
        }
    }

    /// The bytes that it has yet to be sent.
    #[inline]
    pub fn backlog(&self) -> usize {
        if self.ahead.is_empty() {
            self.output.len()
        } else {
            self.backlog_in_parts()
        }
    }

    #[cold]
    fn backlog_in_parts(&self) -> usize {
        self.outputs().map(Output::len).sum()
    }

    pub fn over_soft_since(&self) -> Option<Nanos> {
        self.over_soft_since
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        matches!(self.life, Life::Open | Life::Draining)
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|list| !list.is_empty())
    }

    /// Whether kept messages are still to be queued for it.
    #[inline]
    pub fn is_catching_up(&self) -> bool {
        (!self.cursors.is_empty() || self.other_catch_ups > 0) && self.is_open()
    }

    /// In RESP2 a message looks like a reply, so a subscriber may send only a few commands.
    #[inline]
    pub fn is_in_subscribed_mode(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.is_subscribed()
    }

    /// Whether it is sent things that it did not just ask for.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.is_subscribed() || self.monitor
    }

    /// The count in a confirmation: shard channels alone, or channels and patterns together.
    pub fn subscription_count(&self, kind: Kind) -> usize {
        let count = |kind: Kind| self.subscriptions[kind as usize].len();
        match kind {
            Kind::Shard => count(Kind::Shard),
            Kind::Channel | Kind::Pattern => count(Kind::Channel) + count(Kind::Pattern),
        }
    }

    /// Who gets its invalidations: a client's number, 0 for itself, or -1 if it does not track.
    pub fn tracking_redirect(&self) -> i64 {
        let tracking = self.tracking.as_ref();
        tracking.map_or(-1, |it| it.redirect.unwrap_or(0).cast_signed())
    }

    /// The memory that its input makes the server keep.
    #[inline]
    pub fn input_bytes(&self) -> usize {
        let query = self.query.as_ref().map_or(0, |query| query.capacity());
        let transaction = self.phase.transaction().map_or(0, |it| it.memory());
        query + transaction + self.held_by(Holder::Extension) + self.oversized_settings()
    }

    /// The memory of its names, prefixes and watched keys, if that is more than any ordinary client has.
    #[inline]
    fn oversized_settings(&self) -> usize {
        const ORDINARY_BYTES: usize = 1024;
        let names = self.name.len() + self.lib_name.len() + self.lib_version.len();
        let prefixes = self.tracking.as_ref().map_or(0, |it| it.memory());
        let keys = self.watched_keys.as_ref().map_or(0, |it| it.memory());
        (names + prefixes + keys).saturating_sub(ORDINARY_BYTES)
    }

    /// What it makes the server keep beside its backlog: its input, and its connection's buffers.
    pub fn buffer_bytes(&self) -> usize {
        self.input_bytes() + self.held_by(Holder::Transport)
    }

    #[inline]
    pub fn held_by(&self, holder: Holder) -> usize {
        self.held_elsewhere[holder as usize] as usize
    }

    pub fn transaction_bytes(&self) -> usize {
        let transaction = self.phase.transaction();
        transaction.map_or(0, |transaction| transaction.size())
    }

    /// The memory that it is charged with: its input, and its whole backlog.
    pub fn memory(&self) -> usize {
        self.buffer_bytes() + self.outputs().map(Output::memory).sum::<usize>()
    }
}

/// For log lines. A name is printable ASCII without spaces, so it needs no escaping.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = String::from_utf8_lossy(&self.name);
        write!(
            f,
            "id={} name={name:.128} addr={}",
            self.number, self.peer.remote
        )
    }
}
