//! Keeps what is held upstream in step with what is wanted.
//!
//! One function, [`Subscriptions::reconcile`], looks at a topic and does whatever it needs, so it
//! can be called at any time.

use std::collections::BTreeSet;

use super::Subscriptions;
use super::folding::Coverage;
use super::topics::{Key, State};
use crate::client::Kind;
use crate::config::Loss;
use crate::relay::event::Event;
use crate::relay::link::{LinkId, TopicName};

/// What the server asks for.
impl Subscriptions {
    /// Has a topic's messages brought from the upstream.
    pub fn want(&mut self, kind: Kind, name: &[u8]) -> Key {
        let key = self.topics.add(kind, name);
        self.set_wanted(key, true);
        self.ask_again(key);
        key
    }

    pub fn is_live(&self, kind: Kind, name: &[u8]) -> bool {
        let key = self.topics.find(kind, name);
        key.is_some_and(|key| self.topics[key].live_on.is_some())
    }

    /// Notes that a topic has no local subscriber.
    pub fn vacated(&mut self, kind: Kind, name: &[u8]) {
        self.topics.pattern_changes += u64::from(kind == Kind::Pattern);
        if let Some(key) = self.topics.find(kind, name) {
            self.drop_unreserved(key);
        }
    }

    pub(super) fn drop_unreserved(&mut self, key: Key) {
        if self.reservations.on(key).next().is_none() {
            self.set_live(key, None);
            self.set_wanted(key, false);
            self.reconcile(key);
        }
    }

    pub fn is_reconciling(&self) -> bool {
        !self.worklist.is_empty()
    }

    /// Reconciles one topic from the queue, and one of a sweep.
    pub fn reconcile_next(&mut self) {
        if let Some(key) = self.worklist.next_queued()
            && self.topics.first_from(key) == Some(key)
        {
            self.reconcile(key);
        }
        if let Some(key) = self.worklist.next_in_sweep(&self.topics) {
            self.reconcile(key);
        }
    }
}

/// One topic.
impl Subscriptions {
    /// Subscribes or unsubscribes upstream, as the topic needs, and deletes one that has no use.
    pub(super) fn reconcile(&mut self, key: Key) {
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
            (true, State::Confirmed(id), _) => self.set_live(key, Some(id)),
            (true, _, Coverage::Covered) => self.set_live(key, self.routes.main.link()),
            (false, ..) if !topic.is_cover && topic.counted_on.is_none() => self.topics.delete(key),
            _ => {}
        }
        if coverage == Coverage::Awaited {
            self.folding.awaiting.insert(key);
        } else {
            self.folding.awaiting.remove(&key);
        }
    }

    /// Reconciles a topic, and gives it another try if it was refused.
    pub(super) fn ask_again(&mut self, key: Key) {
        if let State::Refused(_) = self.topics[key].state {
            self.set_state(key, State::Unasked);
        }
        self.reconcile(key);
    }

    fn coverage(&self, key: Key) -> Coverage {
        if key.kind != Kind::Pattern || !self.topics[key].is_wanted {
            return Coverage::Exact;
        }
        let most = self.max_patterns;
        self.folding.coverage(self.topics.name(key), most)
    }

    fn notice_loss(&mut self, key: Key) {
        let counted_on = self.topics[key].counted_on;
        if counted_on.is_some_and(|id| !self.links.contains_key(&id)) {
            self.topics.set_counted(key, None);
        }
        let topic = &self.topics[key];
        let Some(id) = topic.state.link().or(topic.live_on) else {
            return;
        };
        if !self.links.contains_key(&id) {
            self.lose(key);
        } else if key.kind == Kind::Shard && self.routes.is_misplaced(self.topics.name(key), id) {
            self.losses += 1;
            self.unsubscribe(key);
            self.lose(key);
        }
    }

    /// Notes that a topic's messages have stopped coming.
    pub(super) fn lose(&mut self, key: Key) {
        if self.loss == Loss::Disconnect && self.topics[key].is_wanted {
            self.report_gap(key);
        }
        self.set_live(key, None);
        self.set_state(key, State::Unasked);
    }

    pub(super) fn report_gap(&mut self, key: Key) {
        self.events.push_back(Event::Gap {
            kind: key.kind,
            name: self.topics.name(key).into(),
        });
    }

    fn route(&mut self, key: Key) {
        let link = self.routes.find(key.kind, self.topics.name(key)).link();
        let link = link.filter(|id| !self.links[id].is_in_doubt);
        self.set_state(key, link.map_or(State::Unrouted, State::Unsent));
    }

    fn unsubscribe(&mut self, key: Key) {
        let held_on = self.topics[key].state.held_on();
        if let Some(link) = held_on.and_then(|id| self.links.get_mut(&id)) {
            link.to_unsubscribe.push_back(TopicName {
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
            State::Unrouted => Some(&mut self.worklist.unrouted),
            State::Unsent(id) => Some(&mut self.links.get_mut(&id)?.to_subscribe),
            _ => None,
        }
    }

    /// The topic is not live when this changes.
    fn set_wanted(&mut self, key: Key, is_wanted: bool) {
        if std::mem::replace(&mut self.topics[key].is_wanted, is_wanted) == is_wanted {
            return;
        }
        let pending = &mut self.topics.counts.pending;
        *pending = if is_wanted {
            *pending + 1
        } else {
            *pending - 1
        };
        match (key.kind, is_wanted) {
            (Kind::Pattern, true) => self.folding.add(self.topics.name(key)),
            (Kind::Pattern, false) => self.folding.remove(self.topics.name(key)),
            _ => {}
        }
    }

    pub(super) fn set_live(&mut self, key: Key, link: Option<LinkId>) {
        let was_live = std::mem::replace(&mut self.topics[key].live_on, link).is_some();
        if was_live != link.is_some() {
            let pending = &mut self.topics.counts.pending;
            *pending = if was_live { *pending + 1 } else { *pending - 1 };
            self.reservations.set_live(key, !was_live, &mut self.events);
        }
    }
}
