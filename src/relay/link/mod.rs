//! One connection to an upstream server: the bytes to send, and what each reply will mean.
//!
//! It speaks RESP3, so that replies and messages share one stream and their order is known. A link
//! knows nothing of subscriptions or of other links. It says what has arrived, and its owner decides.
//!
//! | File | Job |
//! |---|---|
//! | `greeting` | logging in, learning the limits, and heartbeats |
//! | `request` | what each reply will answer |
//! | `limits`, `window` | the upstream's limits, and staying within them |
//! | `receive`, `repair` | from bytes to replies and messages |

mod greeting;
mod limits;
mod receive;
mod repair;
mod request;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use crate::config::{Credentials, Endpoint};
use crate::resp::{push_bulk, push_header};
use crate::time::Nanos;
pub use greeting::{HEARTBEAT, Health, NAME_PREFIX, STANDBY_NAME_PREFIX, is_relay, may_probe};
pub use limits::{Limit, Limits, frame_cost, request_cost};
pub use receive::{Arrival, Message, Trouble, is_passing, is_redirection};
use repair::Repairer;
pub use request::{
    Change, Counting, Expect, Forward, Nonce, Question, Spare, TopicName, Transaction, Trial,
};
pub use window::Load;
use window::Window;

/// An empty output buffer keeps this much room from one tick to the next.
const IDLE_BYTES: usize = 64 * 1024;
/// Queues that have been longer keep room for this many items.
const IDLE_ITEMS: usize = 1024;

/// Never reused, so news of a connection that was given up finds no link.
pub type LinkId = u32;
pub type Links = BTreeMap<LinkId, Link>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Carries everything, but for a Cluster's shard channels.
    Main,
    /// Carries the shard channels of one Cluster master.
    Shard,
    /// Asks a Sentinel or a Cluster node where the masters are.
    Discovery,
    /// Asks another server whether the main link is in the right place.
    Probe,
    /// Finds out whether the server of a silent link is under CLIENT PAUSE.
    PauseProbe,
    /// Is kept open to do the same.
    Standby,
    /// Carries canaries, and nothing that a pause must not hold up.
    Canary,
    /// A side link that hears the other relays' questions about counts, and their answers.
    Exchange,
    /// A side link that asks for counts.
    Query,
}

impl Role {
    pub fn is_side(self) -> bool {
        matches!(self, Self::Exchange | Self::Query)
    }

    pub fn is_for_pauses(self) -> bool {
        matches!(self, Self::PauseProbe | Self::Standby | Self::Canary)
    }

    /// Whether losing such a link can lose a message.
    pub fn carries_messages(self) -> bool {
        matches!(self, Self::Main | Self::Shard)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its HELLO has no answer yet.
    Greeting,
    AskingLimits,
    /// It is ready, and has been since then, but a better server may turn up.
    Ready(Nanos),
    /// It has been in use since then.
    Up(Nanos),
}

/// What kind of server is at the other end. It is asked only if a second master turns up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ServerKind {
    #[default]
    Unasked,
    Asked,
    /// An aecast with no upstream.
    Hub,
    Relay,
    /// Any other, which may hold data.
    Store,
}

/// A further link that is kept beside another, to the same server.
#[derive(Clone, Copy, Default)]
pub struct Companion {
    /// The last one that was opened, which may be gone.
    pub link: Option<LinkId>,
    pub next_attempt: Nanos,
}

/// What is known of the server at the other end.
#[derive(Default)]
pub struct Peer {
    pub limits: Limits,
    /// It has refused CONFIG GET, and is not asked again.
    hides_limits: bool,
    /// The same for CLUSTER NODES.
    pub hides_nodes: bool,
    pub is_replica: bool,
    /// Since when it has been saying that it is a master.
    pub master_since: Option<Nanos>,
    pub kind: ServerKind,
    /// It tells whether two URLs lead to one server.
    pub run_id: Option<Box<[u8]>>,
    /// Its name in a Cluster.
    pub node_id: Option<Box<[u8]>>,
    /// How many times in a row it has not counted the main link's node among its Cluster.
    pub denials: u8,
}

struct Pending {
    expect: Expect,
    /// Its reply is the last of a group in the window.
    ends_group: bool,
    /// It is an item of the array that EXEC has begun.
    is_item: bool,
}

