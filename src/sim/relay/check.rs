//! Holds all that a client was told against the messages that the upstream published.

use std::collections::BTreeMap;

use super::client::{Answer, Client, Spell, Topic};
use super::scenario::Scenario;
use crate::sim::model::Tally;
use crate::stringmatch::string_match;

/// Which subscriptions a relay had a reason to lose.
#[derive(Clone, Copy, Default)]
pub struct Excuses {
    pub plain: bool,
    pub shard: bool,
}

impl Excuses {
    fn cover(self, (prefix, _): &Topic) -> bool {
        if prefix == "s" {
            self.shard
        } else {
            self.plain
        }
    }
}

pub struct Truth<'a> {
    scenario: Scenario,
    /// Every payload, in the upstream's order.
    payloads: Vec<&'a str>,
    places: BTreeMap<&'a str, usize>,
}

impl<'a> Truth<'a> {
    pub fn new(scenario: Scenario, payloads: Vec<&'a str>) -> Self {
        let places = BTreeMap::from_iter(payloads.iter().copied().zip(0..));
        assert_eq!(
            places.len(),
            payloads.len(),
            "a message was published twice"
        );
        Self {
            scenario,
            payloads,
            places,
        }
    }

    pub fn check(&self, client: &Client, excuses: Excuses, tally: &mut Tally) {
        self.check_ending(client, excuses, tally);
        let mut last = BTreeMap::new();
        for payload in &client.heard {
            let place = self.places[payload.as_str()];
            let before = last.insert(self.scenario.sequence_of(payload), place);
            assert!(before <= Some(place), "not the one order");
        }
        for spell in &client.spells {
            let may_have_gaps = self.scenario.keeps && excuses.cover(&spell.topic);
            self.check_spell(spell, may_have_gaps, client.is_closed());
            tally.add("deliveries", spell.heard.len() as u64);
        }
        let mut last = BTreeMap::new();
        for answer in &client.answers {
            self.check_answer(answer, excuses, &mut last, tally);
        }
    }

    fn check_ending(&self, client: &Client, excuses: Excuses, tally: &mut Tally) {
        let may_have_missed = client.spells.iter().any(|it| excuses.cover(&it.topic));
        let may_be_cut = (may_have_missed && !self.scenario.keeps) || client.has_given_up();
        if client.was_cut() {
            assert!(may_be_cut, "it was cut before {:?}", client.due.front());
            tally.add("cuts", 1);
        } else {
            assert!(
                client.due.is_empty(),
                "it still waits for {:?}",
                client.due[0]
            );
        }
    }

    fn check_spell(&self, spell: &Spell, may_have_gaps: bool, is_closed: bool) {
        let topic = &spell.topic;
        let heard = Vec::from_iter(spell.heard.iter().map(|it| self.places[it.as_str()]));
        let first = heard.first().map_or(spell.since, |&it| it.min(spell.since));
        let later = first..self.payloads.len();
        let owed = Vec::from_iter(later.filter(|&at| matches(topic, self.payloads[at])));
        if may_have_gaps {
            assert!(heard.is_sorted_by(|a, b| a < b) && heard.iter().all(|it| owed.contains(it)));
        } else if spell.is_over || is_closed {
            assert!(
                owed.starts_with(&heard),
                "{topic:?} has a gap: {heard:?} of {owed:?}"
            );
        } else {
            assert_eq!(heard, owed, "{topic:?}");
        }
    }

    /// `last` has the place of the client's last accepted publish in each sequence.
    fn check_answer<'p>(
        &self,
        answer: &'p Answer,
        excuses: Excuses,
        last: &mut BTreeMap<&'p str, usize>,
        tally: &mut Tally,
    ) {
        let mut groups = BTreeMap::<&str, Vec<usize>>::new();
        for (at, payload) in answer.payloads.iter().enumerate() {
            groups
                .entry(self.scenario.sequence_of(payload))
                .or_default()
                .push(at);
        }
        let is_shut = answer.payloads.iter().any(|it| it.contains("shut"));
        for (sequence, group) in groups {
            let place = |&at: &usize| self.places.get(answer.payloads[at].as_str()).copied();
            let found = Vec::from_iter(group.iter().filter_map(place));
            let is_whole = found.len() == group.len();
            let reply = &answer.replies[group[0]];
            let outcome = outcome_of(reply);
            let holds = match outcome {
                "accepted" => is_whole && reply.starts_with(':'),
                "refused" => found.is_empty() && is_shut,
                "too long" => found.is_empty() && self.scenario.has_output_limit,
                "lost" => excuses.shard && (found.is_empty() || is_whole),
                _ => found.is_empty(),
            };
            assert!(
                holds,
                "{reply} for {} publishes, found at {found:?}",
                group.len()
            );
            let is_own = |at: usize| answer.payloads.iter().any(|it| it == self.payloads[at]);
            let is_together = found.is_sorted_by(|&a, &b| a < b && (a..b).all(is_own));
            assert!(is_together, "a transaction was split");
            if outcome == "accepted" {
                let before = last.insert(sequence, found[0]);
                assert!(before < Some(found[0]), "its publishes changed places");
            }
            tally.add(outcome, 1);
            tally.add("transactions", (found.len() > 1).into());
        }
    }
}

fn outcome_of(reply: &str) -> &'static str {
    match reply {
        _ if reply.contains("NOPERM") => "refused",
        _ if reply.contains("client-output-buffer-limit") => "too long",
        _ if reply.contains("link is down") => "down",
        _ if reply.contains("link was lost") => "lost",
        _ => "accepted",
    }
}

fn matches((prefix, name): &Topic, payload: &str) -> bool {
    let [verb, channel, ..] = Vec::from_iter(payload.split('/'))[..] else {
        unreachable!()
    };
    match prefix.as_str() {
        "p" => verb.is_empty() && string_match(name.as_bytes(), channel.as_bytes()),
        _ => verb == prefix && channel == name,
    }
}
