//! Ties each request of each client to its step in the upstream's log, and checks that those ran
//! which should have: once, in order, and a transaction as a whole.

use std::collections::BTreeMap;

use super::author::Tag;
use super::client::{Client, Place, Request};
use super::fault::{Fault, Findings, Harm, show};
use super::scenario::{Scenario, Sequence};
use crate::client::Kind;
use crate::relay::MARKERS;
use crate::resp::reply::Value;
use crate::sim::model::Tally;
use crate::sim::redis::{Redis, is_forbidden};

/// An error that only a relay gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The upstream is away.
    Away,
    /// The request may have run or not, and may yet.
    Lost,
    /// It would pass the upstream's output limit.
    TooLong,
    /// The relay's own user lacks the channel.
    Forbidden,
}

impl Refusal {
    pub fn of(value: Value) -> Option<Self> {
        let error = String::from_utf8_lossy(value.error()?);
        let signs = [
            ("link is down", Self::Away),
            ("LOADING", Self::Away),
            ("keeps redirecting", Self::Away),
            ("link was lost", Self::Lost),
            ("client-output-buffer-limit", Self::TooLong),
            ("to access a channel", Self::Forbidden),
        ];
        let found = signs.into_iter().find(|(sign, _)| error.contains(sign));
        found.map(|(_, refusal)| refusal)
    }
}

/// A tagged command, as a part of the request that makes it run: its own, or an EXEC.
pub struct Work<'a> {
    pub command: &'a Request,
    pub sequence: Sequence<'a>,
    pub step: Option<usize>,
    /// Its own reply, or the error for its whole transaction.
    pub answer: Option<Value<'a>>,
}

impl Work<'_> {
    /// Its step, if its client has been told that it ran.
    pub fn answered_step(&self) -> Option<usize> {
        self.step.filter(|_| self.answer.is_some_and(is_success))
    }
}

fn is_success(value: Value) -> bool {
    value.error().is_none()
}

pub struct Ledger<'a> {
    pub scenario: Scenario,
    pub upstream: &'a Redis,
    pub clients: &'a [Client],
    /// By relay.
    harms: &'a [Harm],
    /// By client and request.
    pub work: Vec<Vec<Vec<Work<'a>>>>,
    /// By the time of an answer, how many steps had been answered anywhere from then on.
    horizons: BTreeMap<usize, usize>,
}

impl<'a> Ledger<'a> {
    pub fn new(
        scenario: Scenario,
        upstream: &'a Redis,
        clients: &'a [Client],
        harms: &'a [Harm],
        findings: &mut Findings,
    ) -> Self {
        let mut steps = BTreeMap::new();
        for (position, step) in upstream.steps.iter().enumerate() {
            let tags = step.commands.iter().filter_map(Tag::of);
            for tag in tags.filter(|_| !step.gives_up) {
                if steps.insert(tag, position).is_some() {
                    findings.add(Fault::PhantomRequest, format!("{tag:?} ran twice"));
                }
            }
        }
        let work_of = |client: &'a Client| {
            let positions = 0..client.requests.len();
            Vec::from_iter(positions.map(|at| find_work(&scenario, &steps, client, at)))
        };
        let work = Vec::from_iter(clients.iter().map(work_of));
        Self {
            scenario,
            upstream,
            clients,
            harms,
            horizons: find_horizons(clients, &work),
            work,
        }
    }

    pub fn harm_to(&self, client: &Client) -> Harm {
        match client.place {
            Place::Relay(relay) => self.harms[relay],
            Place::Upstream(_) => Harm::default(),
        }
    }

    /// How many steps were over, for all to see, when a request was sent.
    pub fn horizon_of(&self, request: &Request) -> usize {
        let earlier = self.horizons.range(..request.sent.time).next_back();
        earlier.map_or(0, |(_, &steps)| steps)
    }

    /// The step of the last marker that the connection of `step` had published by then.
    pub fn marker_for(&self, step: usize) -> Option<usize> {
        let connection_of = |step: usize| self.upstream.steps[step].connection;
        let newest_first = self.upstream.messages.iter().rev();
        let markers = newest_first.filter(|it| it.channel.starts_with(MARKERS));
        let mut steps = markers.map(|marker| marker.moment.step);
        steps.find(|&it| it <= step && connection_of(it) == connection_of(step))
    }

    /// Whether the relay's own user upstream lacks a name in a request, or in its transaction.
    pub fn is_forbidden(&self, client: &Client, position: usize) -> bool {
        let has_forbidden_name = |request: &Request| match request.form_of("subscribe") {
            Some(kind) => request.words[1..].iter().any(|it| is_forbidden(kind, it)),
            None if request.form_of("publish").is_none() => false,
            None => is_forbidden(Kind::Channel, &request.words[1]),
        };
        let work = &self.work[client.number][position];
        let mut requests = work.iter().map(|work| work.command);
        self.scenario.has_strict_acl
            && client.is_at_a_relay()
            && (has_forbidden_name(&client.requests[position]) || requests.any(has_forbidden_name))
    }

    pub fn check(&self, client: &Client, findings: &mut Findings, tally: &mut Tally) {
        let mut last_steps = BTreeMap::new();
        for (position, request) in client.requests.iter().enumerate() {
            let mut report = |fault, what: &str| {
                findings.add(fault, format!("{}: {what}", describe(client, position)));
            };
            let work = &self.work[client.number][position];
            let reply = request.replies.first().map(|&at| client.frames[at].value());
            let answers = reply
                .into_iter()
                .chain(work.iter().filter_map(|it| it.answer));
            for refusal in answers.filter_map(Refusal::of) {
                tally.add(refusal.name(), 1);
                if !self.may_refuse(client, position, refusal) {
                    report(refusal.fault(), "it had no reason to refuse");
                }
            }
            for part in work {
                let is_lost = part.answer.and_then(Refusal::of) == Some(Refusal::Lost);
                match (part.answer.map(is_success), part.step) {
                    (Some(true), None) => report(Fault::DroppedRequest, "it never ran"),
                    (Some(false), Some(_)) if !is_lost => report(Fault::PhantomRequest, "it ran"),
                    _ => {}
                }
                let mut alike = work.iter().filter(|it| it.sequence == part.sequence);
                if alike.any(|other| other.step != part.step) {
                    report(Fault::ReorderedRequests, "its transaction was split");
                }
                if let Some(step) = part.answered_step() {
                    if last_steps.insert(part.sequence, step) > Some(step) {
                        report(Fault::ReorderedRequests, "it overtook an earlier one");
                    }
                    tally.add("accepted", 1);
                    tally.add("transactions", (work.len() > 1).into());
                }
            }
        }
    }

    fn may_refuse(&self, client: &Client, position: usize, refusal: Refusal) -> bool {
        let harm = self.harm_to(client);
        match refusal {
            Refusal::Away => self.scenario.keeps && harm.is_any(),
            Refusal::Lost => self.scenario.keeps && harm.may_cost(Kind::Shard),
            Refusal::TooLong => self.scenario.has_output_limit,
            Refusal::Forbidden => self.is_forbidden(client, position),
        }
    }
}

