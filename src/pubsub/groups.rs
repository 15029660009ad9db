//! Queue groups: the subscribers of `__group__:NAME:CHANNEL` share the channel's messages.
//!
//! A group is a [view](super::views), and its members are that topic's subscribers. They take
//! turns in the order in which they joined. A message is queued for one of them and then forgotten,
//! so it is lost if that member is.
//!
//! A member that is found to be behind is *set aside* until its socket next takes something. So it
//! is passed over once, and not once for each message.

use std::collections::{BTreeMap, BTreeSet};

use super::lists::{OfTopic, Subscription};
use super::views::{Envelope, Payload};
use super::{PubSub, Published};
use crate::adlist::Linked;
use crate::arena::Index;
use crate::client::{ClientId, Clients};
use crate::work::Work;

/// The members of all groups, each known by its subscription.
#[derive(Default)]
pub struct Members {
    places: BTreeMap<Index, Place>,
    joined: u64,
    /// Each member is in one of these two.
    in_line: BTreeMap<Place, Index>,
    set_aside: BTreeSet<(ClientId, Index)>,
}

/// Places sort by group, and within a group in the order of joining.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    group: Index,
    joined: u64,
}

impl Members {
    /// The first of a group's members in line, going round from `member`'s place.
    fn first_in_line(&self, member: Index) -> Option<Index> {
        let place = self.places[&member];
        let at = |joined| Place { joined, ..place };
        let later = self.in_line.range(place..=at(u64::MAX));
        let earlier = self.in_line.range(at(0)..place);
        later.chain(earlier).map(|(_, &member)| member).next()
    }

    fn set_aside(&mut self, client: ClientId, member: Index) {
        self.in_line.remove(&self.places[&member]);
        self.set_aside.insert((client, member));
    }

    fn put_back(&mut self, client: ClientId) {
        let of_client = (client, Index::MIN)..=(client, Index::MAX);
        while let Some(&(_, member)) = self.set_aside.range(of_client.clone()).next() {
            self.set_aside.remove(&(client, member));
            self.in_line.insert(self.places[&member], member);
        }
    }

    /// For when the limits change by which a member is behind.
    pub fn put_all_back(&mut self) {
        while let Some(&(client, _)) = self.set_aside.first() {
            self.put_back(client);
        }
    }
}

impl PubSub {
    /// Queues a message for one member of a group.
    pub fn send_to_group(
        &mut self,
        clients: &mut Clients,
        group: Index,
        payload: &mut Payload,
    ) -> Published {
        let mut work = Work::STEP;
        let mut deliveries = 0;
        if let Some(node) = self.choose_member(clients, group, &mut work) {
            let member = &self.subscriptions[node];
            self.views.nodes[group].turn = next_member(member);
            let name = self.pubsub_channels[member.topic].key();
            let mut envelope = Envelope::new(name, &[], None, payload);
            deliveries += usize::from(envelope.send(clients, member.client, payload));
            envelope.release(&mut clients.blocks);
        }
        Published { deliveries, work }
    }

    /// The first member in turn that is not behind. If all are behind, nobody is passed over.
    pub fn choose_member(
        &mut self,
        clients: &mut Clients,
        group: Index,
        work: &mut Work,
    ) -> Option<Index> {
        let is_ready = |clients: &Clients, id| clients[id].is_open() && !clients.is_behind(id);
        let due = self.members_in_turn(group).next()?;
        if is_ready(clients, self.subscriptions[due].client) {
            return Some(due);
        }

        while let Some(client) = clients.next_that_moved() {
            self.members.put_back(client);
        }
        while let Some(member) = self.members.first_in_line(due) {
            *work += Work::SORTING;
            let client = self.subscriptions[member].client;
            if is_ready(clients, client) {
                return Some(member);
            }
            self.members.set_aside(client, member);
            clients.watch_for_movement(client);
        }
        let is_open = |&member: &Index| clients[self.subscriptions[member].client].is_open();
        self.members_in_turn(group).find(is_open)
    }

    /// Each member's subscription once, from the one whose turn it is.
    fn members_in_turn(&self, group: Index) -> impl Iterator<Item = Index> {
        let group = &self.views.nodes[group];
        let members = &self.pubsub_channels[group.topic].value.subscribers;
        let next = |&node: &Index| next_member(&self.subscriptions[node]).or(members.first());
        std::iter::successors(group.turn.or(members.first()), next).take(members.len())
    }

    pub(super) fn join_group(&mut self, group: Index, node: Index) {
        let members = &mut self.members;
        members.joined += 1;
        let joined = members.joined;
        members.places.insert(node, Place { group, joined });
        members.in_line.insert(Place { group, joined }, node);
    }

    /// Forgets a member, and passes the turn on if it is that member's.
    pub(super) fn leave_group(&mut self, group: Index, node: Index) {
        let member = &self.subscriptions[node];
        let turn = &mut self.views.nodes[group].turn;
        if *turn == Some(node) {
            *turn = next_member(member);
        }
        let place = self.members.places.remove(&node).expect("it has joined");
        self.members.in_line.remove(&place);
        self.members.set_aside.remove(&(member.client, node));
    }
}

fn next_member(member: &Subscription) -> Option<Index> {
    Linked::<OfTopic>::links(member).next()
}
