//! Keeps what is held upstream in step with what is wanted.
//!
//! One function, [`Relay::review`], looks at a topic and does whatever it needs, so it can be called
//! at any time. A lost link or a new cover may concern a million topics. Those only queue their
//! reviews, which the server then runs a slice at a time.

use std::collections::{BTreeSet, VecDeque};

use super::folding::Coverage;
use super::link::LinkId;
use super::request::{Key, TopicName};
use super::topics::State;
use super::{Event, Relay};
use crate::arena::Index;
use crate::client::Kind;
use crate::config::Loss;

#[derive(Default)]
pub struct Reviews {
    /// A *sweep* reviews all topics of a kind. This is where each goes on, by [`Kind`].
    sweeps: [Option<Key>; 3],
    /// No set is empty. A key may have gone out of use, or to another topic, which does no harm.
    queued: VecDeque<BTreeSet<Key>>,
    /// Topics that found no link.
    unrouted: BTreeSet<Key>,
    /// Whether the next tick is to look for links for those.
    pub retries: bool,
}

impl Reviews {
    pub fn sweep(&mut self, kind: Kind) {
        let index = Index::MIN;
        self.sweeps[kind as usize] = Some(Key { kind, index });
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweeps.iter().any(Option::is_some)
    }

    pub fn add(&mut self, keys: BTreeSet<Key>) {
        if !keys.is_empty() {
            self.queued.push_back(keys);
        }
    }

    fn next_queued(&mut self) -> Option<Key> {
        let keys = self.queued.front_mut()?;
        let key = keys.pop_first();
        if keys.is_empty() {
            self.queued.pop_front();
        }
        key
    }
}

/// What the server asks for.
impl Relay {
    /// Has a topic's messages brought from the upstream.
    pub fn want(&mut self, kind: Kind, name: &[u8]) -> Key {
        let key = self.topics.add(kind, name);
        self.set_wanted(key, true);
        self.ask_again(key);
        key
    }

    pub fn is_live(&self, kind: Kind, name: &[u8]) -> bool {
        let key = self.topics.find(kind, name);
        key.is_some_and(|key| self.topics[key].heard_on.is_some())
    }

    /// Notes that a topic has no local subscriber.
    pub fn vacated(&mut self, kind: Kind, name: &[u8]) {
        if let Some(key) = self.topics.find(kind, name) {
            self.drop_unreserved(key);
        }
    }

    pub(super) fn drop_unreserved(&mut self, key: Key) {
        if self.reservations.on(key).next().is_none() {
            self.set_heard(key, None);
            self.set_wanted(key, false);
            self.review(key);
        }
    }

    pub fn is_reconciling(&self) -> bool {
        self.reviews.is_sweeping() || !self.reviews.queued.is_empty()
    }

    /// Runs one review from the queue, and one of a sweep.
    pub fn reconcile_next(&mut self) {
        if let Some(key) = self.reviews.next_queued()
            && self.topics.first_from(key) == Some(key)
        {
            self.review(key);
        }
        if let Some(sweep) = self.reviews.sweeps.iter_mut().find(|it| it.is_some()) {
            let key = sweep.and_then(|from| self.topics.first_from(from));
            *sweep = key.map(|key| Key {
                index: key.index.saturating_add(1),
                ..key
            });
            key.inspect(|&key| self.review(key));
        }
    }

    pub(super) fn route_subscriptions(&mut self) {
        let unrouted = std::mem::take(&mut self.reviews.unrouted);
        self.reviews.add(unrouted);
    }

    pub(super) fn retry_subscriptions(&mut self) {
        self.topics.rehash();
        if std::mem::take(&mut self.reviews.retries) {
            self.route_subscriptions();
        }
        for link in self.links.values_mut() {
            let postponed = std::mem::take(&mut link.changes.postponed);
            link.changes.to_unsubscribe.extend(postponed);
        }
    }
}

/// One topic.
impl Relay {
    /// Subscribes or unsubscribes upstream, as the topic needs, and deletes one that has no use.
    pub(super) fn review(&mut self, key: Key) {
        self.notice_loss(key);
        let coverage = self.coverage(key);
        let topic = &self.topics[key];
        let needs_own_subscription = match coverage {
            _ if topic.is_cover => true,
            Coverage::Exact => topic.is_wanted,
            Coverage::Awaited => topic.state.held_on().is_some(),
            Coverage::Covered => false,
        };
        match (needs_own_subscription, topic.state) {
            (true, State::Unasked | State::Unrouted) => self.route(key),
            (true, _) => {}
            (false, _) => self.unsubscribe(key),
        }

        let topic = &self.topics[key];
        match (topic.is_wanted, topic.state, coverage) {
            (true, State::Live(id), _) => self.set_heard(key, Some(id)),
            (true, _, Coverage::Covered) => self.set_heard(key, self.topology.main.link),
            (false, ..) if !topic.is_cover => self.topics.delete(key),
            _ => {}
        }
        if coverage == Coverage::Awaited {
            self.folding.awaiting.insert(key);
        } else {
            self.folding.awaiting.remove(&key);
        }
    }

