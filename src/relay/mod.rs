//! The relay: with `upstream` set, another server orders the messages and this one fans them out.
//!
//! [`Relay`] is a state machine, with no sockets and no clock. Bytes, requests and ticks go in. Out
//! come bytes, wishes to connect, messages and [`Event`]s. Of local clients it knows only their ids.
//! It owns the parts in this table, and hands what one of them reports to the others. Each imports
//! only from those above it.
//!
//! | Part | Job |
//! |---|---|
//! | `link` | one connection: its greeting, its limits, and what each reply will answer |
//! | `topology` | where the links lead: URLs, a Sentinel, a Cluster |
//! | `subscriptions` | what is held upstream: wanted, confirmed, folded |
//! | `messages` | publishes going up, and messages coming down |
//! | `fences` | knowing that all earlier messages have come down |
//! | `canaries` | knowing that a publish would not be held back by a pause |
//! | `scripts`, `budget` | room on the link for the messages of requests that take a conduit |
//! | `fleet::counts` | asking the other relays of the upstream for their subscribers |
//!
//! These are built on it, in this order, and join it to the server's clients:
//!
//! | Part | Job |
//! |---|---|
//! | `fleet::history` | history and groups that the upstream keeps for all its relays |
//! | `handlers` | the rows of the command table that a relay replaces |
//! | `passthrough` | the commands that we lack, sent up a connection of the client's own |

mod budget;
mod calls;
mod canaries;
mod event;
mod fences;
mod fleet;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod handlers;
mod install;
mod link;
mod messages;
pub mod passthrough;
mod scripts;
mod status;
mod subscriptions;
mod topology;

use std::collections::VecDeque;

use log::debug;

use crate::config::{Endpoint, UpstreamConfig};
use crate::dict::Seed;
use crate::resp::reply::Value;
use crate::time::Nanos;
use budget::Budget;
pub use budget::{Echo, Loan};
use canaries::Canaries;
pub use canaries::Canary;
pub use event::{Event, Tag, Ticket};
use fences::Fences;
pub use fences::{Fence, Reach};
use fleet::counts::Counter;
pub use install::install;
use link::{Arrival, Expect, Question, Role, Transaction, Trouble};
pub use link::{Limit, Limits, LinkId, Message, frame_cost, is_passing, is_relay, may_probe};
use messages::Messages;
pub use messages::{
    Download, Keep, Keys, LINK_DOWN, LINK_LOST, MARKERS, Model, Publish, Readiness, UNSETTLED,
    store_error,
};
pub use passthrough::ConduitId;
pub use scripts::Script;
use scripts::Silent;
use subscriptions::Subscriptions;
pub use subscriptions::{ReservationId, ReservationStatus};
pub use topology::{Identity, Master};
use topology::{News, Routes, Topology};

/// One value from a link, which has been acted on.
pub struct Received<'a> {
    pub length: usize,
    /// Only if the value is a message to publish locally.
    pub message: Option<Message<'a>>,
    /// It is a fence or a confirmation for which some client's command has waited.
    pub wakes_subscriber: bool,
}

pub struct Relay {
    pub config: UpstreamConfig,
    /// Links that need a connection. Its failure is reported with [`Self::fail`].
    pub to_connect: VecDeque<(LinkId, Endpoint)>,
    /// Why the server must not go on. Only its first attempts to connect can set this.
    pub fatal: Option<String>,
    /// What has been read from the links and not handed in yet. It is only shown.
    pub buffered_bytes: usize,

    pub topology: Topology,
    pub subscriptions: Subscriptions,
    messages: Messages,
    fences: Fences,
    canaries: Canaries,
    /// While the main link is up.
    budget: Option<Budget>,
    silent_scripts: Silent,
    counts: Counter,
    /// As the subscriptions and the messages know them.
    routes: Routes,
}

impl Relay {
    /// `run_id` tells this process from all others.
    pub fn new(config: UpstreamConfig, seed: &Seed, run_id: &str) -> Self {
        let mut messages = Messages::default();
        messages.configure(&config);
        Self {
            to_connect: VecDeque::new(),
            fatal: None,
            buffered_bytes: 0,
            topology: Topology::new(&config, run_id),
            subscriptions: Subscriptions::new(&config, seed),
            messages,
            fences: Fences::default(),
            canaries: Canaries::default(),
            budget: None,
            silent_scripts: Silent::default(),
            counts: Counter::new(&config, run_id, seed),
            routes: Routes::default(),
            config,
        }
    }

