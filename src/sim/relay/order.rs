//! Checks a client's messages, and where they stand among its replies and invalidations.
//!
//! A request that the relay answers itself has no step in the upstream's log. One Redis would have
//! run it at some step within [`Bounds`], and any of those will do.

use std::collections::{BTreeMap, BTreeSet};

use super::author::Tag;
use super::client::{Client, Frame, Meaning, Request};
use super::fault::{Fault, Findings, show};
use super::ledger::{Ledger, Work, describe};
use super::replay::Expected;
use super::scenario::Sequence;
use crate::client::Kind;
use crate::sim::model::Tally;
use crate::sim::redis::{Message, Moment};

/// A request ran after all the steps below `earliest`, and before all from `latest` on.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    earliest: usize,
    latest: usize,
}

/// One subscription, from its confirmation on.
struct Spell<'a> {
    start: Bounds,
    heard: Vec<&'a Message>,
}

/// The subscriptions that a client has: their kinds and names.
pub type Topics<'a> = BTreeSet<(Kind, &'a [u8])>;

/// A pass over the frames of one client, which looks at the messages of one sequence.
struct Walk<'a, 'b> {
    ledger: &'a Ledger<'a>,
    client: &'a Client,
    expected: &'b Expected,
    sequence: Sequence<'a>,
    findings: &'b mut Findings,
    tally: &'b mut Tally,
    /// By frame.
    messages: Vec<Option<&'a Message>>,
    spells: BTreeMap<(Kind, &'a [u8]), Spell<'a>>,
    /// What the client's own transactions owe it on topics that they also joined or left.
    echoes: BTreeSet<(Kind, &'a [u8], Moment)>,
    last_message: Option<Moment>,
    /// The frame of the last reply.
    last_reply_at: usize,
    /// The steps below this come before some request that has been answered, and which one.
    passed: (usize, usize),
    /// The same, as far as a relay can know it of other clients' messages. The network may part a
    /// request from its marker, and nothing on either road shows what was published between them.
    surely_passed: (usize, usize),
    /// How many steps there have been up to the client's own last one.
    own_steps: usize,
    resp3: bool,
}

/// Returns the subscriptions that the client is left with.
pub fn check<'a>(
    ledger: &'a Ledger,
    client: &'a Client,
    expected: &Expected,
    findings: &mut Findings,
    tally: &mut Tally,
) -> Topics<'a> {
    let scenario = &ledger.scenario;
    let messages = Vec::from_iter(client.frames.iter().map(|it| find_message(ledger, it)));
    tally.add("deliveries", messages.iter().flatten().count() as u64);
    let names = super::scenario::CHANNELS.map(str::as_bytes);
    let mut sequences = BTreeSet::from(names.map(|it| scenario.sequence_of(Kind::Shard, it)));
    sequences.insert(None);

    let mut topics = Topics::new();
    for sequence in sequences {
        let belongs = |it: &&Message| scenario.sequence_of(it.kind, &it.channel) == sequence;
        let mut walk = Walk {
            ledger,
            client,
            expected,
            sequence,
            findings,
            tally,
            messages: messages.iter().map(|it| it.filter(belongs)).collect(),
            spells: BTreeMap::new(),
            echoes: BTreeSet::new(),
            last_message: None,
            last_reply_at: 0,
            passed: (0, 0),
            surely_passed: (0, 0),
            own_steps: 0,
            resp3: false,
        };
        walk.run();
        topics.extend(walk.spells.keys().filter(|_| !client.is_closed()));
        walk.end();
    }
    topics
}

/// The message that a frame carries, if it does.
fn find_message<'a>(ledger: &Ledger<'a>, frame: &Frame) -> Option<&'a Message> {
    let Meaning::Message(_) = frame.meaning else {
        return None;
    };
    let payload = frame.words().pop()?;
    let mut messages = ledger.upstream.messages.iter();
    let found = messages.find(|message| message.payload == payload);
    Some(found.unwrap_or_else(|| panic!("nobody has published {}", show(&frame.bytes))))
}

