//! The steps of one survey: ask the other relays, and then the upstream.

use super::exchange::{QUESTIONS, Question};
use super::survey::{Subject, Survey};
use super::{Counter, Local};
use crate::client::{ClientId, Kind};
use crate::config::Loss;
use crate::relay::link::{Counting, Expect, Link, Role};
use crate::relay::topology::Topology;
use crate::time::{MILLISECOND, Nanos};

/// Surveys wait while a link is missing. Under `upstream-loss keep` they do without it after this long.
const PATIENCE_WITH_LINKS: Nanos = 1500 * MILLISECOND;
/// A Cluster's node that owns no slots is left out once it has been silent for this long.
const PATIENCE_WITH_OPTIONAL: Nanos = 500 * MILLISECOND;

impl Counter {
    /// Asks and answers as far as can be done now. Returns the clients that have their findings.
    pub fn advance(&mut self, topology: &mut Topology, local: &Local) -> Vec<ClientId> {
        let mut served = Vec::new();
        loop {
            self.answer_questions(topology, local);
            served.extend(self.continue_survey(topology));
            if !self.begin_survey(topology) {
                return served;
            }
        }
    }

    /// Begins a survey if one is ready, and returns whether it did.
    fn begin_survey(&mut self, topology: &mut Topology) -> bool {
        self.note_missing_links(topology);
        let does_without = |since| self.must_make_do() && self.now - since >= PATIENCE_WITH_LINKS;
        let may_ask = self.lacks_link_since.is_none_or(does_without);
        let question = may_ask.then(|| self.census.next_question(self.now));
        let Some(question) = question.flatten() else {
            return false;
        };
        self.has_surveyed_lately = true;
        self.send_question(topology, question);
        true
    }

    /// Takes the survey as far as it can go. Returns the clients that have their findings.
    fn continue_survey(&mut self, topology: &mut Topology) -> Vec<ClientId> {
        let now = self.now;
        if let Some(survey) = self.census.turn_to_upstream(now) {
            let links = topology.side_links(Role::Query);
            self.owing
                .extend(links.filter(|id| !is_left_out(topology, &topology.links[id], now)));
            for id in &self.owing {
                send_query(topology.links.get_mut(id).expect("it was listed"), survey);
            }
        }
        let is_awaited = |link: &Link| link.owes_survey() && !is_left_out(topology, link, now);
        self.owing
            .retain(|id| topology.links.get(id).is_some_and(is_awaited));
        match self.owing.is_empty() {
            true => self.census.end_survey(self.now),
            false => Vec::new(),
        }
    }

    /// Under `keep` no client is closed, so a survey has to end by itself.
    pub(super) fn must_make_do(&self) -> bool {
        self.loss == Loss::Keep && !self.is_paused
    }

    pub(super) fn note_missing_links(&mut self, topology: &Topology) {
        self.is_paused = topology.was_paused_lately();
        // A Cluster may have left the slot of the questions to no node.
        let may_join = !self.standing.was_refused() && topology.home_of(QUESTIONS).is_some();
        let is_joining = may_join && !self.standing.has_joined;
        let lacks_one = !topology.is_up() || is_joining || topology.lacks_side_link(Role::Query);
        let since = self.lacks_link_since.unwrap_or(self.now);
        self.lacks_link_since = lacks_one.then_some(since);
    }

    /// It goes by a link that has no subscription, since Valkey 9 tears a long message that returns
    /// to its own publisher.
    fn send_question(&mut self, topology: &mut Topology, question: Question) {
        let home = topology
            .home_of(QUESTIONS)
            .filter(|_| self.standing.has_joined);
        match home.and_then(|home| topology.side_link_to(Role::Query, &home)) {
            Some(link) => {
                let expect = Expect::Counting(Counting::Question(question.nonce));
                link.send(&[b"SPUBLISH", QUESTIONS, &question.encode()], expect);
            }
            None => self.census.reached(question.nonce, 0, self.now),
        }
        self.inbox.add_own(question, self.now);
    }
}

fn is_left_out(topology: &Topology, link: &Link, now: Nanos) -> bool {
    let is_long = |since| now - since >= PATIENCE_WITH_OPTIONAL;
    link.silent_since.is_some_and(is_long) && topology.is_optional(&link.endpoint)
}

fn send_query(link: &mut Link, survey: &Survey) {
    let is_shard = survey.kind == Kind::Shard;
    match &survey.subject {
        Subject::Subscribers(names) => {
            let verb: &[u8] = if is_shard { b"SHARDNUMSUB" } else { b"NUMSUB" };
            let words = Vec::from_iter([b"PUBSUB", verb].into_iter().chain(names.iter()));
            link.send(
                &words,
                Expect::Counting(Counting::Subscribers(survey.nonce)),
            );
        }
        Subject::Channels(glob) => {
            let verb: &[u8] = if is_shard {
                b"SHARDCHANNELS"
            } else {
                b"CHANNELS"
            };
            let words = Vec::from_iter([b"PUBSUB", verb].into_iter().chain(glob.as_deref()));
            link.send(&words, Expect::Counting(Counting::Channels(survey.nonce)));
        }
    }
}
