//! What the fleet needs to know of this relay's own views.

use crate::client::{ClientId, Kind};
use crate::pubsub::{PubSub, View};

pub fn views_of<'a>(
    pubsub: &'a PubSub,
    channel: &[u8],
) -> impl Iterator<Item = &'a View> + use<'a> {
    let topic = pubsub.topic(Kind::Channel, channel);
    pubsub.views.of(topic.and_then(|topic| topic.viewed))
}

/// The clients that have a view of a channel.
pub fn viewers_of<'a>(
    pubsub: &'a PubSub,
    channel: &[u8],
) -> impl Iterator<Item = ClientId> + use<'a> {
    let subscribers = views_of(pubsub, channel).flat_map(|view| pubsub.subscribers_of(view));
    subscribers.map(|subscription| subscription.client)
}