    /// Takes the settings after CONFIG SET.
    pub fn reconfigure(&mut self, config: UpstreamConfig) {
        self.topology.reconfigure(&config);
        self.subscriptions.reconfigure(&config);
        self.messages.configure(&config);
        self.counts.reconfigure(&config);
        self.config = config;
    }

    /// Lets time pass. It is due about ten times a second.
    pub fn tick(&mut self, now: Nanos) {
        self.messages.tick(now);
        self.counts.tick(now);
        self.topology.tick(now);
        self.follow_topology();
        if !self.subscriptions.is_sweeping() {
            self.topology.close_unused_shards();
        }
        self.open_links();
        self.subscriptions.tick();
        self.canaries
            .tick(self.messages.received, &mut self.messages.events);
        if let Some(budget) = &mut self.budget {
            budget.tick(&self.topology.links[&budget.link()], &mut self.fences);
        }
        self.advance();
    }

    /// Sends what was waiting for a link or for room, and wakes the publishers that were.
    pub fn advance(&mut self) {
        self.advance_canaries();
        let links = &mut self.topology.links;
        let events = &mut self.messages.events;
        if let Some(budget) = &mut self.budget {
            budget.fence_if_needed(&links[&budget.link()], &mut self.fences);
        }
        self.fences.is_clearing_up &= self.subscriptions.is_sweeping();
        self.fences.advance(links, events);
        if let Some(budget) = &mut self.budget {
            let link = links.get_mut(&budget.link()).expect("it is up");
            budget.advance(link, &self.fences, events);
        }
        self.subscriptions.advance(links);
        self.messages.advance(links, &mut self.subscriptions.topics);
    }

    fn advance_canaries(&mut self) {
        let links = &mut self.topology.links;
        let events = &mut self.messages.events;
        self.canaries
            .follow_link(links, self.messages.received, events);
        if self.canaries.is_wanted() {
            self.to_connect.extend(self.topology.open_canary_link());
            let link = self.topology.canary_link();
            self.canaries.send(link, &mut self.topology.links, events);
        }
    }