impl<'a> Walk<'a, '_> {
    fn report(&mut self, fault: Fault, what: String) {
        let number = self.client.number;
        self.findings.add(fault, format!("client {number}: {what}"));
    }

    fn run(&mut self) {
        let mut invalidations = self.expected.invalidations.iter();
        for (at, frame) in self.client.frames.iter().enumerate() {
            match (frame.meaning, self.messages[at]) {
                (Meaning::Message(kind), Some(message)) => self.take_message(frame, kind, message),
                (Meaning::Message(_), None) => {}
                (Meaning::Reply(position), _) => self.take_reply(at, position),
                (Meaning::Invalidation, _) => {
                    if let Some(sent) = invalidations.next() {
                        self.take_invalidation(sent.moment);
                    }
                }
            }
        }
    }

    /// A client that stays is owed everything. One that a shutdown has closed is owed all that had
    /// been published when that began, unless a request of its own has had it closed at once.
    fn end(&mut self) {
        let client = self.client;
        let is_unharmed = client.farewell.is_none() && !self.ledger.harm_to(client).is_any();
        let is_turned_away = !client.unanswered().is_empty();
        let earliest = match client.shutdown {
            _ if client.is_active() => usize::MAX,
            Some(shutdown) if is_unharmed && !is_turned_away => shutdown.steps,
            _ => 0,
        };
        let latest = usize::MAX;
        self.end_all_spells(Bounds { earliest, latest });
        let may_miss = self.ledger.scenario.keeps && !is_unharmed;
        let missing = self.echoes.iter().find(|it| it.2.step < earliest);
        if let Some(&(_, name, moment)) = missing.filter(|_| !may_miss) {
            let what = format!("{moment:?} of its own transaction, on {}", show(name));
            self.report(Fault::SplitTransaction, what);
        }
    }

    fn take_message(&mut self, frame: &'a Frame, kind: Kind, message: &'a Message) {
        let text = || show(&frame.bytes);
        let name = frame.words()[1];
        if message.push(kind, name).encoded(self.resp3) != frame.bytes {
            self.report(Fault::WrongBytes, text());
        }
        if self.last_message.replace(message.moment) > Some(message.moment) {
            self.report(Fault::ReorderedMessages, text());
        }
        let is_own = Tag::of_word(&message.payload).unwrap().client == self.client.number;
        let (fault, (steps, position)) = match is_own {
            true => (Fault::LateEcho, self.passed),
            false => (Fault::LateMessage, self.surely_passed),
        };
        if message.moment.step < steps {
            let reply = describe(self.client, position);
            self.report(fault, format!("`{}` came after {reply}", text()));
        }
        match self.spells.get_mut(&(kind, name)) {
            _ if self.echoes.remove(&(kind, name, message.moment)) => {}
            Some(spell) if message.is_for(kind, name) => spell.heard.push(message),
            _ => self.report(Fault::StrayMessage, format!("unasked: {}", text())),
        }
    }

    fn take_invalidation(&mut self, moment: Moment) {
        let (steps, position) = self.passed;
        if Some(moment) < self.last_message {
            let what = format!(
                "{moment:?} came after the message of {:?}",
                self.last_message
            );
            self.report(Fault::OvertakenInvalidation, what);
        } else if moment.step < steps && !self.is_queuing(self.last_reply_at) {
            let what = format!("{moment:?} came after {}", describe(self.client, position));
            self.report(Fault::OvertakenInvalidation, what);
        }
    }

    /// Whether the frame `at` came inside a transaction. The conduit of a client that is no
    /// subscriber takes no fence there, so the relay's own QUEUED can overtake an invalidation.
    fn is_queuing(&self, at: usize) -> bool {
        let next = self.open_requests(at).next();
        let follows_multi = |it: &Request| it.is_queued || it.is("exec") || it.is("discard");
        next.is_some_and(follows_multi)
    }

    /// The requests that had been sent, and had no reply yet, when the frame `at` came.
    fn open_requests(&self, at: usize) -> impl Iterator<Item = &Request> {
        let time = self.client.frames[at].received.time;
        let sent = self
            .client
            .requests
            .iter()
            .filter(move |it| it.sent.time < time);
        sent.filter(move |it| it.replies.first().is_none_or(|&reply| reply >= at))
    }

    fn take_reply(&mut self, at: usize, position: usize) {
        let request = &self.client.requests[position];
        let frame = &self.client.frames[at];
        let work = &self.ledger.work[self.client.number][position];
        self.last_reply_at = at;
        let horizon = self.ledger.horizon_of(request);
        let earliest = self.own_steps.max(horizon);
        let steps = work.iter().filter(|it| it.sequence == self.sequence);
        let step = steps.filter_map(Work::answered_step).next();
        self.own_steps = self.own_steps.max(step.map_or(0, |step| step + 1));

        // A reply that came by another link of a Cluster has no order with these messages.
        if work.iter().all(|it| it.sequence == self.sequence) {
            self.passed = self.passed.max((earliest, position));
            let has_two_roads = self.client.uses_data && self.client.is_at_a_relay();
            let sure = match has_two_roads {
                true => self.known_on_two_roads(horizon, step),
                false => earliest,
            };
            self.surely_passed = self.surely_passed.max((sure, position));
            let sent = match self.expected.moment_of_reply(position) {
                Some(served) if request.is("blpop") => step.and(Some(served)),
                _ => step.map(|step| Moment { step, part: 0 }),
            };
            if sent.is_some() && sent < self.last_message {
                self.report(Fault::OvertakenReply, describe(self.client, position));
            }
        }
        if request.is("exec") && frame.value().items().len() > 0 {
            self.follow_transaction(at, position, earliest, step);
        } else if frame.value().error().is_none() && !request.is_queued {
            self.follow_state(at, position, earliest);
        }
    }

    /// The steps that a relay can tell to be ahead of a request, which ran in `step` if it has one.
    fn known_on_two_roads(&mut self, horizon: usize, step: Option<usize>) -> usize {
        // A marker that was under way when the link was lost does not come down the next one.
        let may_be_lost = self.ledger.scenario.keeps && self.ledger.harm_to(self.client).links;
        let marker = step.and_then(|step| self.ledger.marker_for(step).filter(|_| !may_be_lost));
        let Some(marker) = marker.filter(|&marker| marker > horizon) else {
            return horizon;
        };
        let is_close = |it: Moment| (horizon..marker).contains(&it.step);
        let was_needed = self.last_message.is_some_and(is_close);
        self.tally.add("close calls by marker", was_needed.into());
        marker
    }

    /// A transaction changes subscriptions in its own `step`, if it has one, between its publishes.
    /// The messages of those come behind its reply, and so are kept out of the spells.
    fn follow_transaction(
        &mut self,
        at: usize,
        position: usize,
        earliest: usize,
        step: Option<usize>,
    ) {
        let bounds = self.bounds(at, position, earliest);
        let exactly = |step| Bounds {
            earliest: step,
            latest: step,
        };
        let commands = self.client.commands_of(position);
        let topic_of =
            |command: &'a Request, verb| Some((command.form_of(verb)?, &command.words[1][..]));
        let change_of = |it| topic_of(it, "subscribe").or(topic_of(it, "unsubscribe"));
        let changed = Topics::from_iter(commands.iter().filter_map(change_of));
        if changed.is_empty() || self.sequence.is_some() {
            return;
        }
        let mut held = Topics::new();
        for topic @ (kind, name) in changed {
            if let Some(spell) = self.spells.remove(&topic) {
                self.end_spell(kind, name, &spell, step.map_or(bounds, exactly));
                held.insert(topic);
            }
        }
        for command in commands {
            if let Some(topic) = topic_of(command, "subscribe") {
                held.insert(topic);
            } else if let Some(topic) = topic_of(command, "unsubscribe") {
                held.remove(&topic);
            }
            let mut messages = self.ledger.upstream.messages.iter();
            if let Some(message) = messages.find(|it| Some(&it.payload) == command.words.last()) {
                let receivers = held
                    .iter()
                    .filter(|(kind, name)| message.is_for(*kind, name));
                self.echoes
                    .extend(receivers.map(|&(kind, name)| (kind, name, message.moment)));
            }
        }
        let start = step.map_or(bounds, |step| exactly(step + 1));
        for topic in held {
            let heard = Vec::new();
            self.spells.insert(topic, Spell { start, heard });
        }
    }

    fn follow_state(&mut self, at: usize, position: usize, earliest: usize) {
        let request = &self.client.requests[position];
        let frame = &self.client.frames[at];
        let name = || frame.words()[1];
        if let Some(kind) = request.form_of("subscribe") {
            if self.ledger.scenario.sequence_of(kind, name()) == self.sequence {
                let start = self.bounds(at, position, earliest);
                let heard = Vec::new();
                let spell = self.spells.entry((kind, name()));
                spell.or_insert(Spell { start, heard });
            }
        } else if let Some(kind) = request.form_of("unsubscribe") {
            if let Some(spell) = self.spells.remove(&(kind, name())) {
                self.end_spell(kind, name(), &spell, self.bounds(at, position, earliest));
            }
        } else if request.is("reset") || request.is("quit") {
            self.resp3 = false;
            self.end_all_spells(self.bounds(at, position, earliest));
        } else if request.is("hello") {
            self.resp3 = request.words[1] == b"3";
        }
    }

    /// Those of the request whose reply is the frame `at`. It stands between the messages around
    /// that frame, and before its client's later requests.
    fn bounds(&self, at: usize, position: usize, earliest: usize) -> Bounds {
        let after_last_message = self.last_message.map_or(0, |moment| moment.step + 1);
        let earliest = earliest.max(after_last_message);
        let next_message = self.messages[at..].iter().flatten().next();
        let later_work = self.ledger.work[self.client.number][position..].iter();
        let later_work = later_work
            .flatten()
            .filter(|it| it.sequence == self.sequence);
        let latest = later_work
            .filter_map(|it| it.step)
            .chain(next_message.map(|it| it.moment.step))
            .fold(self.client.frames[at].received.steps, usize::min);
        Bounds {
            earliest,
            latest: latest.max(earliest),
        }
    }

    fn end_all_spells(&mut self, end: Bounds) {
        for ((kind, name), spell) in std::mem::take(&mut self.spells) {
            self.end_spell(kind, name, &spell, end);
        }
    }

    /// Names the fault with a message more exactly, if the client has another of its transaction.
    fn split_or(&self, fault: Fault, message: &Message) -> Fault {
        let mut moments = self.messages.iter().flatten().map(|it| it.moment);
        let is_split = moments.any(|it| it.step == message.moment.step && it != message.moment);
        if is_split {
            Fault::SplitTransaction
        } else {
            fault
        }
    }

    fn end_spell(&mut self, kind: Kind, name: &[u8], spell: &Spell, end: Bounds) {
        let about = |message: &Message| {
            let topic = format!("{kind:?} {}", show(name));
            let span = format!("from {:?} to {end:?}", spell.start);
            let payload = show(&message.payload);
            format!("{payload} of {:?} on {topic}, {span}", message.moment)
        };
        let allowed = spell.start.earliest..end.latest;
        let is_stray = |it: &&&Message| !allowed.contains(&it.moment.step);
        if let Some(stray) = spell.heard.iter().find(is_stray) {
            self.report(self.split_or(Fault::StrayMessage, stray), about(stray));
        }
        let mut pairs = spell.heard.windows(2);
        if let Some(pair) = pairs.find(|pair| pair[0].moment >= pair[1].moment) {
            self.report(Fault::ReorderedMessages, about(pair[1]));
        }
        if self.ledger.scenario.keeps && self.ledger.harm_to(self.client).may_cost(kind) {
            return;
        }

        // It began no later than its first message, and ended no sooner than its last.
        let moments = Vec::from_iter(spell.heard.iter().map(|it| it.moment));
        let has_begun = |it: Moment| {
            it.step >= spell.start.latest || moments.first().is_some_and(|&first| it > first)
        };
        let is_inside = |it: Moment| moments.last().is_some_and(|&last| it < last);
        for message in &self.ledger.upstream.messages {
            let moment = message.moment;
            let is_owed = has_begun(moment) && (is_inside(moment) || moment.step < end.earliest);
            if is_owed && message.is_for(kind, name) && moments.binary_search(&moment).is_err() {
                let fault = match is_inside(moment) || end.earliest == usize::MAX {
                    true => Fault::Gap,
                    false => Fault::LostToUnsubscribe,
                };
                return self.report(self.split_or(fault, message), about(message));
            }
        }
    }
}
