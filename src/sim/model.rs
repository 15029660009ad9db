//! The server as the manual describes it: plain vectors, one copy of a message for each receiver,
//! one request at a time. It predicts every byte that each client is sent, and who is cut when.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::kept::{Debt, Log};
use super::scenario::{OutputLimit, Scenario};
use crate::client::{Kind, ReplyMode};
use crate::pubsub::CatchUpStep;
use crate::stringmatch::string_match;

/// A client's position in [`Model::clients`]: one less than its CLIENT ID.
pub type Who = usize;
pub type Bytes = Vec<u8>;
pub type Words = Rc<[Bytes]>;

pub const EVENT_PREFIX: &[u8] = b"__pubsub__:";

/// More than a message has besides its channel and payload.
const FRAMING: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Open,
    Draining,
    Closed,
}

pub struct Request {
    /// `None` for bytes that break the protocol.
    pub words: Option<Words>,
    /// Where it ends in the client's input.
    pub end: usize,
}

#[derive(Default)]
pub struct Client {
    pub state: State,
    /// Those that have not run to their end.
    pub requests: VecDeque<Request>,
    /// The next argument of the first request, if that has begun.
    pub resume_at: Option<usize>,
    /// What the server owes it.
    pub backlog: VecDeque<u8>,
    pub own_messages: Bytes,
    /// By [`Kind`], oldest first.
    pub names: [VecDeque<Bytes>; 3],
    pub resp3: bool,
    pub is_guest: bool,
    pub reply_mode: Option<ReplyMode>,
    pub transaction: Option<Transaction>,
    /// Its socket is full.
    pub blocked: bool,
    /// It has been full since the backlog was last empty.
    pub has_leftovers: bool,
    /// By name, the subscriptions that are catching up.
    pub debts: BTreeMap<Bytes, Debt>,
    /// Those that the server has taken, and the model has not come to.
    pub catch_up_steps: VecDeque<CatchUpStep>,
    /// Its next request waits for the backlog to fall under `client-reply-backlog`.
    pub held: bool,
    /// The era in which its backlog passed the soft limit.
    over_soft_since: Option<u64>,
}

#[derive(Default)]
pub struct Transaction {
    pub queued: Vec<Words>,
    pub spoilt: bool,
}

impl Client {
    /// The backlog, and the messages that wait for the reply to its own command.
    pub fn owed_bytes(&self) -> usize {
        self.backlog.len() + self.own_messages.len()
    }

    pub fn is_subscribed(&self) -> bool {
        self.names.iter().any(|names| !names.is_empty())
    }

    pub fn is_catching_up(&self) -> bool {
        self.state == State::Open && !self.debts.is_empty()
    }

    pub fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(VecDeque::len)
    }

    /// A push of `strings`, which `more` further items will follow.
    pub fn push(&self, strings: &[&[u8]], more: usize) -> Bytes {
        let head = format!(
            "{}{}\r\n",
            if self.resp3 { '>' } else { '*' },
            strings.len() + more
        );
        strings
            .iter()
            .fold(head.into(), |frame, string| [frame, bulk(string)].concat())
    }
}

