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
use super::views::{Envelope, Form, Payload, Prefixes};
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

/// One server's part of a group that spans several.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub name: Box<[u8]>,
    pub members: usize,
    /// How many of them are not behind.
    pub ready: usize,
    /// How many of them have subscribed. The others are about to.
    pub subscribed: usize,
}

/// What came of messages that were dealt to this server's part of a group.
#[derive(Default)]
pub struct Taken {
    /// How many, from the first on, have found a member.
    pub count: usize,
    /// Every member is behind, or there is none.
    pub is_behind: bool,
    pub work: Work,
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
    pub(super) fn send_to_group(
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
    fn choose_member(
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

/// Groups that span servers.
impl PubSub {
    /// A channel's groups that have a member here who still takes messages.
    pub fn groups_of(&self, clients: &Clients, channel: &[u8]) -> Vec<Group> {
        let mut groups = Vec::new();
        for view in self.views_of(channel).filter(|it| it.form == Form::Group) {
            let members = || self.subscribers_of(view).map(|it| it.client);
            let open = || members().filter(|&id| clients[id].is_open());
            let name = self
                .views
                .prefixes
                .parse(self.pubsub_channels[view.topic].key());
            groups.push(Group {
                name: name.expect("it is a view").argument.into(),
                members: open().count(),
                subscribed: open().count(),
                ready: open().filter(|&id| !clients.is_behind(id)).count(),
            });
        }
        groups.retain(|group| group.members > 0);
        groups
    }

    /// Gives each of `payloads` to one of a group's members here.
    pub fn take_share(
        &mut self,
        clients: &mut Clients,
        channel: &[u8],
        group: &[u8],
        payloads: &[&[u8]],
    ) -> Taken {
        let mut taken = Taken::default();
        let topic = self
            .pubsub_channels
            .find(&Prefixes::view_of_group(group, channel));
        let Some(&group) = topic.and_then(|topic| self.views.by_topic.get(&topic)) else {
            taken.is_behind = true;
            return taken;
        };
        for bytes in payloads {
            let mut payload = Payload::new(bytes);
            let sent = self.send_to_group(clients, group, &mut payload);
            taken.work += sent.work + payload.release(&mut clients.blocks);
            if sent.deliveries == 0 {
                break;
            }
            self.totals.count_deliveries(1, bytes.len());
            taken.count += 1;
        }
        let next = self.choose_member(clients, group, &mut taken.work);
        taken.is_behind = next.is_none_or(|it| clients.is_behind(self.subscriptions[it].client));
        taken
    }
}

fn next_member(member: &Subscription) -> Option<Index> {
    Linked::<OfTopic>::links(member).next()
}
