//! Who listens to which channel.
//!
//! An *audience* is a set of subscribers that share some channels. Each publisher numbers its
//! messages to an audience, so every member must see an unbroken series. A subscriber has a *seat*
//! in each audience that it belongs to.

use crate::workload::{Sharing, Workload};

/// Fixed, so that every server is given the same rooms.
const ROOM_SEED: u64 = 2;

#[derive(Clone, Copy)]
struct Member {
    subscriber: u32,
    /// Which of the subscriber's rooms this is.
    seat: u32,
}

pub struct Audiences {
    sharing: Sharing,
    channels: usize,
    subscribers: usize,
    /// With rooms, the members of each in turn.
    members: Vec<Member>,
    /// With rooms, the channels of each subscriber.
    rooms_of_subscriber: Vec<Vec<usize>>,
}

impl Audiences {
    pub fn new(workload: &Workload) -> Self {
        let mut audiences = Self {
            sharing: workload.sharing,
            channels: workload.channels,
            subscribers: workload.subscribers,
            members: Vec::new(),
            rooms_of_subscriber: Vec::new(),
        };
        if let Sharing::Rooms { size } = workload.sharing {
            audiences.fill_rooms(size);
        }
        audiences
    }

    fn fill_rooms(&mut self, size: usize) {
        let mut random = fastrand::Rng::with_seed(ROOM_SEED);
        let mut candidates = Vec::from_iter(0..self.subscribers);
        self.rooms_of_subscriber = vec![Vec::new(); self.subscribers];
        for channel in 0..self.channels {
            // The first steps of a shuffle, which pick nobody twice.
            for picked in 0..size {
                candidates.swap(picked, random.usize(picked..self.subscribers));
                let subscriber = candidates[picked];
                let rooms = &mut self.rooms_of_subscriber[subscriber];
                self.members.push(Member {
                    subscriber: subscriber as u32,
                    seat: rooms.len() as u32,
                });
                rooms.push(channel);
            }
        }
    }

    pub fn count(&self) -> usize {
        match self.sharing {
            Sharing::Everyone => 1,
            Sharing::Spread => self.subscribers,
            Sharing::Rooms { .. } => self.channels,
        }
    }

    pub fn of_channel(&self, channel: usize) -> usize {
        match self.sharing {
            Sharing::Everyone => 0,
            Sharing::Spread => channel * self.subscribers / self.channels,
            Sharing::Rooms { .. } => channel,
        }
    }

    pub fn channels_of(&self, subscriber: usize) -> Vec<usize> {
        let first_of = |subscriber: usize| (subscriber * self.channels).div_ceil(self.subscribers);
        match self.sharing {
            Sharing::Everyone => Vec::from_iter(0..self.channels),
            Sharing::Spread => Vec::from_iter(first_of(subscriber)..first_of(subscriber + 1)),
            Sharing::Rooms { .. } => self.rooms_of_subscriber[subscriber].clone(),
        }
    }

    pub fn seats_of(&self, subscriber: usize) -> usize {
        self.rooms_of_subscriber.get(subscriber).map_or(1, Vec::len)
    }

    /// The seat in which a subscriber hears a channel, if it listens to that channel at all.
    pub fn seat(&self, subscriber: usize, channel: usize) -> Option<usize> {
        match self.sharing {
            _ if channel >= self.channels => None,
            Sharing::Everyone => Some(0),
            Sharing::Spread => (self.of_channel(channel) == subscriber).then_some(0),
            Sharing::Rooms { size } => {
                let mut members = self.room(channel, size).iter();
                let member = members.find(|member| member.subscriber as usize == subscriber)?;
                Some(member.seat as usize)
            }
        }
    }

    fn room(&self, channel: usize, size: usize) -> &[Member] {
        &self.members[channel * size..][..size]
    }
}

/// The record of what has been published.
pub struct Ledger<'a> {
    pub audiences: &'a Audiences,
    publishers: usize,
    /// How many messages each publisher has sent to each audience, which is also the next number.
    sent: Vec<u64>,
    /// Counted apart, so that a fan-out does not cost a step for each subscriber.
    owed_to_everyone: u64,
    owed_to_subscriber: Vec<u64>,
}

impl<'a> Ledger<'a> {
    pub fn new(audiences: &'a Audiences, publishers: usize) -> Self {
        Self {
            audiences,
            publishers,
            sent: vec![0; audiences.count() * publishers],
            owed_to_everyone: 0,
            owed_to_subscriber: vec![0; audiences.subscribers],
        }
    }

    /// Records a message, and returns its number.
    pub fn record(&mut self, channel: usize, publisher: usize) -> u64 {
        let audience = self.audiences.of_channel(channel);
        match self.audiences.sharing {
            Sharing::Everyone => self.owed_to_everyone += 1,
            Sharing::Spread => self.owed_to_subscriber[audience] += 1,
            Sharing::Rooms { size } => {
                for member in self.audiences.room(channel, size) {
                    self.owed_to_subscriber[member.subscriber as usize] += 1;
                }
            }
        }
        let sent = &mut self.sent[audience * self.publishers + publisher];
        std::mem::replace(sent, *sent + 1)
    }

    /// How many messages a publisher has sent to a channel's audience. None, if it does not exist.
    pub fn sent(&self, channel: usize, publisher: usize) -> u64 {
        if publisher >= self.publishers {
            return 0;
        }
        self.sent[self.audiences.of_channel(channel) * self.publishers + publisher]
    }

    /// How many messages a subscriber should have by the end.
    pub fn owed_to(&self, subscriber: usize) -> u64 {
        self.owed_to_everyone + self.owed_to_subscriber[subscriber]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn workload(sharing: Sharing, channels: usize, subscribers: usize) -> Workload {
        Workload {
            sharing,
            channels,
            ..Workload::new(1, 1, subscribers)
        }
    }

    #[test]
    fn those_who_subscribe_to_a_channel_are_those_who_are_owed_its_messages() {
        let cases = [
            workload(Sharing::Everyone, 3, 4),
            workload(Sharing::Spread, 1, 1),
            workload(Sharing::Spread, 7, 3),
            workload(Sharing::Spread, 1000, 7),
            workload(Sharing::Rooms { size: 5 }, 100, 20),
            workload(Sharing::Rooms { size: 3 }, 2, 3),
        ];
        for workload in cases {
            let audiences = Audiences::new(&workload);
            for channel in 0..workload.channels {
                let mut ledger = Ledger::new(&audiences, 1);
                ledger.record(channel, 0);
                let mut listeners = 0;
                for subscriber in 0..workload.subscribers {
                    let listens = audiences.channels_of(subscriber).contains(&channel);
                    assert_eq!(audiences.seat(subscriber, channel).is_some(), listens);
                    assert_eq!(ledger.owed_to(subscriber), u64::from(listens));
                    listeners += usize::from(listens);
                }
                assert_eq!(listeners, workload.deliveries_per_publish(), "{workload}");
            }
        }
    }

    #[test]
    fn rooms_differ_in_their_members() {
        let audiences = Audiences::new(&workload(Sharing::Rooms { size: 5 }, 100, 200));
        let members = |channel| {
            let listens = |&subscriber: &usize| audiences.seat(subscriber, channel).is_some();
            Vec::from_iter((0..200).filter(listens))
        };
        assert_eq!(HashSet::<_>::from_iter((0..100).map(members)).len(), 100);
    }
}
