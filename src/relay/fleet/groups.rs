//! Queue groups that span relays.
//!
//! A relay holds a *lease* in the store for each group that has members here. It says how many
//! there are, and how many are not behind. The script that keeps a message also *deals* it to one
//! relay of each group, in proportion to those numbers, and that relay gives it to one member.
//!
//! The stream's own consumer groups are not used. They favour the relay that asks first, and lose
//! what the rule's COUNT drops before anyone has asked.

use std::collections::BTreeMap;

use crate::pubsub::Group;
use crate::resp::reply::{self, Value};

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
        let found = self.told.binary_search_by(|told| (*told.name).cmp(group));
        found.is_ok_and(|at| self.told[at].ready > 0)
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
