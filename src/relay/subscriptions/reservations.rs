//! A *reservation* keeps topics subscribed upstream while they have no subscriber here, and tells
//! when all of them are confirmed. A command that is about to subscribe makes one.

use std::collections::{BTreeSet, VecDeque};

use slab::Slab;

use super::Subscriptions;
use super::topics::Key;
use crate::client::{ClientId, Kind};
use crate::relay::event::Event;

pub type ReservationId = usize;

pub enum ReservationStatus<'a> {
    Waiting,
    Confirmed,
    /// With the upstream's error.
    Refused(&'a [u8]),
}

struct Reservation {
    /// Who is woken when it is confirmed or refused.
    client: Option<ClientId>,
    topics: Vec<Key>,
    /// How many of them are not live.
    missing: usize,
    refusal: Option<Box<[u8]>>,
}

#[derive(Default)]
pub struct Reservations {
    slots: Slab<Reservation>,
    by_topic: BTreeSet<(Key, ReservationId)>,
    /// Reservations that have ended. Their topics are let go one by one, since there may be millions.
    released: VecDeque<ReservationId>,
    /// How many of those that have not ended are a client's.
    of_clients: usize,
}

impl Reservations {
    /// About how many bytes they take, in a tree and in lists that may both be half empty.
    pub fn memory(&self) -> usize {
        2 * self.by_topic.len() * (size_of::<(Key, ReservationId)>() + size_of::<Key>())
    }

    pub fn on(&self, key: Key) -> impl Iterator<Item = ReservationId> {
        self.by_topic
            .range((key, 0)..=(key, ReservationId::MAX))
            .map(|&(_, id)| id)
    }

    /// Tells the reservations on a topic that it has become live, or has ceased to be.
    pub fn set_live(&mut self, key: Key, is_live: bool, events: &mut VecDeque<Event>) {
        for id in Vec::from_iter(self.on(key)) {
            let reservation = &mut self.slots[id];
            reservation.missing = if is_live {
                reservation.missing - 1
            } else {
                reservation.missing + 1
            };
            if reservation.missing == 0 {
                events.extend(reservation.client.map(Event::Wake));
            }
        }
    }

    pub fn refuse(&mut self, key: Key, error: &[u8], events: &mut VecDeque<Event>) {
        for id in Vec::from_iter(self.on(key)) {
            self.slots[id].refusal.get_or_insert_with(|| error.into());
            events.extend(self.slots[id].client.map(Event::Wake));
        }
    }
}

impl Subscriptions {
    pub fn memory(&self) -> usize {
        self.topics.memory() + self.reservations.memory()
    }

    pub fn open_reservation(&mut self, client: Option<ClientId>) -> ReservationId {
        self.reservations.of_clients += usize::from(client.is_some());
        self.reservations.slots.insert(Reservation {
            client,
            topics: Vec::new(),
            missing: 0,
            refusal: None,
        })
    }

    pub fn reserve(&mut self, id: ReservationId, kind: Kind, name: &[u8]) {
        let key = self.want(kind, name);
        let is_live = self.topics[key].live_on.is_some();
        if self.reservations.by_topic.insert((key, id)) {
            let reservation = &mut self.reservations.slots[id];
            reservation.topics.push(key);
            reservation.missing += usize::from(!is_live);
        }
    }

    /// A confirmed reservation goes back to waiting if a link is lost.
    pub fn reservation_status(&self, id: ReservationId) -> ReservationStatus<'_> {
        match &self.reservations.slots[id] {
            Reservation {
                refusal: Some(error),
                ..
            } => ReservationStatus::Refused(error),
            Reservation { missing: 0, .. } => ReservationStatus::Confirmed,
            _ => ReservationStatus::Waiting,
        }
    }

    /// How many of a reservation's topics are not live.
    pub fn missing_from(&self, id: ReservationId) -> usize {
        self.reservations.slots[id].missing
    }

    pub fn release(&mut self, id: ReservationId) {
        let client = self.reservations.slots[id].client;
        self.reservations.of_clients -= usize::from(client.is_some());
        self.reservations.released.push_back(id);
    }

    /// Whether some client's command is about to subscribe.
    pub fn has_joiners(&self) -> bool {
        self.reservations.of_clients > 0
    }

    pub fn has_released_reservations(&self) -> bool {
        !self.reservations.released.is_empty()
    }

    /// Lets go of one topic of a released reservation. It stays subscribed if it `has_subscribers`.
    pub fn tidy_reservation(&mut self, has_subscribers: impl FnOnce(Kind, &[u8]) -> bool) {
        let Some(&id) = self.reservations.released.front() else {
            return;
        };
        if let Some(key) = self.reservations.slots[id].topics.pop() {
            self.reservations.by_topic.remove(&(key, id));
            if !has_subscribers(key.kind, self.topics.name(key)) {
                self.drop_unreserved(key);
            }
        } else {
            self.reservations.slots.remove(id);
            self.reservations.released.pop_front();
        }
    }
}
