//! What is held upstream.
//!
//! A topic is *wanted* while a client needs it, and *live* while its messages are sure to come:
//! the upstream has confirmed it, or a pattern that covers it.
//!
//! | File | Job |
//! |---|---|
//! | `topics` | the table of topics, and how far each subscription has come |
//! | `reconcile`, `worklist` | keeping what is held in step with what is wanted |
//! | `requests` | SUBSCRIBE and UNSUBSCRIBE on the links |
//! | `reservations` | which commands wait for a topic |
//! | `folding`, `cover`, `refold` | holding many patterns by a few |

mod cover;
mod folding;
mod reconcile;
mod refold;
mod requests;
mod reservations;
mod topics;
mod worklist;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::event::Event;
use super::link::{LinkId, Links, Role, TopicName};
use super::topology::Routes;
use crate::client::Kind;
use crate::config::{Loss, UpstreamConfig};
use crate::dict::Seed;
pub use reservations::{ReservationId, ReservationStatus};
use topics::Key;
pub use topics::{Topics, may_hear_key_events};

/// Queues that have been longer keep room for this many items.
const IDLE_ROOM: usize = 1024;

/// What a link has yet to subscribe to and unsubscribe from. Only a few such requests are queued
/// at a time, so that a publish never waits behind a million.
#[derive(Default)]
struct Changes {
    to_subscribe: BTreeSet<Key>,
    to_unsubscribe: VecDeque<TopicName>,
    /// These go back to `to_unsubscribe` at the next tick.
    postponed: Vec<TopicName>,
    /// The cost of the requests that have no answer yet.
    queued_bytes: usize,
    /// Its node is being asked which slots it still has, and gets no new subscription meanwhile.
    is_in_doubt: bool,
}

pub struct Subscriptions {
    pub events: VecDeque<Event>,
    pub topics: Topics,
    /// The shard channels that were lost without their links.
    pub losses: u64,

    routes: Routes,
    /// Has an entry for each link of the routes.
    links: BTreeMap<LinkId, Changes>,
    worklist: worklist::Worklist,
    folding: folding::Folding,
    reservations: reservations::Reservations,
    loss: Loss,
    max_patterns: usize,
    queue_limit: usize,
}

impl Subscriptions {
    pub fn new(config: &UpstreamConfig, seed: &Seed) -> Self {
        Self {
            events: VecDeque::new(),
            topics: Topics::new(seed),
            losses: 0,
            routes: Routes::default(),
            links: BTreeMap::new(),
            worklist: Default::default(),
            folding: Default::default(),
            reservations: Default::default(),
            loss: config.loss,
            max_patterns: config.max_patterns,
            queue_limit: config.queue_limit,
        }
    }

    pub fn reconfigure(&mut self, config: &UpstreamConfig) {
        self.loss = config.loss;
        self.max_patterns = config.max_patterns;
        self.queue_limit = config.queue_limit;
    }

    pub fn set_routes(&mut self, routes: Routes) {
        let mut old = std::mem::take(&mut self.links);
        for id in routes.links() {
            let changes = old.remove(&id);
            if changes.is_none() {
                self.worklist.retry_unrouted();
            }
            self.links.insert(id, changes.unwrap_or_default());
        }
        self.worklist.retries = true;
        self.routes = routes;
    }

    /// Has the topics looked through that a link of this role may have held, and no longer does.
    pub fn look_for_losses(&mut self, role: Role) {
        self.worklist.sweep(Kind::Shard);
        if role == Role::Main {
            self.forget_covers();
            self.worklist.sweep(Kind::Channel);
            self.worklist.sweep(Kind::Pattern);
        }
    }

    pub fn is_sweeping(&self) -> bool {
        self.worklist.is_sweeping()
    }

    /// Whether there are subscriptions that no link can take for now.
    pub fn is_cut_off(&self) -> bool {
        self.topics.counts.unrouted > 0
    }

    /// Whether the upstream has yet to confirm that some topic is joined or left.
    pub fn has_changes(&self) -> bool {
        let mut changes = self.links.values();
        changes.any(|it| it.queued_bytes > 0 || !it.to_unsubscribe.is_empty())
    }

    pub fn covers(&self) -> usize {
        self.folding.covers()
    }

    /// Tries again what the upstream could not do, and what could wait.
    pub fn tick(&mut self) {
        self.events.shrink_to(IDLE_ROOM);
        self.topics.rehash();
        if std::mem::take(&mut self.worklist.retries) {
            self.worklist.retry_unrouted();
        }
        for changes in self.links.values_mut() {
            changes
                .to_unsubscribe
                .extend(std::mem::take(&mut changes.postponed));
            if changes.to_unsubscribe.is_empty() {
                changes.to_unsubscribe.shrink_to(IDLE_ROOM);
            }
        }
        self.folding.tick();
        self.plan_covers_if_stale();
    }

    /// Sends what was waiting for a link or for room.
    pub fn advance(&mut self, links: &mut Links) {
        self.advance_folding();
        self.send_changes(links);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relay::link::{Arrival, Expect, Link};
    use crate::relay::topology::Route;

    #[test]
    fn a_topic_is_live_from_its_confirmation_until_its_link_is_lost() {
        let mut subscriptions = Subscriptions::new(&UpstreamConfig::default(), &[0; 16]);
        let mut links = Links::from([(1, Link::for_test())]);
        subscriptions.set_routes(Routes::single(Route::Up(1)));
        subscriptions.want(Kind::Channel, b"a");
        subscriptions.advance(&mut links);
        let link = links.get_mut(&1).unwrap();
        assert_eq!(link.output(), b"*2\r\n$9\r\nSUBSCRIBE\r\n$1\r\na\r\n");
        assert!(!subscriptions.is_live(Kind::Channel, b"a"));

        let arrival = link.receive(b">3\r\n+subscribe\r\n+a\r\n:1\r\n");
        let Ok((Arrival::Reply(Expect::Change(change), _), _)) = arrival else {
            panic!("that is the confirmation");
        };
        subscriptions.take_answer(1, change, None);
        assert!(subscriptions.is_live(Kind::Channel, b"a"));

        subscriptions.set_routes(Routes::single(Route::Down));
        subscriptions.look_for_losses(Role::Main);
        while subscriptions.is_reconciling() {
            subscriptions.reconcile_next();
        }
        assert!(matches!(subscriptions.events[0], Event::Gap { .. }));
        assert!(subscriptions.is_cut_off());
    }
}
