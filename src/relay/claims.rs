//! A *claim* stands for a command that is about to subscribe. It keeps the command's topics
//! subscribed upstream, and tells when all of them are confirmed there.

use std::collections::{BTreeSet, VecDeque};

use slab::Slab;

use super::request::Key;
use super::{Event, Relay};
use crate::client::{ClientId, Kind};

pub type ClaimId = usize;

pub enum Standing<'a> {
    Waiting,
    Confirmed,
    /// With the upstream's error.
    Refused(&'a [u8]),
}

struct Claim {
    client: ClientId,
    topics: Vec<Key>,
    /// How many of them are not live.
    missing: usize,
    refusal: Option<Box<[u8]>>,
}

#[derive(Default)]
pub struct Claims {
    claims: Slab<Claim>,
    by_topic: BTreeSet<(Key, ClaimId)>,
    /// Claims that have ended. Their topics are let go one by one, since there may be millions.
    released: VecDeque<ClaimId>,
}

impl Claims {
    pub fn on(&self, key: Key) -> impl Iterator<Item = ClaimId> {
        self.by_topic
            .range((key, 0)..=(key, ClaimId::MAX))
            .map(|&(_, id)| id)
    }

    /// Tells the claims on a topic that it has become live, or has ceased to be.
    pub fn set_live(&mut self, key: Key, is_live: bool, events: &mut VecDeque<Event>) {
        for id in Vec::from_iter(self.on(key)) {
            let claim = &mut self.claims[id];
            claim.missing = if is_live {
                claim.missing - 1
            } else {
                claim.missing + 1
            };
            events.extend((claim.missing == 0).then_some(Event::Wake(claim.client)));
        }
    }

    pub fn refuse(&mut self, key: Key, error: &[u8], events: &mut VecDeque<Event>) {
        for id in Vec::from_iter(self.on(key)) {
            self.claims[id].refusal.get_or_insert_with(|| error.into());
            events.push_back(Event::Wake(self.claims[id].client));
        }
    }
}

impl Relay {
    pub fn open_claim(&mut self, client: ClientId) -> ClaimId {
        self.claims.claims.insert(Claim {
            client,
            topics: Vec::new(),
            missing: 0,
            refusal: None,
        })
    }

    pub fn claim(&mut self, id: ClaimId, kind: Kind, name: &[u8]) {
        let (key, is_live) = self.want(kind, name);
        if self.claims.by_topic.insert((key, id)) {
            let claim = &mut self.claims.claims[id];
            claim.topics.push(key);
            claim.missing += usize::from(!is_live);
        }
    }

    /// A confirmed claim goes back to waiting if a link is lost.
    pub fn standing(&self, id: ClaimId) -> Standing<'_> {
        match &self.claims.claims[id] {
            Claim {
                refusal: Some(error),
                ..
            } => Standing::Refused(error),
            Claim { missing: 0, .. } => Standing::Confirmed,
            _ => Standing::Waiting,
        }
    }

    pub fn release(&mut self, id: ClaimId) {
        self.claims.released.push_back(id);
    }

    pub fn has_released_claims(&self) -> bool {
        !self.claims.released.is_empty() || self.has_reviews()
    }

    /// Lets go of one topic of a released claim. It stays subscribed if it `has_subscribers`.
    pub fn tidy_claim(&mut self, has_subscribers: impl FnOnce(Kind, &[u8]) -> bool) {
        self.review_next();
        let Some(&id) = self.claims.released.front() else {
            return;
        };
        if let Some(key) = self.claims.claims[id].topics.pop() {
            self.claims.by_topic.remove(&(key, id));
            if !has_subscribers(key.kind, self.topics.name(key)) {
                self.drop_unclaimed(key);
            }
        } else {
            self.claims.claims.remove(id);
            self.claims.released.pop_front();
        }
    }
}