pub fn bulk(bytes: &[u8]) -> Bytes {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// What the one user besides the default may do.
#[derive(Clone)]
pub struct Guest {
    pub channels: Vec<Bytes>,
    pub may_publish: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Pause {
    Write,
    All,
}

/// How often things happened. Some are compared with the server's counters, and all show whether
/// the simulation still reaches what it is meant to.
#[derive(Clone, Debug, Default)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, what: &'static str, times: u64) {
        *self.0.entry(what).or_default() += times;
    }

    pub fn of(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Views {
    pub next_epoch: u64,
    pub logs: BTreeMap<Bytes, Log>,
    /// The names that have a subscriber, oldest first.
    pub names: Vec<Bytes>,
    /// By group, the member who is next, unless that is the first.
    pub turns: BTreeMap<Bytes, Option<Who>>,
}

#[derive(Default)]
pub struct Model {
    pub scenario: Scenario,
    pub clients: Vec<Client>,
    /// The client whose request is running.
    pub current: Option<Who>,
    pub is_publishing: bool,
    pub topics: BTreeMap<(Kind, Bytes), Vec<Who>>,
    patterns: Vec<(Who, Bytes)>,
    /// Occupancy events that are yet to be published.
    changes: Vec<(&'static str, Bytes)>,
    pub views: Views,
    pub guest: Option<Guest>,
    pub pause: Option<Pause>,
    pub shutting_down: bool,
    /// The most bytes that one message has queued, and those read from all clients in this turn.
    pub largest_fan_out: usize,
    pub read_in_turn: usize,
    pub replayed_in_turn: usize,
    /// Where the server has looked at that limit in transactions that the model has yet to run:
    /// before which command, and who had been cut by then.
    pub looks_in_exec: VecDeque<(usize, Vec<Who>)>,
    pub era: u64,
    pub tally: Tally,
}

/// Subscriptions and messages.
impl Model {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            ..Self::default()
        }
    }

    pub fn subscribe(&mut self, who: Who, kind: Kind, name: &[u8]) {
        let subscribers = self.topics.entry((kind, name.into())).or_default();
        if subscribers.contains(&who) {
            return;
        }
        subscribers.push(who);
        self.join_view(who, kind, name);
        let channel = self.real_name(kind, name);
        if kind == Kind::Channel && self.listeners(kind, channel) == 1 {
            self.changes.push(("occupied", channel.into()));
        }
        self.patterns
            .extend((kind == Kind::Pattern).then(|| (who, name.into())));
        self.clients[who].names[kind as usize].push_back(name.into());
    }

    pub fn unsubscribe(&mut self, who: Who, kind: Kind, name: &[u8]) {
        self.follow_catch_up(who);
        let names = &mut self.clients[who].names[kind as usize];
        let Some(at) = names.iter().position(|known| known == name) else {
            return;
        };
        let key = (kind, names.remove(at).unwrap());
        self.leave_view(who, kind, name);
        if kind == Kind::Pattern {
            self.patterns
                .retain(|(other, pattern)| *other != who || pattern != name);
        }
        self.topics
            .get_mut(&key)
            .unwrap()
            .retain(|&other| other != who);
        if self.topics[&key].is_empty() {
            self.topics.remove(&key);
        }
        let channel = self.real_name(kind, name);
        if kind == Kind::Channel && self.listeners(kind, channel) == 0 {
            self.changes.push(("vacated", channel.into()));
        }
    }

    /// Ends a client's oldest subscriptions in silence, until it has `kept` of each kind.
    pub fn drop_subscriptions(&mut self, who: Who, kept: [usize; 3]) {
        for kind in Kind::ALL {
            while self.clients[who].counts()[kind as usize] > kept[kind as usize] {
                self.unsubscribe(
                    who,
                    kind,
                    &self.clients[who].names[kind as usize][0].clone(),
                );
            }
        }
    }

    /// Returns the number of deliveries.
    pub fn publish(&mut self, kind: Kind, channel: &[u8], payload: &[u8]) -> usize {
        self.is_publishing = true;
        let mut deliveries = 0;
        if kind == Kind::Channel {
            self.keep(channel, payload);
        }
        let verb = if kind == Kind::Shard {
            "smessage"
        } else {
            "message"
        };
        for who in self
            .topics
            .get(&(kind, channel.into()))
            .cloned()
            .unwrap_or_default()
        {
            deliveries += self.deliver(who, &[verb.as_bytes(), channel, payload]);
        }
        if kind == Kind::Channel {
            deliveries += self.send_to_views(channel, payload);
        }
        let matches =
            |(_, pattern): &&(Who, Bytes)| kind == Kind::Channel && string_match(pattern, channel);
        for (who, pattern) in Vec::from_iter(self.patterns.iter().filter(matches).cloned()) {
            deliveries += self.deliver(who, &[b"pmessage", &pattern, channel, payload]);
        }
        self.is_publishing = false;
        let fan_out = deliveries * (FRAMING + channel.len() + payload.len());
        self.largest_fan_out = self.largest_fan_out.max(fan_out);
        self.tally.add("messages", 1);
        self.tally.add("unheard", u64::from(deliveries == 0));
        self.tally.add("deliveries", deliveries as u64);
        deliveries
    }

    pub fn deliver(&mut self, who: Who, strings: &[&[u8]]) -> usize {
        self.follow_catch_up(who);
        self.queue_message(who, strings)
    }

    pub fn queue_message(&mut self, who: Who, strings: &[&[u8]]) -> usize {
        let client = &mut self.clients[who];
        if client.state != State::Open {
            return 0;
        }
        let frame = client.push(strings, 0);
        if self.current == Some(who) {
            client.own_messages.extend(frame);
            self.tally.add("messages to oneself", 1);
        } else {
            client.backlog.extend(&frame);
        }
        self.check_limits(who);
        1
    }

    pub fn announce_changes(&mut self) {
        for (event, channel) in std::mem::take(&mut self.changes) {
            if self.scenario.events && !channel.starts_with(EVENT_PREFIX) {
                let on = [EVENT_PREFIX, event.as_bytes()].concat();
                let deliveries = self.publish(Kind::Channel, &on, &channel);
                self.tally.add("events heard", deliveries as u64);
            }
        }
    }
}

/// Limits, time and closing.
impl Model {
    fn limit_of(&self, who: Who) -> OutputLimit {
        if self.clients[who].is_subscribed() {
            self.scenario.pubsub
        } else {
            self.scenario.normal
        }
    }

    pub fn check_limits(&mut self, who: Who) {
        let limit = self.limit_of(who);
        let client = &mut self.clients[who];
        let reaches = |limit: Option<usize>| limit.is_some_and(|at| client.owed_bytes() >= at);
        let is_over_hard = reaches(limit.hard);
        let is_over_soft = reaches(limit.soft);
        client.over_soft_since = is_over_soft.then(|| client.over_soft_since.unwrap_or(self.era));
        let is_overdue = client
            .over_soft_since
            .is_some_and(|since| self.era - since >= 2);
        if is_over_hard || (is_overdue && client.blocked) {
            self.tally.add(
                if is_over_hard {
                    "hard cuts"
                } else {
                    "soft cuts"
                },
                1,
            );
            self.close(who);
        }
    }

    /// A transaction cannot wait for a write, so `maxmemory-clients` may cut anyone who holds
    /// something, between any two of its commands.
    pub fn follow_cuts_in_exec(&mut self, at: usize) {
        if self.looks_in_exec.front().is_none_or(|look| look.0 != at) {
            return;
        }
        let (_, closing) = self.looks_in_exec.pop_front().unwrap();
        for who in closing {
            self.follow_catch_up(who);
            let client = &self.clients[who];
            if client.state != State::Closed {
                let holds = !client.backlog.is_empty()
                    || !client.requests.is_empty()
                    || client.transaction.is_some();
                let is_limited = self.scenario.clients_memory.is_some();
                assert!(is_limited && holds, "client {} was cut", who + 1);
                self.tally.add("memory cuts", 1);
                self.tally.add("memory cuts in a transaction", 1);
                self.close(who);
            }
        }
    }

    /// The socket has taken `length` bytes.
    pub fn written(&mut self, who: Who, length: usize) {
        let limit = self.limit_of(who);
        let client = &mut self.clients[who];
        client.backlog.drain(..length);
        let is_under = |limit: Option<usize>| limit.is_none_or(|at| client.backlog.len() < at);
        client.held &= !is_under(self.scenario.reply_backlog);
        client.over_soft_since = client.over_soft_since.filter(|_| !is_under(limit.soft));
    }

    pub fn cron(&mut self, new_era: bool) {
        self.era += u64::from(new_era);
        self.pause = self.pause.filter(|_| !new_era);
        (0..self.clients.len()).for_each(|who| self.check_limits(who));
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        self.pause = None;
        for client in &mut self.clients {
            if client.state == State::Open && client.is_subscribed() && !client.is_catching_up() {
                client.state = State::Draining;
                self.tally.add(
                    "drained by a shutdown",
                    u64::from(!client.backlog.is_empty()),
                );
            }
        }
    }

    /// Drops a client's output. It is listed as a subscriber until it is freed.
    pub fn close(&mut self, who: Who) {
        self.follow_catch_up(who);
        let client = &mut self.clients[who];
        client.state = State::Closed;
        client.transaction = None;
        client.backlog.clear();
        client.own_messages.clear();
    }

    pub fn close_after_reply(&mut self, who: Who) {
        self.follow_catch_up(who);
        if self.clients[who].state == State::Open {
            self.clients[who].state = State::Draining;
        }
        self.drop_subscriptions(who, [0; 3]);
    }

    pub fn kill(&mut self, who: Who) {
        if self.current != Some(who) {
            self.close(who);
        }
        self.close_after_reply(who);
    }
}
