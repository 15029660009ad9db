//! The requests that subscribe and unsubscribe upstream, and their answers.
//!
//! Each name has a request of its own, so that a refusal names its cause.

use log::debug;

use super::topics::{Key, State};
use super::{Changes, Subscriptions};
use crate::client::Kind;
use crate::relay::link::{Change, Expect, Link, LinkId, Links, Load, Question, Role, TopicName};
use crate::relay::link::{frame_cost, is_passing, is_redirection, request_cost};

/// By [`Kind`].
const SUBSCRIBE: [&[u8]; 3] = [b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE"];
const UNSUBSCRIBE: [&[u8]; 3] = [b"UNSUBSCRIBE", b"PUNSUBSCRIBE", b"SUNSUBSCRIBE"];
/// A publish waits behind no more of these requests than this: about two thousand.
const MOST_QUEUED_BYTES: usize = 128 * 1024;

/// Requests.
impl Subscriptions {
    /// Sends as many as each link has room for. They take up at most half of its queue.
    pub(super) fn send_changes(&mut self, links: &mut Links) {
        let room = MOST_QUEUED_BYTES.min(self.queue_limit / 2);
        let is_due = |changes: &Changes| {
            let has_some = !changes.to_subscribe.is_empty() || !changes.to_unsubscribe.is_empty();
            has_some && changes.queued_bytes < room
        };
        while let Some((&id, changes)) = self.links.iter_mut().find(|(_, it)| is_due(it)) {
            let link = links.get_mut(&id).expect("it is up");
            // One of each in turn, so that neither kind waits for all of the other.
            let joining = changes.to_subscribe.first().copied();
            if let Some(topic) = changes.to_unsubscribe.pop_front() {
                self.send_unsubscribe(id, link, topic);
            }
            if let Some(key) = joining {
                self.send_subscribe(id, link, key);
            }
        }
    }

    fn send_subscribe(&mut self, id: LinkId, link: &mut Link, key: Key) {
        let name = self.topics.name(key);
        let load = load_of(name);
        if let Err(limit) = link.peer.limits.check(name.len(), load) {
            return self.refused(id, key, limit.error().as_bytes());
        }
        link.encode(&[SUBSCRIBE[key.kind as usize], name]);
        let topic = TopicName {
            kind: key.kind,
            name: name.into(),
        };
        let serial = self.topics.new_serial();
        link.expect(Expect::Change(Change::Subscribe { topic, serial }));
        link.end_group(load.echo_bytes);
        self.changes(id).queued_bytes += load.request_bytes;
        self.set_state(key, State::Sent(id, serial));
    }

    fn send_unsubscribe(&mut self, id: LinkId, link: &mut Link, topic: TopicName) {
        let changes = self.links.get_mut(&id).expect("it is up");
        // It may have been asked for again since.
        let key = self.topics.find(topic.kind, &topic.name);
        match key.map(|key| self.topics[key].state) {
            Some(State::Confirmed(on)) if on == id => return,
            Some(State::Sent(on, _)) if on == id => return changes.postponed.push(topic),
            _ => {}
        }
        let load = load_of(&topic.name);
        link.encode(&[UNSUBSCRIBE[topic.kind as usize], &topic.name]);
        if link.role == Role::Shard {
            // A node that loses the slot sends the very same confirmation unasked, and then
            // answers with MOVED. Only a barrier shows where the answer has ended.
            link.add(&[b"HELLO"], Expect::Change(Change::Barrier(topic)));
        } else {
            link.expect(Expect::Change(Change::Unsubscribe(topic)));
        }
        link.end_group(load.echo_bytes);
        changes.queued_bytes += load.request_bytes;
    }
}

/// The confirmation repeats the name.
fn load_of(name: &[u8]) -> Load {
    Load {
        request_bytes: request_cost(name.len()),
        echo_bytes: frame_cost(name.len()),
    }
}

/// Answers.
impl Subscriptions {
    pub fn take_answer(&mut self, id: LinkId, change: Change, error: Option<&[u8]>) {
        match change {
            Change::Subscribe { topic, serial } => self.subscribed(id, &topic, serial, error),
            Change::Unsubscribe(topic) | Change::Barrier(topic) => {
                self.unsubscribed(id, topic, error)
            }
        }
    }

    fn subscribed(&mut self, id: LinkId, topic: &TopicName, serial: u64, error: Option<&[u8]>) {
        self.change_answered(id, topic);
        let key = match error {
            None => Some(self.note_counted(id, topic)),
            Some(_) => self.topics.find(topic.kind, &topic.name),
        };
        let key = key.filter(|&key| self.topics[key].state == State::Sent(id, serial));
        let Some(key) = key else { return };
        match error {
            None => {
                self.set_state(key, State::Confirmed(id));
                self.reconcile(key);
            }
            Some(error) if is_redirection(error) || is_passing(error) => self.retry_later(key),
            // Those who are asking get the error, as at Redis. But memory will be freed, so a cover,
            // a history rule or an earlier subscriber must not be given up for it.
            Some(error) if error.starts_with(b"OOM ") => {
                self.reservations.refuse(key, error, &mut self.events);
                self.retry_later(key);
            }
            Some(error) => self.refused(id, key, error),
        }
    }

    /// A topic that is no longer wanted gets its entry back, until its UNSUBSCRIBE is answered.
    fn note_counted(&mut self, id: LinkId, topic: &TopicName) -> Key {
        let key = self.topics.add(topic.kind, &topic.name);
        self.topics.set_counted(key, Some(id));
        key
    }

    fn note_uncounted(&mut self, id: LinkId, kind: Kind, name: &[u8]) {
        let key = self.topics.find(kind, name);
        if let Some(key) = key.filter(|&key| self.topics[key].counted_on == Some(id)) {
            self.topics.set_counted(key, None);
            if !self.topics[key].is_wanted {
                self.reconcile(key);
            }
        }
    }

    fn retry_later(&mut self, key: Key) {
        self.set_state(key, State::Unrouted);
        self.worklist.retries = true;
    }

    fn refused(&mut self, id: LinkId, key: Key, error: &[u8]) {
        self.set_state(key, State::Refused(id));
        self.set_live(key, None);
        self.reservations.refuse(key, error, &mut self.events);
        // Subscribers that were kept through a loss would now hear nothing, for good.
        self.report_gap(key);
        if self.topics[key].is_cover {
            self.cover_refused(key);
        }
    }

    fn unsubscribed(&mut self, id: LinkId, topic: TopicName, error: Option<&[u8]>) {
        self.change_answered(id, &topic);
        match error {
            None => self.note_uncounted(id, topic.kind, &topic.name),
            Some(error) => self.unsubscribe_failed(id, topic, error),
        }
    }

    pub fn unsubscribe_failed(&mut self, id: LinkId, topic: TopicName, error: &[u8]) {
        debug!("The upstream did not unsubscribe: {}", error.escape_ascii());
        if is_passing(error) {
            self.changes(id).postponed.push(topic);
        }
    }

    fn change_answered(&mut self, id: LinkId, topic: &TopicName) {
        self.changes(id).queued_bytes -= load_of(&topic.name).request_bytes;
    }

    /// Takes an `sunsubscribe` that may not have been asked for: then the channel's slot has moved.
    pub fn shard_channel_ended(&mut self, id: LinkId, link: &mut Link, name: &[u8]) {
        self.note_uncounted(id, Kind::Shard, name);
        let key = self.topics.find(Kind::Shard, name);
        if let Some(key) = key.filter(|&key| self.topics[key].state == State::Confirmed(id)) {
            self.losses += 1;
            self.lose(key);
            self.retry_later(key);
            // MOVED cannot be relied on to tell who has the slot: after a failover the old master
            // is a replica, and a replica takes its shard's channels too.
            if !std::mem::replace(&mut self.changes(id).is_in_doubt, true) {
                link.ask(&[b"CLUSTER", b"SLOTS"], Question::Slots);
            }
        }
    }

    /// Takes note that a link has told which slots its node has.
    pub fn end_doubt(&mut self, id: LinkId) {
        if let Some(changes) = self.links.get_mut(&id) {
            self.worklist.retries |= std::mem::take(&mut changes.is_in_doubt);
        }
    }

    fn changes(&mut self, id: LinkId) -> &mut Changes {
        self.links.get_mut(&id).expect("it is up")
    }
}