impl Refusal {
    fn name(self) -> &'static str {
        match self {
            Self::Away => "refused while away",
            Self::Lost => "lost",
            Self::TooLong => "too long",
            Self::Forbidden => "forbidden",
        }
    }

    fn fault(self) -> Fault {
        match self {
            Self::Away | Self::Lost => Fault::ErrorReply,
            Self::TooLong | Self::Forbidden => Fault::WrongBytes,
        }
    }
}

/// A request and its first reply, for a person to read.
pub fn describe(client: &Client, position: usize) -> String {
    let request = &client.requests[position];
    let words = show(&request.words.join(&b' '));
    let reply = request.replies.first();
    let reply = reply.map_or("nothing".into(), |&at| show(&client.frames[at].bytes));
    format!("#{}.{position} `{words}` got `{reply}`", client.number)
}

fn find_work<'a>(
    scenario: &Scenario,
    steps: &BTreeMap<Tag, usize>,
    client: &'a Client,
    position: usize,
) -> Vec<Work<'a>> {
    let request = &client.requests[position];
    let reply = request.replies.first().map(|&at| client.frames[at].value());
    let commands = client.commands_of(position);
    let work_of = |(at, command): (usize, &'a Request)| {
        let kind = command.form_of("publish").unwrap_or(Kind::Channel);
        let item = reply.filter(|_| request.is("exec"));
        Some(Work {
            command,
            step: steps.get(&Tag::of(&command.words)?).copied(),
            sequence: scenario.sequence_of(kind, &command.words[1]),
            answer: item.and_then(|reply| reply.items().nth(at)).or(reply),
        })
    };
    commands.iter().enumerate().filter_map(work_of).collect()
}

fn find_horizons(clients: &[Client], work: &[Vec<Vec<Work>>]) -> BTreeMap<usize, usize> {
    let mut horizons = BTreeMap::new();
    for (client, work) in clients.iter().zip(work) {
        for (request, work) in client.requests.iter().zip(work) {
            for step in work.iter().filter_map(Work::answered_step) {
                let time = client.frames[request.replies[0]].received.time;
                let horizon = horizons.entry(time).or_default();
                *horizon = (step + 1).max(*horizon);
            }
        }
    }
    let mut highest = 0;
    for horizon in horizons.values_mut() {
        highest = highest.max(*horizon);
        *horizon = highest;
    }
    horizons
}
