//! Queue groups that span relays.
//!
//! A relay holds a *lease* in the store for each group that has members here. It says how many
//! there are, and how many are not behind. The script that keeps a message also *deals* it to one
//! relay of each group, in proportion to those numbers, and that relay gives it to one member.
//!
//! The stream's own consumer groups are not used. They favour the relay that asks first, and lose
//! what the rule's COUNT drops before anyone has asked.

use std::collections::BTreeMap;

use super::views::views_of;
use crate::client::{Clients, Kind};
use crate::pubsub::{Form, Payload, PubSub};
use crate::resp::reply::{self, Value};
use crate::work::Work;

/// This relay's part of a group.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub name: Box<[u8]>,
    pub members: usize,
    /// How many of them are not behind.
    pub ready: usize,
    /// How many of them have subscribed. The others are about to.
    pub subscribed: usize,
}

/// What came of messages that were dealt to this relay's part of a group.
#[derive(Default)]
pub struct Taken {
    /// How many, from the first on, have found a member.
    pub count: usize,
    /// Every member is behind, or there is none.
    pub is_behind: bool,
    pub work: Work,
}

/// A channel's groups that have a member here who still takes messages.
pub fn groups_of(pubsub: &PubSub, clients: &Clients, channel: &[u8]) -> Vec<Group> {
    let mut groups = Vec::new();
    for view in views_of(pubsub, channel).filter(|it| it.form == Form::Group) {
        let members = || pubsub.subscribers_of(view).map(|it| it.client);
        let open = || members().filter(|&id| clients[id].is_open());
        let name = pubsub.topics(Kind::Channel)[view.topic].key();
        let name = pubsub.view_name(Kind::Channel, name).expect("it is a view");
        groups.push(Group {
            name: name.argument.into(),
            members: open().count(),
            subscribed: open().count(),
            ready: open().filter(|&id| !clients.is_behind(id)).count(),
        });
    }
    groups.retain(|group| group.members > 0);
    groups
}

/// What a relay has to tell the store about one channel's groups.
#[derive(Default)]
pub struct Leases {
    /// By group, the clients whose SUBSCRIBE waits until the store counts them.
    joining: BTreeMap<Box<[u8]>, usize>,
    /// What the store was last told.
    pub told: Vec<Group>,
}

impl Leases {
    pub fn begin_joining(&mut self, group: &[u8]) {
        *self.joining.entry(group.into()).or_default() += 1;
    }

    pub fn end_joining(&mut self, group: &[u8]) {
        let joining = self.joining.get_mut(group).expect("it has begun");
        *joining -= 1;
        if *joining == 0 {
            self.joining.remove(group);
        }
    }

    /// What the store should be told, given the `groups` that have members here.
    pub fn wanted(&self, groups: Vec<Group>) -> Vec<Group> {
        let mut wanted = BTreeMap::from_iter(groups.into_iter().map(|it| (it.name.clone(), it)));
        for (name, joining) in &self.joining {
            let group = wanted.entry(name.clone()).or_insert_with(|| Group {
                name: name.clone(),
                members: 0,
                ready: 0,
                subscribed: 0,
            });
            group.members += joining;
            group.ready += joining;
        }
        wanted.into_values().collect()
    }

    /// Whether the store has been told of a member that is behind, and may have caught up since.
    pub fn are_congested(&self) -> bool {
        self.told.iter().any(|group| group.ready < group.members)
    }

    /// Whether the store takes some of a group's members here to be ready.
    pub fn claim_room_in(&self, group: &[u8]) -> bool {
        self.find(group).is_some_and(|at| self.told[at].ready > 0)
    }

    /// Giving a share back tells the store that the group has no subscriber here.
    pub fn note_giving_back(&mut self, group: &[u8]) {
        if let Some(at) = self.find(group) {
            self.told[at].subscribed = 0;
        }
    }

    fn find(&self, group: &[u8]) -> Option<usize> {
        let found = self.told.binary_search_by(|told| (*told.name).cmp(group));
        found.ok()
    }
}

/// Messages that the store has dealt to this relay, for one group.
pub struct Share<'a> {
    pub group: &'a [u8],
    pub payloads: Vec<&'a [u8]>,
}

impl<'a> Share<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut items = reply::parse(bytes).ok()?.value.items();
        Some(Self {
            group: items.next_text()?,
            payloads: Option::from_iter(items.map(Value::text))?,
        })
    }

    /// Gives each message to one of the group's members here.
    pub fn hand_out(&self, pubsub: &mut PubSub, clients: &mut Clients, channel: &[u8]) -> Taken {
        let mut taken = Taken::default();
        let name = [Form::Group.prefix(), self.group, b":", channel].concat();
        let topic = pubsub.topics(Kind::Channel).peek(&name);
        let Some(&group) = topic.and_then(|topic| pubsub.views.by_topic.get(&topic)) else {
            taken.is_behind = true;
            return taken;
        };
        for bytes in &self.payloads {
            let mut payload = Payload::new(bytes);
            let sent = pubsub.send_to_group(clients, group, &mut payload);
            taken.work += sent.work + payload.release(&mut clients.blocks);
            if sent.deliveries == 0 {
                break;
            }
            pubsub.totals.count_deliveries(1, bytes.len());
            taken.count += 1;
        }
        let next = pubsub.choose_member(clients, group, &mut taken.work);
        taken.is_behind = next.is_none_or(|it| clients.is_behind(pubsub.subscription(it).client));
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_are_joining_count_as_ready_members() {
        let group = |name: &str, members, ready, subscribed| Group {
            name: name.as_bytes().into(),
            members,
            ready,
            subscribed,
        };
        let mut leases = Leases::default();
        for name in [b"a", b"b", b"c"] {
            leases.begin_joining(name);
        }
        leases.end_joining(b"c");
        let wanted = leases.wanted(vec![group("b", 2, 0, 2)]);
        assert_eq!(wanted, [group("a", 1, 1, 0), group("b", 3, 1, 2)]);
    }
}
