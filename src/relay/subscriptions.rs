//! One upstream subscription for each topic that has a local subscriber or a claim.
//!
//! Each is asked for in a request of its own, so that a refusal names its cause.

use std::collections::BTreeSet;

use super::discovery::is_redirection;
use super::link::{LinkId, Role};
use super::request::{Expect, Key};
use super::{Event, Relay};
use crate::client::Kind;
use crate::config::Loss;
use crate::dict::{Dict, Seed};
use crate::name::Name;

/// By [`Kind`].
const SUBSCRIBE: [&[u8]; 3] = [b"SUBSCRIBE", b"PSUBSCRIBE", b"SSUBSCRIBE"];
const UNSUBSCRIBE: [&[u8]; 3] = [b"UNSUBSCRIBE", b"PUNSUBSCRIBE", b"SUNSUBSCRIBE"];
/// Errors about the upstream's present state, and not about the subscription.
const PASSING_ERRORS: [&str; 4] = ["CLUSTERDOWN ", "LOADING ", "BUSY ", "MASTERDOWN "];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It has no link, and is in `unrouted`.
    Unrouted,
    /// It is in the link's `unsent`.
    Unsent(LinkId),
    /// The serial number tells its reply from that to an earlier request for the same name.
    Sent(LinkId, u64),
    Live(LinkId),
    Refused,
}

impl State {
    fn link(self) -> Option<LinkId> {
        match self {
            Self::Unsent(link) | Self::Sent(link, _) | Self::Live(link) => Some(link),
            Self::Unrouted | Self::Refused => None,
        }
    }
}

pub struct Subscription {
    state: State,
    /// For a pattern, the number of the last message that came by it.
    pub last_message: u64,
}

pub struct Subscriptions {
    /// By [`Kind`].
    topics: [Dict<Name, Subscription>; 3],
    unrouted: BTreeSet<Key>,
    /// Whether the next tick is to look for links for those.
    pub retry: bool,
    pub live: usize,
    last_serial: u64,
}

impl Subscriptions {
    pub fn new(seed: &Seed) -> Self {
        let topics = Kind::ALL.map(|_| Dict::new(seed));
        Self {
            topics,
            unrouted: BTreeSet::new(),
            retry: false,
            live: 0,
            last_serial: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.topics.iter().map(Dict::len).sum()
    }

    pub fn has_unrouted(&self) -> bool {
        !self.unrouted.is_empty()
    }

    pub fn name(&self, (kind, index): Key) -> &[u8] {
        self.topics[kind as usize][index].key()
    }

    fn find(&self, kind: Kind, name: &[u8]) -> Option<Key> {
        self.topics[kind as usize]
            .peek(name)
            .map(|index| (kind, index))
    }

    fn state(&self, (kind, index): Key) -> State {
        self.topics[kind as usize][index].value.state
    }

    /// The subscription, if `link` has confirmed it.
    pub fn live_on(&mut self, link: LinkId, kind: Kind, name: &[u8]) -> Option<&mut Subscription> {
        let (_, index) = self.find(kind, name)?;
        Some(&mut self.topics[kind as usize][index].value)
            .filter(|it| it.state == State::Live(link))
    }

    /// Those that have a link, with that link.
    pub fn linked(&self, kind: Kind) -> impl Iterator<Item = (&[u8], LinkId)> {
        let entries = self.topics[kind as usize].iter();
        entries.filter_map(|entry| Some((entry.key(), entry.value.state.link()?)))
    }
}

/// What the server asks for.
impl Relay {
    /// Subscribes upstream, unless that is done. Also returns whether it is confirmed.
    pub fn want(&mut self, kind: Kind, name: &[u8]) -> (Key, bool) {
        let unasked = || Subscription {
            state: State::Refused,
            last_message: 0,
        };
        let (index, _) = self.subscriptions.topics[kind as usize].find_or_add(name.into(), unasked);
        let state = self.subscriptions.state((kind, index));
        if state == State::Refused {
            self.route((kind, index));
        }
        ((kind, index), matches!(state, State::Live(_)))
    }

    pub fn is_live(&self, kind: Kind, name: &[u8]) -> bool {
        let state = self
            .subscriptions
            .find(kind, name)
            .map(|key| self.subscriptions.state(key));
        matches!(state, Some(State::Live(_)))
    }

    /// Notes that a topic has no local subscriber.
    pub fn vacated(&mut self, kind: Kind, name: &[u8]) {
        if let Some(key) = self.subscriptions.find(kind, name) {
            self.drop_unclaimed(key);
        }
    }

    pub(super) fn drop_unclaimed(&mut self, key: Key) {
        if self.claims.on(key).next().is_none() {
            self.unsubscribe(key);
            self.set_state(key, State::Refused);
            self.subscriptions.topics[key.0 as usize].delete(key.1);
        }
    }
}

/// Requests.
impl Relay {
    /// The one place where a state changes, so that the sets and the claims follow it.
    fn set_state(&mut self, key: Key, new: State) {
        let state = &mut self.subscriptions.topics[key.0 as usize][key.1].value.state;
        for (state, enters) in [(std::mem::replace(state, new), false), (new, true)] {
            let set = match state {
                State::Unrouted => Some(&mut self.subscriptions.unrouted),
                State::Unsent(id) => self.links.get_mut(&id).map(|link| &mut link.unsent),
                State::Sent(..) | State::Refused => None,
                State::Live(_) => {
                    let live = &mut self.subscriptions.live;
                    *live = if enters { *live + 1 } else { *live - 1 };
                    self.claims.set_live(key, enters, &mut self.events);
                    None
                }
            };
            set.map(|set| {
                if enters {
                    set.insert(key)
                } else {
                    set.remove(&key)
                }
            });
        }
    }

