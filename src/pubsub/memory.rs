//! The memory of subscriptions, worked out from their numbers and the lengths of their names.
//!
//! Redis asks its allocator, which cannot tell subscriptions from backlogs. A crowd of slow readers
//! would then keep everyone from subscribing.

use super::PubSub;
use super::lists::{PubsubPattern, Subscription};
use crate::client::Kind;

/// A pattern's place in the index takes up to three times what its entry in the dict does.
const COPIES_OF_A_PATTERN: usize = 4;
/// A new topic and its first subscription, without the name.
const NEW_TOPIC_BYTES: usize = 160;
/// What ties a view to its real channel, and what a reader of history has besides its subscription.
const VIEW_BYTES: usize = 128;
const CURSOR_BYTES: usize = 64;

impl PubSub {
    /// About how many bytes all subscriptions take.
    #[inline]
    pub fn memory(&self) -> usize {
        self.pubsub_channels.memory()
            + self.pubsubshard_channels.memory()
            + self.distinct_patterns.memory() * COPIES_OF_A_PATTERN
            + self.subscriptions.len() * size_of::<Subscription>()
            + self.pattern_nodes.len() * size_of::<PubsubPattern>()
            + self.finder.memory()
            + self.views.nodes.len() * VIEW_BYTES
            + self.views.counts.history_subscriptions * CURSOR_BYTES
            + self.extension_bytes
    }

    /// The most that subscribing to `names` can add to [`Self::memory`].
    #[inline]
    pub fn memory_for<'a>(kind: Kind, names: impl Iterator<Item = &'a [u8]>) -> usize {
        let bytes: usize = names.map(|name| NEW_TOPIC_BYTES + name.len()).sum();
        match kind {
            Kind::Pattern => bytes * COPIES_OF_A_PATTERN,
            Kind::Channel | Kind::Shard => bytes,
        }
    }
}