    /// A review after which a topic that was refused gets another try.
    pub(super) fn ask_again(&mut self, key: Key) {
        if let State::Refused(_) = self.topics[key].state {
            self.set_state(key, State::Unasked);
        }
        self.review(key);
    }

    fn coverage(&self, key: Key) -> Coverage {
        if key.kind != Kind::Pattern || !self.topics[key].is_wanted {
            return Coverage::Exact;
        }
        let most = self.config.max_patterns;
        self.folding.coverage(self.topics.name(key), most)
    }

    fn notice_loss(&mut self, key: Key) {
        let topic = &self.topics[key];
        let Some(id) = topic.state.link().or(topic.heard_on) else {
            return;
        };
        if !self.links.contains_key(&id) {
            self.lose(key);
        } else if key.kind == Kind::Shard && self.is_misplaced(self.topics.name(key), id) {
            self.counters.losses += 1;
            self.unsubscribe(key);
            self.lose(key);
        }
    }

    /// Notes that a topic's messages have stopped coming.
    pub(super) fn lose(&mut self, key: Key) {
        if self.config.loss == Loss::Disconnect && self.topics[key].is_wanted {
            self.report_gap(key);
        }
        self.set_heard(key, None);
        self.set_state(key, State::Unasked);
    }

    pub(super) fn report_gap(&mut self, key: Key) {
        self.events.push_back(Event::Gap {
            kind: key.kind,
            name: self.topics.name(key).into(),
        });
    }

    fn route(&mut self, key: Key) {
        let place = self.reconnector_for(key.kind, self.topics.name(key));
        let link = place.and_then(|place| self.up_link(place));
        let link = link.filter(|id| !self.links[id].is_in_doubt);
        self.set_state(key, link.map_or(State::Unrouted, State::Unsent));
    }

    fn unsubscribe(&mut self, key: Key) {
        let held_on = self.topics[key].state.held_on();
        if let Some(link) = held_on.and_then(|id| self.links.get_mut(&id)) {
            link.changes.to_unsubscribe.push_back(TopicName {
                kind: key.kind,
                name: self.topics.name(key).into(),
            });
        }
        self.set_state(key, State::Unasked);
    }

    /// Also moves the topic between the sets that go with the states.
    pub(super) fn set_state(&mut self, key: Key, new: State) {
        if let Some(set) = self.set_for(self.topics[key].state) {
            set.remove(&key);
        }
        if let Some(set) = self.set_for(new) {
            set.insert(key);
        }
        self.topics.set_state(key, new);
    }

    fn set_for(&mut self, state: State) -> Option<&mut BTreeSet<Key>> {
        match state {
            State::Unrouted => Some(&mut self.reviews.unrouted),
            State::Unsent(id) => Some(&mut self.links.get_mut(&id)?.changes.to_subscribe),
            _ => None,
        }
    }

    /// The topic is not heard when this changes.
    fn set_wanted(&mut self, key: Key, is_wanted: bool) {
        if std::mem::replace(&mut self.topics[key].is_wanted, is_wanted) == is_wanted {
            return;
        }
        let unheard = &mut self.topics.counts.unheard;
        *unheard = if is_wanted {
            *unheard + 1
        } else {
            *unheard - 1
        };
        match (key.kind, is_wanted) {
            (Kind::Pattern, true) => self.folding.add(self.topics.name(key)),
            (Kind::Pattern, false) => self.folding.remove(self.topics.name(key)),
            _ => {}
        }
    }

    pub(super) fn set_heard(&mut self, key: Key, link: Option<LinkId>) {
        let was_heard = std::mem::replace(&mut self.topics[key].heard_on, link).is_some();
        if was_heard != link.is_some() {
            let unheard = &mut self.topics.counts.unheard;
            *unheard = if was_heard {
                *unheard + 1
            } else {
                *unheard - 1
            };
            self.reservations
                .set_live(key, !was_heard, &mut self.events);
        }
    }
}