    fn route(&mut self, key: Key) {
        let link = self
            .reconnector_for(key.0, self.subscriptions.name(key))
            .and_then(|it| self.up_link(it));
        let link = link.filter(|id| !self.links[id].is_in_doubt);
        self.set_state(key, link.map_or(State::Unrouted, State::Unsent));
    }

    pub(super) fn route_subscriptions(&mut self) {
        for key in std::mem::take(&mut self.subscriptions.unrouted) {
            self.route(key);
        }
        self.send_subscriptions();
    }

    pub(super) fn retry_subscriptions(&mut self) {
        /// Steps of rehash, so that an idle dict also finishes a resize.
        const STEPS: usize = 2000;
        self.subscriptions
            .topics
            .iter_mut()
            .for_each(|topics| topics.rehash(STEPS));
        if std::mem::take(&mut self.subscriptions.retry) {
            self.route_subscriptions();
        }
    }

    /// As many as the queues have room for, which also spares the upstream's output limit.
    pub(super) fn send_subscriptions(&mut self) {
        let limit = if self.topology.is_stopping {
            0
        } else {
            self.config.queue_limit
        };
        for (&id, link) in &mut self.links {
            while link.queued_bytes() < limit
                && let Some((kind, index)) = link.unsent.pop_first()
            {
                self.subscriptions.last_serial += 1;
                let serial = self.subscriptions.last_serial;
                let entry = &mut self.subscriptions.topics[kind as usize][index];
                entry.value.state = State::Sent(id, serial);
                let expect = Expect::Subscribe {
                    kind,
                    name: entry.key().into(),
                    serial,
                };
                link.send(&[SUBSCRIBE[kind as usize], entry.key()], expect);
            }
        }
    }

    fn unsubscribe(&mut self, key: Key) {
        let (State::Sent(id, _) | State::Live(id)) = self.subscriptions.state(key) else {
            return;
        };
        let Some(link) = self
            .links
            .get_mut(&id)
            .filter(|_| !self.topology.is_stopping)
        else {
            return;
        };
        let request = [UNSUBSCRIBE[key.0 as usize], self.subscriptions.name(key)];
        if link.role == Role::Shard {
            // A node that loses the slot sends the very same confirmation unasked, and then
            // answers with MOVED. Only a barrier shows where the answer has ended.
            link.encode(&request);
            link.send(&[b"HELLO"], Expect::Barrier);
        } else {
            link.send(&request, Expect::Unsubscribe);
        }
    }
}

/// What the upstream says.
impl Relay {
    /// Takes the answer to a request to subscribe.
    pub(super) fn subscribed(
        &mut self,
        id: LinkId,
        (kind, name, serial): (Kind, &[u8], u64),
        answer: Result<(), &[u8]>,
    ) {
        let key = self.subscriptions.find(kind, name);
        let key = key.filter(|&key| self.subscriptions.state(key) == State::Sent(id, serial));
        let Some(key) = key else { return };
        let passes = |error: &[u8]| {
            PASSING_ERRORS
                .iter()
                .any(|it| error.starts_with(it.as_bytes()))
        };
        match answer {
            Ok(()) => self.set_state(key, State::Live(id)),
            Err(error) if is_redirection(error) || passes(error) => {
                self.set_state(key, State::Unrouted);
                self.subscriptions.retry = true;
            }
            Err(error) => {
                self.set_state(key, State::Refused);
                self.claims.refuse(key, error, &mut self.events);
                // Subscribers that were kept through a loss would now hear nothing, for good.
                self.events.push_back(Event::Gap {
                    kind,
                    name: name.into(),
                });
            }
        }
    }

    /// Takes an `sunsubscribe` that was not asked for: the channel's slot has moved.
    pub(super) fn shard_channel_ended(&mut self, id: LinkId, name: &[u8]) {
        if self.subscriptions.live_on(id, Kind::Shard, name).is_some() {
            self.counters.losses += 1;
            self.lose(Kind::Shard, name);
            self.doubt(id);
        }
    }

    /// Gives up a shard channel at a node that should no longer have it.
    pub(super) fn leave_slot(&mut self, name: &[u8]) {
        if let Some(key) = self.subscriptions.find(Kind::Shard, name) {
            self.unsubscribe(key);
            self.counters.losses += 1;
            self.lose(Kind::Shard, name);
        }
    }

    pub(super) fn lose_subscriptions(&mut self, id: LinkId) {
        for kind in Kind::ALL {
            let lost = self
                .subscriptions
                .linked(kind)
                .filter(|&(_, link)| link == id);
            for name in Vec::from_iter(lost.map(|(name, _)| Name::from(name))) {
                self.lose(kind, name.as_ref());
            }
        }
    }

    fn lose(&mut self, kind: Kind, name: &[u8]) {
        let Some(key) = self.subscriptions.find(kind, name) else {
            return;
        };
        if self.config.loss == Loss::Disconnect {
            self.events.push_back(Event::Gap {
                kind,
                name: name.into(),
            });
        }
        self.set_state(key, State::Unrouted);
        self.subscriptions.retry = true;
    }
}
