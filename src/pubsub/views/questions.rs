//! Counting a channel's subscribers with those of its views. To all who ask, a view's subscribers
//! listen to the real channel, and the view is no channel of its own.

use super::name::Form;
use super::{View, ViewCounts};
use crate::client::Kind;
use crate::dict::DictEntry;
use crate::name::Name;
use crate::pubsub::lists::{Subscription, Topic};
use crate::pubsub::{PubSub, Receiver};

impl PubSub {
    /// The topics of a kind, but for views.
    pub fn real_topics(&self, kind: Kind) -> impl Iterator<Item = &DictEntry<Name, Topic>> {
        let entries = self.topics(kind).iter();
        entries.filter(move |entry| self.view_name(kind, entry.key()).is_none())
    }

    pub fn channel_count(&self) -> usize {
        self.pubsub_channels.len() - self.views.nodes.len()
    }

    pub fn view_counts(&self) -> &ViewCounts {
        &self.views.counts
    }

    /// A topic's own subscribers, and then those of its views.
    pub fn listeners<'a>(&'a self, topic: &'a Topic) -> impl Iterator<Item = Receiver<'a>> {
        let receiver = |subscription: &Subscription, pattern| Receiver {
            client: subscription.client,
            pattern,
        };
        let views = self.views.of(topic.viewed).flat_map(move |view| {
            let name = self.pubsub_channels[view.topic].key();
            self.subscribers_of(view)
                .map(move |it| receiver(it, Some(name)))
        });
        let own = self.subscribers(topic).map(move |it| receiver(it, None));
        own.chain(views)
    }

    /// What PUBSUB NUMSUB answers.
    pub fn count_listeners(&self, kind: Kind, name: &[u8]) -> usize {
        let topic = self.topic(kind, name);
        topic.map_or(0, |topic| self.listener_count(topic))
    }

    pub fn subscribers_of(&self, view: &View) -> impl Iterator<Item = &Subscription> + use<'_> {
        self.subscribers(&self.pubsub_channels[view.topic].value)
    }

    pub fn listener_count(&self, topic: &Topic) -> usize {
        let views = self.views.of(topic.viewed);
        let of_views = views.map(|view| self.pubsub_channels[view.topic].value.subscribers.len());
        topic.subscribers.len() + of_views.sum::<usize>()
    }

    /// The same with each queue group as one, which is what PUBLISH answers.
    pub fn deliveries_to(&self, topic: &Topic) -> usize {
        let of_views = self.views.of(topic.viewed).map(|view| match view.form {
            Form::Group => 1,
            _ => self.pubsub_channels[view.topic].value.subscribers.len(),
        });
        topic.subscribers.len() + of_views.sum::<usize>()
    }
}