pub struct Link {
    pub role: Role,
    pub endpoint: Endpoint,
    /// Where the endpoint's name has led. If it is set beforehand, the name is not looked up.
    pub address: Option<SocketAddr>,
    /// What it was last told to log in with.
    login: Credentials,
    pub stage: Stage,
    pub peer: Peer,
    /// Since when it has owed an answer and shown no sign of life.
    pub silent_since: Option<Nanos>,
    /// When that silence was last looked into.
    pub probed_at: Nanos,
    /// Its server was found to be paused, and has said nothing since.
    pub is_paused: bool,
    /// When its server was last found to be paused.
    pub paused_at: Option<Nanos>,
    /// It has brought a message since.
    pub has_resumed: bool,
    /// It is to be probed even if it is not silent, since another connection has no answer.
    pub needs_probe: bool,
    pub standby: Companion,
    pub canary: Companion,
    next_heartbeat: Nanos,
    pub transaction: Option<Transaction>,
    pub repairer: Repairer,
    /// The publishes that have no answer yet.
    pub publishes: usize,
    /// A reply has left its queue at most half full, and those who wait have yet to be told.
    pub has_made_room: bool,
    /// It has lost a slot, so some of those may come back to be sent elsewhere.
    pub redirecting: bool,

    output: Vec<u8>,
    written: usize,
    /// The length of the requests at the end of `output` that are in no group yet.
    ungrouped_bytes: usize,
    pending: VecDeque<Pending>,
    pub window: Window,
    /// The numbers of the fences that have no answer yet.
    fences: VecDeque<u64>,
    /// Those up to this number need none.
    excused_fence: u64,
}

impl Link {
    fn new(role: Role, endpoint: Endpoint, login: Credentials) -> Self {
        Self {
            role,
            endpoint,
            address: None,
            login,
            stage: Stage::Greeting,
            peer: Peer::default(),
            silent_since: None,
            probed_at: 0,
            is_paused: false,
            paused_at: None,
            has_resumed: false,
            needs_probe: false,
            standby: Companion::default(),
            canary: Companion::default(),
            next_heartbeat: 0,
            transaction: None,
            repairer: Repairer::default(),
            publishes: 0,
            has_made_room: false,
            redirecting: false,
            output: Vec::new(),
            written: 0,
            ungrouped_bytes: 0,
            pending: VecDeque::new(),
            window: Window::default(),
            fences: VecDeque::new(),
            excused_fence: 0,
        }
    }

