//! Publishes going up, and messages coming down.
//!
//! | File | Job |
//! |---|---|
//! | `up`, `answers` | publishes and transactions, and what the upstream says to them |
//! | `keep` | publishes that the upstream keeps |
//! | `down` | dropping the further copies of a message |
//! | `early` | dropping the messages that a transaction has delivered itself |
//! | `batch` | the same, for many values at once |

mod answers;
mod batch;
mod down;
mod early;
mod keep;
mod up;

use std::collections::{BTreeSet, VecDeque};

use super::event::Event;
use super::link::{Forward, Link, LinkId, Links, Role};
use super::subscriptions::Topics;
use super::topology::Routes;
use crate::client::ClientId;
use crate::config::UpstreamConfig;
use crate::hash_slot::Slot;
use crate::time::{MILLISECOND, Nanos};
pub use answers::{LINK_LOST, UNSETTLED};
pub use batch::{Download, Model, Upload};
pub use down::MARKERS;
pub use keep::{ANNOUNCEMENTS, Keep, Keys, compact, store_error};
pub use up::{LINK_DOWN, Publish, Readiness};

/// Queues and buffers that have been larger keep room for this many items.
const IDLE_ROOM: usize = 1024;
/// A replaced master passes what it still accepts on to the new one. This is the head start that
/// those messages get over later ones, which go there directly.
const AFTER_FAILOVER: Nanos = 200 * MILLISECOND;

#[derive(Default)]
pub struct Messages {
    pub events: VecDeque<Event>,
    pub forwarded: u64,
    pub received: u64,

    routes: Routes,
    queue_limit: usize,
    /// The time of the last tick.
    now: Nanos,
    /// The publishes that are to be sent again.
    redirected: VecDeque<Forward>,
    /// The clients and slots that have had some since there last were none.
    redirected_slots: BTreeSet<(ClientId, Option<Slot>)>,
    /// No SPUBLISH goes to a Cluster before this.
    quiet_until: Nanos,
    /// The clients that wait for a link or for room.
    publishers: Vec<ClientId>,
    /// The routes or the settings have changed, or a wait is over, so those may be able to go on.
    has_news: bool,
    /// The main link, if the last thing on it was a message.
    pub streaming: Option<LinkId>,
    deduplicator: down::Deduplicator,
    pub early: early::Early,
}

impl Messages {
    pub fn configure(&mut self, config: &UpstreamConfig) {
        self.queue_limit = config.queue_limit;
        self.has_news = true;
    }

    pub fn set_routes(&mut self, routes: Routes) {
        self.routes = routes;
        self.has_news = true;
    }

    /// Holds shard publishes back until those that may be redirected `from` these links are.
    pub fn slots_moved(&mut self, links: &mut Links, from: &[LinkId], is_failover: bool) {
        if is_failover {
            self.quiet_until = self.now + AFTER_FAILOVER;
        }
        for id in from {
            if let Some(link) = links.get_mut(id) {
                link.redirecting = link.publishes > 0;
            }
        }
    }

    /// Takes note of a reply on a link, whatever it answers.
    pub fn note_reply(&mut self, id: LinkId, link: &mut Link) {
        if link.role == Role::Main {
            self.deduplicator.close();
            self.streaming = None;
        }
        self.early.note_reply(id);
        self.note_room(link);
    }

    fn note_room(&self, link: &mut Link) {
        link.has_made_room |= link.queued_bytes() <= self.queue_limit / 2;
    }

    /// How many publishes wait to be sent again.
    pub fn redirected(&self) -> usize {
        self.redirected.len()
    }

    pub fn tick(&mut self, now: Nanos) {
        self.has_news |= self.now < self.quiet_until;
        self.now = now;
        self.events.shrink_to(IDLE_ROOM);
    }

    /// Sends what was waiting for a link, and wakes the publishers that may go on.
    pub fn advance(&mut self, links: &mut Links, topics: &mut Topics) {
        self.early.tidy(links);
        self.resend_redirected(links, topics);
        self.wake_publishers(links);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Kind;
    use crate::relay::event::Ticket;
    use crate::relay::topology::Route;

    #[test]
    fn a_full_queue_pauses_publishers_and_a_lost_link_fails_what_it_holds() {
        let mut messages = Messages {
            queue_limit: 20,
            ..Messages::default()
        };
        let mut links = Links::from([(1, Link::for_test())]);
        messages.set_routes(Routes::single(Route::Up(1)));
        let kind = Kind::Channel;
        assert_eq!(messages.readiness(&links, kind, b"a"), Readiness::Ready);

        let client = ClientId {
            slot: 0,
            generation: 0,
        };
        let ticket = Ticket {
            client,
            number: 7,
            is_ordered: false,
            needs_multi: false,
        };
        let publish = Publish {
            ticket,
            kind,
            channel: b"a",
            payload: b"x",
            rule: None,
        };
        messages.publish(&mut links, &mut Topics::new(&[0; 16]), publish);
        assert_eq!(messages.readiness(&links, kind, b"a"), Readiness::Later);

        messages.fail_requests(links.get_mut(&1).unwrap());
        let event = messages.events.pop_front();
        assert!(matches!(event, Some(Event::Failed { ticket: failed, .. }) if failed == ticket));
    }
}
