//! `history-store upstream`: history and queue groups that all relays share.
//!
//! The upstream is the *store*. It has a stream for each kept channel, and a hash beside it with the
//! channel's epoch and count. A publish is a call of one script, `keep.lua`,
//! which numbers, keeps and publishes in one step. It also tells the relays, on shard channels:
//!
//! | What | To whom | Saying |
//! |---|---|---|
//! | An *announcement* | every relay | how many of the channel's next messages are kept |
//! | A *note* | those with a reader of the channel | the messages, with their IDs |
//! | A *share* | one with members of a [group](super::groups) | the messages that are theirs |
//!
//! | File | Job |
//! |---|---|
//! | `wire`, `ask.lua`, `check.lua` | the relay's own requests, and their answers |
//! | `channel`, `visits` | the channels that are followed, and the commands that wait for them |
//! | `readers` | sending the readers here their messages, kept and live |
//! | `tally` | noticing a message that the store has not kept |
//! | `asking` | what to ask next |
//! | `hearing` | acting on answers, announcements, notes and shares |

mod asking;
mod channel;
mod hearing;
mod readers;
mod tally;
mod visits;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::client::{ClientId, Clients, Kind};
use crate::pubsub::{Id, PubSub, ViewChange};
use crate::relay::Relay;
use crate::relay::messages::ANNOUNCEMENTS;
use crate::time::Nanos;
use channel::{Channel, ChannelName, Visit, Visitor};
use readers::Readers;
use tally::Tally;
pub use visits::VisitStatus;

/// The parts of the server that the shared history works with.
pub struct Parts<'a> {
    pub relay: &'a mut Relay,
    pub pubsub: &'a mut PubSub,
    pub clients: &'a mut Clients,
}

/// Whether the upstream can be the store.
#[derive(Clone, Copy, PartialEq)]
enum Fitness {
    Unknown,
    Fit,
    Unfit,
}

/// A request that has no answer yet.
enum Asked {
    Check,
    Renewal {
        channel: ChannelName,
        waiting: Vec<Visitor>,
    },
    Page {
        channel: ChannelName,
        after: Id,
    },
    Gap(Box<[u8]>),
    /// This many messages go back to be dealt again.
    GiveBack(usize),
}

pub struct SharedHistory {
    /// Tells this relay's leases and shares from those of others.
    name: String,
    fitness: Fitness,

    channels: BTreeMap<ChannelName, Channel>,
    /// The sum of [`channel::memory_for`] over them.
    pub channel_memory: usize,
    visits: BTreeMap<ClientId, Visit>,
    pub readers: Readers,
    pub tally: Tally,
    /// The channel of an unkept message that the log has yet to tell of.
    unkept_on: Option<Box<[u8]>>,
    /// The channels to look at now, at the next tick, and later.
    due: VecDeque<ChannelName>,
    next_tick: BTreeSet<ChannelName>,
    renewals: BTreeSet<(Nanos, ChannelName)>,
    /// The reads and the gaps that found no link, to be tried again at the next tick.
    stalled_reads: Vec<ChannelName>,
    stalled_gaps: Vec<Box<[u8]>>,

    asked: BTreeMap<u64, Asked>,
    pages_asked: usize,
    /// Numbers both requests and visits.
    last_number: u64,
    is_stopping: bool,
    next_warning: Nanos,
    next_check: Nanos,

    /// Clients whose visit is complete, for the server to wake.
    pub to_wake: Vec<ClientId>,
    /// Clients whose views can no longer be served, for the server to close.
    pub to_close: Vec<ClientId>,
}

impl SharedHistory {
    pub fn new(relay: &mut Relay, pubsub: &mut PubSub, run_id: &str) -> Self {
        pubsub.history.delegate = Some(Default::default());
        // Which of the two is used depends on whether the upstream turns out to be a Cluster.
        let announcements = relay.subscriptions.open_reservation(None);
        for kind in [Kind::Channel, Kind::Shard] {
            relay
                .subscriptions
                .reserve(announcements, kind, ANNOUNCEMENTS);
        }
        Self {
            name: run_id.chars().take(16).collect(),
            fitness: Fitness::Unknown,
            channels: BTreeMap::new(),
            channel_memory: 0,
            visits: BTreeMap::new(),
            readers: Readers::default(),
            tally: Tally::default(),
            unkept_on: None,
            due: VecDeque::new(),
            next_tick: BTreeSet::new(),
            renewals: BTreeSet::new(),
            stalled_reads: Vec::new(),
            stalled_gaps: Vec::new(),
            asked: BTreeMap::new(),
            pages_asked: 0,
            last_number: 0,
            is_stopping: false,
            next_warning: 0,
            next_check: 0,
            to_wake: Vec::new(),
            to_close: Vec::new(),
        }
    }

    /// Takes note of who has joined and left the views. That must come before all else, since a
    /// reader who has left may have given its place to another.
    pub fn follow_views(&mut self, parts: &mut Parts) {
        while let Some(delegate) = &mut parts.pubsub.history.delegate
            && let Some(change) = delegate.changes.pop_front()
        {
            match change {
                ViewChange::Joined {
                    reader,
                    form,
                    argument,
                    channel,
                } => {
                    parts.clients.end_catch_up(reader.client);
                    let is_here = parts.clients.get(reader.client).is_some();
                    if is_here && let Some(channel) = self.channels.get(channel.as_ref()) {
                        self.readers.join(
                            parts.clients,
                            reader,
                            form,
                            argument.as_ref(),
                            channel.mirror,
                        );
                    }
                }
                ViewChange::Left { reader, channel } => {
                    self.readers.close_cursor(parts.clients, reader);
                    self.look_at(channel.as_ref());
                }
            }
        }
    }

    /// Puts a channel in line to be looked at, if it is followed.
    fn look_at(&mut self, name: &[u8]) {
        if let Some((name, channel)) = self.channels.get_key_value(name)
            && !channel.is_due
        {
            let name = name.clone();
            self.channel(&name).is_due = true;
            self.due.push_back(name);
        }
    }

    fn channel(&mut self, name: &[u8]) -> &mut Channel {
        self.channels.get_mut(name).expect("it is followed")
    }

    /// Has the store asked about a channel, since something that it said may have gone unheard.
    fn doubt(&mut self, name: &[u8]) {
        if let Some(channel) = self.channels.get_mut(name) {
            channel.must_renew = true;
            self.look_at(name);
        }
    }

    pub fn doubt_all(&mut self) {
        for name in Vec::from_iter(self.channels.keys().cloned()) {
            self.doubt(&name);
        }
    }

    pub fn main_link_lost(&mut self) {
        self.tally.forget_announcements();
        self.fitness = Fitness::Unknown;
        self.next_check = 0;
        self.doubt_all();
    }

    /// Gives up the leases, so that the store deals to other relays.
    pub fn wind_down(&mut self) {
        self.is_stopping = true;
        for name in Vec::from_iter(self.channels.keys().cloned()) {
            self.look_at(&name);
        }
    }

    /// Whether the store has been told all that it has to know before this relay goes.
    pub fn is_settled(&self) -> bool {
        self.due.is_empty() && self.asked.is_empty()
    }

    /// As INFO shows it.
    pub fn state(&self) -> &'static str {
        match self.fitness {
            Fitness::Unknown => "unknown",
            Fitness::Fit => "ok",
            Fitness::Unfit => "refused",
        }
    }

    pub fn channel_count(&self) -> usize {
        self.channels.len()
    }

    pub fn follows(&self, channel: &[u8]) -> bool {
        self.channels.contains_key(channel)
    }
}