    pub fn up_since(&self) -> Option<Nanos> {
        match self.stage {
            Stage::Up(since) => Some(since),
            _ => None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.up_since().is_some()
    }

    /// Sends a request by itself, once the upstream has room for `echo_bytes` in return.
    pub fn request(&mut self, words: &[&[u8]], expect: Expect, echo_bytes: usize) {
        self.add(words, expect);
        self.end_group(echo_bytes);
    }

    /// Sends a request by itself, whose reply is too short to count.
    pub fn send(&mut self, words: &[&[u8]], expect: Expect) {
        self.request(words, expect, 0);
    }

    pub fn ask(&mut self, words: &[&[u8]], question: Question) {
        self.send(words, Expect::Question(question));
    }

    /// Adds a request to a group, which [`Self::end_group`] sends.
    pub fn add(&mut self, words: &[&[u8]], expect: Expect) {
        self.encode(words);
        self.expect(expect);
    }

    /// Adds a request without expecting a reply of its own.
    pub fn encode(&mut self, words: &[&[u8]]) {
        let start = self.output.len();
        push_header(&mut self.output, b'*', words.len());
        for word in words {
            push_bulk(&mut self.output, word);
        }
        self.ungrouped_bytes += self.output.len() - start;
    }

    /// Adds a part of a request that is already encoded.
    #[inline]
    pub fn add_bytes(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        self.ungrouped_bytes += bytes.len();
    }

    pub fn expect(&mut self, expect: Expect) {
        self.pending.push_back(Pending {
            expect,
            is_item: false,
            ends_group: false,
        });
    }

    /// Sends the requests that were added, once the upstream has room for them and their echo.
    pub fn end_group(&mut self, echo_bytes: usize) {
        let last = self.pending.back_mut().expect("a group has a request");
        last.ends_group = true;
        let group = Load {
            request_bytes: std::mem::take(&mut self.ungrouped_bytes),
            echo_bytes,
        };
        self.window.push(group, self.peer.limits.window());
    }

    /// Sends a fence. It overtakes the requests that wait for room, as they may be waiting for it.
    pub fn send_fence(&mut self, number: u64) {
        const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
        let group_ends = (0..self.pending.len()).rev();
        let mut group_ends = group_ends.filter(|&at| self.pending[at].ends_group);
        let last_released = group_ends.nth(self.window.held_groups());
        // The items of an EXEC's array are in no group, and come before any later reply.
        let is_item = |it: &&Pending| it.is_item;
        let items = self.pending.iter().take_while(is_item).count();
        let fence = Pending {
            expect: Expect::Fence,
            ends_group: true,
            is_item: false,
        };
        self.pending
            .insert(last_released.map_or(items, |at| at + 1), fence);
        let end = self.output.len() - self.window.held_bytes();
        self.output.splice(end..end, PING.iter().copied());
        self.window.push_ahead(PING.len());
        self.fences.push_back(number);
    }

    /// The number of the first fence that has yet to pass here.
    pub fn oldest_fence(&self) -> Option<u64> {
        let excused = self.fences.partition_point(|&it| it <= self.excused_fence);
        self.fences.get(excused).copied()
    }

    pub fn last_fence(&self) -> u64 {
        self.fences.back().copied().unwrap_or(self.excused_fence)
    }

    /// Takes note that the link is silent because its server is paused. That has sent all its
    /// messages, and takes no new one, so the fences up to `last_fence` have nothing to wait for.
    pub fn excuse(&mut self, last_fence: u64) {
        self.silent_since = None;
        self.is_paused = true;
        self.excused_fence = last_fence;
    }

    /// The oldest publish that has no answer.
    pub fn next_publish(&self) -> Option<&Forward> {
        self.pending
            .iter()
            .find_map(|pending| match &pending.expect {
                Expect::Publish(forward) | Expect::Queued(forward) => Some(forward),
                Expect::Kept(forwards) => forwards.first(),
                _ => None,
            })
    }

    /// Whether every request has its answer.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether clients wait for a reply about counts.
    pub fn owes_survey(&self) -> bool {
        let mut expected = self.pending.iter().map(|pending| &pending.expect);
        expected.any(|it| matches!(it, Expect::Counting(counting) if counting.is_for_survey()))
    }

    fn next_expected(&self) -> Option<&Expect> {
        self.pending.front().map(|pending| &pending.expect)
    }

    /// Takes what one reply answers.
    pub fn take_expected(&mut self) -> Option<Expect> {
        match self.take_publishes(1) {
            Some(forward) => Some(Expect::Publish(forward)),
            None => self.pop_pending(),
        }
    }

    /// Takes the next publishes, if they come next and as far as they share an entry.
    pub fn take_publishes(&mut self, most: usize) -> Option<Forward> {
        let Expect::Publish(forward) = &mut self.pending.front_mut()?.expect else {
            return None;
        };
        if forward.count > most && forward.rule.is_none() {
            return Some(forward.split_off(most));
        }
        match self.pop_pending() {
            Some(Expect::Publish(forward)) => Some(forward),
            _ => None,
        }
    }

    /// How many of the next replies, up to `most`, are for publishes whose tickets are not ordered
    /// and whose channels pass `is_ordinary`.
    pub fn unordered_publishes(&self, most: usize, is_ordinary: impl Fn(&[u8]) -> bool) -> usize {
        let mut count = 0;
        for pending in &self.pending {
            let Expect::Publish(forward) = &pending.expect else {
                break;
            };
            let needs_care = forward.ticket.is_ordered || forward.rule.is_some();
            if count >= most || needs_care || !is_ordinary(forward.channel.as_ref()) {
                break;
            }
            count += forward.count;
        }
        count.min(most)
    }

    fn pop_pending(&mut self) -> Option<Expect> {
        let pending = self.pending.pop_front()?;
        if let Expect::Fence = pending.expect {
            self.fences.pop_front();
        }
        if pending.ends_group {
            self.window.pop(self.peer.limits.window());
        }
        Some(pending.expect)
    }

    /// Expects one more reply, ahead of all others.
    pub fn expect_first(&mut self, expect: Expect) {
        self.pending.push_front(Pending {
            expect,
            is_item: true,
            ends_group: false,
        });
    }

    /// The length of the requests that have no answer yet, whether or not they are written.
    pub fn queued_bytes(&self) -> usize {
        self.window.queued_bytes()
    }

    /// What may be written now.
    pub fn output(&self) -> &[u8] {
        &self.output[self.written..self.output.len() - self.window.held_bytes()]
    }

    pub fn consume_output(&mut self, length: usize) {
        self.written += length;
        // Moving the rest only when it is the smaller half keeps the cost linear.
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
    }

    fn shrink_if_idle(&mut self) {
        if self.pending.is_empty() {
            self.output.shrink_to(IDLE_BYTES);
            self.pending.shrink_to(IDLE_ITEMS);
            self.window.shrink_to(IDLE_ITEMS);
        }
    }
}