    /// Acts on the first value in `bytes`. Gives nothing if more are needed, or if the link has failed.
    pub fn receive<'a>(&mut self, id: LinkId, bytes: &'a [u8]) -> Option<Received<'a>> {
        let link = self.topology.links.get_mut(&id)?;
        let (arrival, length) = match link.receive(bytes) {
            Ok(taken) => taken,
            Err(Trouble::Incomplete) => return None,
            Err(Trouble::Broken(reason)) => {
                self.fail(id, reason);
                return None;
            }
        };
        let mut message = None;
        match arrival {
            Arrival::Message(it) if link.role.carries_messages() => {
                link.has_resumed = true;
                let topics = &mut self.subscriptions.topics;
                message = self.messages.take(id, link, topics, it);
            }
            Arrival::Message(it) if link.role.is_side() => {
                self.counts.take_message(&it.channel, &it.payload)
            }
            // A Sentinel announces a failover.
            Arrival::Message(_) => self.topology.ask_for_masters(),
            Arrival::Reply(expect, reply) => {
                if let Err(reason) = self.route_reply(id, expect, reply, &bytes[..length]) {
                    self.fail(id, &reason);
                    return None;
                }
            }
            Arrival::ShardChannelEnded(name) => {
                self.subscriptions.shard_channel_ended(id, link, name)
            }
            Arrival::NotUnsubscribed(topic, error) => {
                self.subscriptions.unsubscribe_failed(id, topic, error);
                self.learn_from_error(id, error);
            }
            Arrival::Nothing => {}
        }
        let last_event = self.subscriptions.events.back();
        Some(Received {
            length,
            message,
            wakes_subscriber: matches!(last_event, Some(Event::Wake(_))),
        })
    }

    /// Hands a reply to the part that asked. An error says why the link is of no more use.
    fn route_reply(
        &mut self,
        id: LinkId,
        expect: Expect,
        reply: Value,
        bytes: &[u8],
    ) -> Result<(), String> {
        let link = self.topology.links.get_mut(&id).expect("it replied");
        let error = reply.error();
        self.messages.note_reply(id, link);
        match expect {
            Expect::Question(question) => {
                if let Question::Slots = question {
                    self.subscriptions.end_doubt(id);
                }
                self.topology.take_answer(id, question, reply)?;
                self.open_links();
                return Ok(());
            }
            Expect::Change(change) => self.subscriptions.take_answer(id, change, error),
            Expect::Publish(forward) => self.messages.published(link, forward, reply),
            Expect::Kept(forwards) => self.messages.kept(link, forwards, reply),
            Expect::Multi => link.transaction = error.is_none().then(Transaction::default),
            Expect::Queued(forward) => self.messages.queued(link, forward, reply),
            Expect::Exec => self.messages.executed(link, reply)?,
            Expect::Tagged(tag) => {
                let reply = Some(bytes.into());
                self.messages
                    .events
                    .push_back(Event::Answered { tag, reply });
            }
            Expect::Counting(counting) => {
                // First, as taking the reply may close the link.
                error.inspect(|error| self.topology.learn_from_error(id, error));
                self.counts
                    .take_reply(&mut self.topology, id, counting, reply);
                if error.is_some() {
                    self.open_links();
                }
                return Ok(());
            }
            Expect::Fence => self
                .fences
                .wake_waiters(&self.topology.links, &mut self.subscriptions.events),
            Expect::Canary(number) => {
                self.canaries
                    .take_answer(number, error, &mut self.messages.events)
            }
            Expect::Anything => {
                error.inspect(|error| debug!("The upstream says: {}", error.escape_ascii()));
            }
        }
        if let Some(error) = error {
            self.learn_from_error(id, error);
        }
        Ok(())
    }

    fn learn_from_error(&mut self, id: LinkId, error: &[u8]) {
        self.topology.learn_from_error(id, error);
        if !self.topology.news.is_empty() {
            self.open_links();
        }
    }

    /// Gives a link up, with all that depended on it.
    pub fn fail(&mut self, id: LinkId, reason: &str) {
        self.topology.fail(id, reason);
        self.follow_topology();
    }

    /// Starts a shutdown.
    pub fn wind_down(&mut self) {
        self.topology.wind_down();
        self.follow_topology();
    }

    /// Follows the topology, and asks for the connections that it lacks.
    fn open_links(&mut self) {
        self.counts.choose_links(&mut self.topology);
        self.follow_topology();
        let is_clearing_up = self.subscriptions.is_sweeping();
        self.to_connect
            .extend(self.topology.open_links(is_clearing_up));
        self.counts.follow_links(&mut self.topology);
    }

    /// Tells the other parts what has become of the links.
    fn follow_topology(&mut self) {
        let routes = self.topology.routes();
        if routes != self.routes {
            self.subscriptions.set_routes(routes.clone());
            self.messages.set_routes(routes.clone());
            let main = routes.main.link();
            if let Some(budget) = self.budget.take_if(|it| Some(it.link()) != main) {
                budget.close(&mut self.messages.events);
            }
            if let Some(id) = main {
                self.budget.get_or_insert_with(|| Budget::new(id));
            }
            self.routes = routes;
        }
        while let Some(news) = self.topology.news.pop_front() {
            match news {
                News::Lost(link) if link.role.is_side() => self.counts.link_lost(&link),
                News::Lost(mut link) => {
                    self.messages.fail_requests(&mut link);
                    if link.is_up() && link.role.carries_messages() {
                        self.subscriptions.look_for_losses(link.role);
                        self.fences.is_clearing_up = true;
                    }
                    if link.is_up() && link.role == Role::Main {
                        self.messages.events.push_back(Event::Down);
                    }
                }
                News::SlotsMoved { from, is_failover } => {
                    self.messages
                        .slots_moved(&mut self.topology.links, &from, is_failover);
                }
                News::SlotsSettled => self.subscriptions.look_for_losses(Role::Shard),
            }
        }
        if let Some(reason) = self.topology.fatal.take() {
            self.fatal = Some(reason);
        }
    }

    /// Answers come before gaps, so that a client which is to be closed gets what it is owed.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.messages.events.pop_front();
        event.or_else(|| self.subscriptions.events.pop_front())
    }

    /// Whether there is an event, or a fence or a canary to send.
    pub fn has_events(&self) -> bool {
        !self.messages.events.is_empty()
            || !self.subscriptions.events.is_empty()
            || self.fences.has_work()
            || self.canaries.is_wanted()
    }
}
