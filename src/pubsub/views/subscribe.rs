//! What subscribing and leaving do besides, when the name is a view's.

use super::name::{Form, Prefixes, ViewName};
use super::{View, Viewed};
use crate::arena::Index;
use crate::client::{ClientId, Clients, Kind};
use crate::name::Name;
use crate::pubsub::PubSub;
use crate::pubsub::history::{Reader, ViewChange};
use crate::pubsub::lists::{Subscription, Topic};

impl PubSub {
    /// There must be no [`Self::subscriptions_changed_by`] them.
    pub fn set_prefixes(&mut self, prefixes: Prefixes) {
        self.views.prefixes = prefixes;
    }

    /// Ties the new subscription `node` to its real channel. `is_first` if it made the topic.
    pub(in crate::pubsub) fn join_view(
        &mut self,
        clients: &mut Clients,
        node: Index,
        name: ViewName,
        is_first: bool,
    ) {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        if is_first {
            self.add_view(topic, name);
        }
        *self.views.counts.subscriptions_mut(name.form) += 1;
        let view = self.views.by_topic[&topic];
        if name.form == Form::Group {
            self.join_group(view, node);
        } else if let Some(delegate) = &mut self.history.delegate {
            clients.begin_catch_up(client);
            delegate.changes.push_back(ViewChange::Joined {
                reader: Reader { client, topic },
                form: name.form,
                argument: name.argument.into(),
                channel: name.channel.into(),
            });
        } else {
            let viewed = self.viewed_of(self.views.nodes[view].channel);
            let log = self.views.viewed[viewed].log.expect("its view holds it");
            self.begin_catch_up(clients, Reader { client, topic }, log, name);
        }
    }

    fn add_view(&mut self, topic: Index, name: ViewName) {
        let channels = &mut self.pubsub_channels;
        let (channel, is_new) = channels.find_or_add(name.channel.into(), Topic::default);
        let views = &mut self.views;
        let viewed = &mut channels[channel].value.viewed;
        let viewed = *viewed.get_or_insert_with(|| views.viewed.insert(Viewed::default()));
        let viewed = &mut views.viewed[viewed];

        let view = views.nodes.insert(View::new(name.form, topic, channel));
        viewed.views.add_node_tail(&mut views.nodes, view);
        views.by_topic.insert(topic, view);
        if name.form == Form::Group {
            views.counts.groups += 1;
        } else {
            viewed.history_views += 1;
            let keeps_logs = self.history.delegate.is_none();
            viewed.log = keeps_logs.then(|| self.history.hold(name.channel));
        }
        if is_new {
            self.topic_added(Kind::Channel, channel, name.channel);
        }
    }

    /// Unties a subscription that is about to end, if it is to a view. Returns whether it was
    /// tied to a real channel.
    #[inline]
    pub(in crate::pubsub) fn leave_view(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        node: Index,
    ) -> bool {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        if kind == Kind::Pattern {
            self.leave_pattern_view(clients, node);
        }
        let view = self.views.by_topic.get(&topic);
        let Some(&view) = view.filter(|_| kind == Kind::Channel) else {
            return false;
        };
        let form = self.views.nodes[view].form;
        *self.views.counts.subscriptions_mut(form) -= 1;
        if let Some(delegate) = &mut self.history.delegate {
            let channel = self.pubsub_channels[self.views.nodes[view].channel].key();
            delegate.changes.push_back(ViewChange::Left {
                reader: Reader { client, topic },
                channel: channel.into(),
            });
        }
        if form == Form::Group {
            self.leave_group(view, node);
        } else {
            self.history.close_cursor(clients, Reader { client, topic });
        }
        if self.pubsub_channels[topic].value.subscribers.len() == 1 {
            self.remove_view(view);
        }
        true
    }

    fn remove_view(&mut self, node: Index) {
        let channel = self.views.nodes[node].channel;
        let place = self.viewed_of(channel);
        let views = &mut self.views;
        let viewed = &mut views.viewed[place];
        viewed.views.unlink_node(&mut views.nodes, node);
        let view = views.nodes.remove(node);
        views.by_topic.remove(&view.topic);
        if view.form == Form::Group {
            views.counts.groups -= 1;
        } else {
            viewed.history_views -= 1;
        }
        if let Some(log) = viewed.log.take_if(|_| viewed.history_views == 0) {
            self.history.let_go(log);
        }
        if viewed.views.is_empty() {
            views.viewed.remove(place);
            self.pubsub_channels[channel].value.viewed = None;
        }
        if self.pubsub_channels[channel].value.is_unused() {
            let deleted = self.pubsub_channels.delete(channel);
            self.topic_removed(Kind::Channel, channel, deleted.key());
        }
    }

    fn viewed_of(&self, channel: Index) -> Index {
        let viewed = self.pubsub_channels[channel].value.viewed;
        viewed.expect("the channel has a view")
    }

    /// Begins the scan of a new subscription to a pattern, if that is `__last__:GLOB`.
    pub(in crate::pubsub) fn join_pattern_view(&mut self, clients: &mut Clients, node: Index) {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        let entry = &self.distinct_patterns[topic];
        if self.views.prefixes.reserve(entry.key()) {
            self.views.patterns += usize::from(entry.value.subscribers.len() == 1);
            let glob = self.views.prefixes.real_name(Kind::Pattern, entry.key());
            self.history
                .begin_scan(clients, Reader { client, topic }, glob);
        }
    }

    fn leave_pattern_view(&mut self, clients: &mut Clients, node: Index) {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        let entry = &self.distinct_patterns[topic];
        if self.views.prefixes.reserve(entry.key()) {
            self.views.patterns -= usize::from(entry.value.subscribers.len() == 1);
            self.history.end_scan(clients, Reader { client, topic });
        }
    }

    /// The subscriptions whose names would mean something else under `new` prefixes.
    pub fn subscriptions_changed_by(&self, new: Prefixes) -> Vec<(ClientId, Kind, Name)> {
        let mut changed = Vec::new();
        for kind in [Kind::Channel, Kind::Pattern] {
            for entry in self.topics(kind).iter() {
                if !self.views.prefixes.agree_on(new, entry.key()) {
                    let subscribers = self.subscribers(&entry.value);
                    changed.extend(subscribers.map(|node| (node.client, kind, entry.key().into())));
                }
            }
        }
        changed
    }
}
