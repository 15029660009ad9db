//! Several pipelined subscriptions at once.
//!
//! - Replaces: the lookups in [`PubSub::subscribe`] and [`PubSub::unsubscribe`].
//! - Gains: a batch's new names are hashed first and their buckets read together, so that their
//!   cache misses overlap. A client that leaves its oldest topic needs no lookup at all.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model takes one
//!   request at a time.

use crate::client::{ClientId, Clients, Kind};
use crate::dict::Hash;
use crate::name::is_same;
use crate::pubsub::PubSub;
use crate::pubsub::lists::Topic;

impl PubSub {
    #[inline]
    pub fn hash_of(&self, kind: Kind, name: &[u8]) -> Hash {
        self.topics(kind).hash(name)
    }

    /// Makes it quicker to subscribe to the names with these `hashes` next.
    #[inline]
    pub fn preload_topics(&self, kind: Kind, hashes: impl Iterator<Item = Hash> + Clone) {
        self.topics(kind).preload(hashes);
    }

    /// [`Self::subscribe`] to a name whose [hash](Self::hash_of) is known.
    #[inline]
    pub fn subscribe_hashed(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
        name: &[u8],
        hash: Hash,
    ) {
        let topics = self.topics_mut(kind);
        let (topic, is_first) = topics.find_or_add_hashed(name.into(), hash, Topic::default);
        self.join(clients, client, kind, name, topic, is_first);
    }

    /// [`Self::unsubscribe`], with a guess: the name is the client's only one, or its oldest.
    #[inline]
    pub fn unsubscribe_likely_oldest(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
        name: &[u8],
    ) {
        let oldest = self.names_of(&clients[client], kind).next();
        if oldest.is_some_and(|oldest| is_same(oldest, name)) {
            self.unsubscribe_oldest(clients, client, kind);
        } else {
            self.unsubscribe(clients, client, kind, name);
        }
    }
}
