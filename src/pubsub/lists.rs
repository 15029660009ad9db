//! The nodes of pub/sub's lists.
//!
//! A [`Subscription`] is in two lists at once: its topic's subscribers, and its client's
//! subscriptions. A subscription to a pattern also has a [`PubsubPattern`], in the one list that
//! PUBLISH walks.

use crate::adlist::{Linked, Links, List};
use crate::arena::Index;
use crate::client::{ClientId, OfClient};

/// Marks the list of one topic's subscribers.
pub struct OfTopic;
/// Marks the list `pubsub_patterns`.
pub struct OfServer;

/// What a dict holds under a channel's name, or under a pattern.
#[derive(Default)]
pub struct Topic {
    pub subscribers: List<OfTopic>,
    /// For a channel, its [views](super::views), if it has any.
    pub viewed: Option<Index>,
    /// What was published to a channel since it gained its first subscriber.
    pub messages: u64,
    pub payload_bytes: u64,
}

impl Topic {
    #[inline]
    pub(super) fn is_unused(&self) -> bool {
        self.subscribers.is_empty() && self.viewed.is_none()
    }

    #[inline]
    pub(super) fn count(&mut self, messages: usize, payload_bytes: usize) {
        self.messages += messages as u64;
        self.payload_bytes += payload_bytes as u64;
    }
}

/// One client's subscription to one topic.
pub struct Subscription {
    pub client: ClientId,
    /// Its topic's entry in the dict.
    pub topic: Index,
    /// For a pattern, its node in `pubsub_patterns`.
    pub(super) pubsub_pattern: Option<Index>,
    /// Its entry in the [`Finder`](super::fast::Finder), if it needs one.
    pub(super) finder_entry: Option<Index>,
    of_topic: Links,
    of_client: Links,
}

impl Subscription {
    pub(super) fn new(client: ClientId, topic: Index) -> Self {
        Self {
            client,
            topic,
            pubsub_pattern: None,
            finder_entry: None,
            of_topic: Links::default(),
            of_client: Links::default(),
        }
    }
}

/// A client and one of its patterns (Redis: `pubsubPattern`).
pub struct PubsubPattern {
    pub client: ClientId,
    /// The pattern's entry in `distinct_patterns`, whose key is its text.
    pub pattern: Index,
    /// Higher for a node that is later in the list.
    pub(super) sequence: u64,
    of_server: Links,
}

impl PubsubPattern {
    pub(super) fn new(client: ClientId, pattern: Index, sequence: u64) -> Self {
        Self {
            client,
            pattern,
            sequence,
            of_server: Links::default(),
        }
    }
}

/// Says which of a node's link pairs belongs to which list.
macro_rules! linked {
    ($node:ty, $list:ty, $field:ident) => {
        impl Linked<$list> for $node {
            #[inline]
            fn links(&self) -> &Links {
                &self.$field
            }

            fn links_mut(&mut self) -> &mut Links {
                &mut self.$field
            }
        }
    };
}

linked!(Subscription, OfTopic, of_topic);
linked!(Subscription, OfClient, of_client);
linked!(PubsubPattern, OfServer, of_server);
