//! The requests that subscribe and unsubscribe upstream, and their answers.
//!
//! Each name has a request of its own, so that a refusal names its cause.

use log::debug;

use super::Relay;
use super::discovery::{is_passing, is_redirection};
use super::limits::{frame_cost, request_cost};
use super::link::{Link, LinkId, Role};
use super::request::{Expect, Key, TopicName};
use super::topics::State;
use super::window::Load;
use crate::client::Kind;

/// By [`Kind`].
const SUBSCRIBE: [&[u8]; 3] = [b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE"];
const UNSUBSCRIBE: [&[u8]; 3] = [b"UNSUBSCRIBE", b"PUNSUBSCRIBE", b"SUNSUBSCRIBE"];
/// A publish waits behind no more of these requests than this: about two thousand.
const MOST_QUEUED_BYTES: usize = 128 * 1024;

/// Requests.
impl Relay {
    /// Sends as many as each link has room for. They take up at most half of its queue.
    pub(super) fn send_subscriptions(&mut self) {
        let room = MOST_QUEUED_BYTES.min(self.config.queue_limit / 2);
        let is_due = |link: &Link| {
            let changes = &link.changes;
            let has_some = !changes.to_subscribe.is_empty() || !changes.to_unsubscribe.is_empty();
            has_some && changes.queued_bytes < room
        };
        while !self.topology.is_stopping
            && let Some((&id, link)) = self.links.iter_mut().find(|(_, link)| is_due(link))
        {
            // One of each in turn, so that neither kind waits for all of the other.
            let joining = link.changes.to_subscribe.first().copied();
            if let Some(topic) = link.changes.to_unsubscribe.pop_front() {
                self.send_unsubscribe(id, topic);
            }
            if let Some(key) = joining {
                self.send_subscribe(id, key);
            }
        }
    }

    fn send_subscribe(&mut self, id: LinkId, key: Key) {
        let link = self.links.get_mut(&id).expect("it is up");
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
        link.expect(Expect::Subscribe { topic, serial });
        link.end_group(load.echo_bytes);
        link.changes.queued_bytes += load.request_bytes;
        self.set_state(key, State::Sent(id, serial));
    }

    fn send_unsubscribe(&mut self, id: LinkId, topic: TopicName) {
        let link = self.links.get_mut(&id).expect("it is up");
        // It may have been asked for again since.
        let key = self.topics.find(topic.kind, &topic.name);
        match key.map(|key| self.topics[key].state) {
            Some(State::Live(on)) if on == id => return,
            Some(State::Sent(on, _)) if on == id => return link.changes.postponed.push(topic),
            _ => {}
        }
        let load = load_of(&topic.name);
        link.encode(&[UNSUBSCRIBE[topic.kind as usize], &topic.name]);
        if link.role == Role::Shard {
            // A node that loses the slot sends the very same confirmation unasked, and then
            // answers with MOVED. Only a barrier shows where the answer has ended.
            link.add(&[b"HELLO"], Expect::Barrier(topic));
        } else {
            link.expect(Expect::Unsubscribe(topic));
        }
        link.end_group(load.echo_bytes);
        link.changes.queued_bytes += load.request_bytes;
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
impl Relay {
    pub(super) fn subscribed(
        &mut self,
        id: LinkId,
        topic: &TopicName,
        serial: u64,
        error: Option<&[u8]>,
    ) {
        self.change_answered(id, topic);
        let key = self.topics.find(topic.kind, &topic.name);
        let key = key.filter(|&key| self.topics[key].state == State::Sent(id, serial));
        let Some(key) = key else { return };
        match error {
            None => {
                self.set_state(key, State::Live(id));
                self.review(key);
            }
            Some(error) if is_redirection(error) || is_passing(error) => self.retry_later(key),
            Some(error) => self.refused(id, key, error),
        }
    }

    fn retry_later(&mut self, key: Key) {
        self.set_state(key, State::Unrouted);
        self.reviews.retries = true;
    }

    fn refused(&mut self, id: LinkId, key: Key, error: &[u8]) {
        self.set_state(key, State::Refused(id));
        self.set_heard(key, None);
        self.reservations.refuse(key, error, &mut self.events);
        // Subscribers that were kept through a loss would now hear nothing, for good.
        self.report_gap(key);
        if self.topics[key].is_cover {
            self.cover_refused(key);
        }
    }

    pub(super) fn unsubscribed(&mut self, id: LinkId, topic: TopicName, error: Option<&[u8]>) {
        self.change_answered(id, &topic);
        if let Some(error) = error {
            self.unsubscribe_failed(id, topic, error);
        }
    }

    pub(super) fn unsubscribe_failed(&mut self, id: LinkId, topic: TopicName, error: &[u8]) {
        debug!("The upstream did not unsubscribe: {}", error.escape_ascii());
        if is_passing(error) {
            let link = self.links.get_mut(&id).expect("it replied");
            link.changes.postponed.push(topic);
        }
    }

    fn change_answered(&mut self, id: LinkId, topic: &TopicName) {
        let link = self.links.get_mut(&id).expect("it replied");
        link.changes.queued_bytes -= load_of(&topic.name).request_bytes;
    }

    /// Takes an `sunsubscribe` that may not have been asked for: then the channel's slot has moved.
    pub(super) fn shard_channel_ended(&mut self, id: LinkId, name: &[u8]) {
        let key = self.topics.find(Kind::Shard, name);
        if let Some(key) = key.filter(|&key| self.topics[key].state == State::Live(id)) {
            self.counters.losses += 1;
            self.lose(key);
            self.retry_later(key);
            self.doubt(id);
        }
    }
}
