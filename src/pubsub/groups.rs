//! Queue groups: the subscribers of `__group__:NAME:CHANNEL` share the channel's messages.
//!
//! A group is a [view](super::views), and its members are that topic's subscribers. They take
//! turns in the order in which they joined. A message is queued for one of them and then forgotten,
//! so it is lost if that member is.

use super::lists::{OfTopic, Subscription};
use super::views::{Envelope, Payload};
use super::{PubSub, Published};
use crate::adlist::Linked;
use crate::arena::Index;
use crate::client::Clients;
use crate::work::Work;

impl PubSub {
    /// Queues a message for one member of a group.
    pub(super) fn send_to_group(
        &mut self,
        clients: &mut Clients,
        group: Index,
        payload: &mut Payload,
    ) -> Published {
        let mut work = Work::NONE;
        let mut chosen = None;
        for node in self.members_in_turn(group) {
            work += Work::STEP;
            let member = self.subscriptions[node].client;
            if !clients[member].is_open() {
                continue;
            }
            if !clients.is_behind(member) {
                chosen = Some(node);
                break;
            }
            // If all are behind, nobody is passed over.
            chosen = chosen.or(Some(node));
        }

        let mut deliveries = 0;
        if let Some(node) = chosen {
            let member = &self.subscriptions[node];
            self.views.nodes[group].turn = next_member(member);
            let name = self.pubsub_channels[member.topic].key();
            let mut envelope = Envelope::new(name, &[], None, payload);
            deliveries += usize::from(envelope.send(clients, member.client, payload));
            envelope.release(&mut clients.blocks);
        }
        Published { deliveries, work }
    }

    /// Each member's subscription once, from the one whose turn it is.
    fn members_in_turn(&self, group: Index) -> impl Iterator<Item = Index> {
        let group = &self.views.nodes[group];
        let members = &self.pubsub_channels[group.topic].value.subscribers;
        let next = |&node: &Index| next_member(&self.subscriptions[node]).or(members.first());
        std::iter::successors(group.turn.or(members.first()), next).take(members.len())
    }

    /// Passes the turn on, if it is that of a member who is leaving.
    pub(super) fn leave_group(&mut self, group: Index, node: Index) {
        let turn = &mut self.views.nodes[group].turn;
        if *turn == Some(node) {
            *turn = next_member(&self.subscriptions[node]);
        }
    }
}

fn next_member(member: &Subscription) -> Option<Index> {
    Linked::<OfTopic>::links(member).next()
}
