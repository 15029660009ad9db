//! All the conduits, and the queues through which they ask the scheduler for attention.

use std::collections::VecDeque;

use super::{Conduit, ConduitId, Stage};
use crate::client::ClientId;
use crate::config::Endpoint;
use crate::relay::Loan;
use crate::relay::handlers::BySlot;
use crate::time::Nanos;

/// A crowd that connected all at once would share the upstream's time, and all time out together.
const MOST_HANDSHAKES: usize = 64;

#[derive(Default)]
pub struct Conduits {
    /// Conduits that need a connection.
    pub to_connect: VecDeque<(ConduitId, Endpoint)>,
    /// Clients whose conduit has something new to write, or is gone.
    pub changed: VecDeque<ClientId>,
    /// What conduits that have ended had borrowed.
    pub stray_loans: Vec<Loan>,

    by_client: BySlot<Option<Box<Conduit>>>,
    open: usize,
    opened: u64,
    handshakes: usize,
    /// When a handshake last came to a good end.
    last_handshake: Nanos,
}

impl Conduits {
    pub fn len(&self) -> usize {
        self.open
    }

    pub fn may_connect(&self) -> bool {
        !self.to_connect.is_empty() && self.handshakes < MOST_HANDSHAKES
    }

    /// Takes the next of [`Self::to_connect`] that has not ended in the meantime, if its turn has
    /// come. Its handshake then counts as begun.
    pub fn next_to_connect(&mut self) -> Option<(ConduitId, Endpoint)> {
        while self.may_connect() {
            let (id, endpoint) = self.to_connect.pop_front()?;
            if self.get(id.client).is_some_and(|it| it.id == id) {
                self.spare_wait_in_line(id.client);
                self.sender(id.client).stage = Stage::Handshaking;
                self.handshakes += 1;
                return Some((id, endpoint));
            }
        }
        None
    }

    /// The time that a conduit has spent in line does not count as the upstream's silence, so long
    /// as the line has moved.
    pub fn spare_wait_in_line(&mut self, id: ClientId) {
        let last_handshake = self.last_handshake;
        if let Some(conduit) = self.conduit(id).filter(|it| it.stage == Stage::InLine) {
            conduit.last_active = conduit.last_active.max(last_handshake);
        }
    }

    /// Takes note that the upstream has said something on a conduit that is taken out.
    pub fn note_input(&mut self, conduit: &mut Conduit, now: Nanos) {
        if std::mem::replace(&mut conduit.stage, Stage::Open) == Stage::Handshaking {
            self.handshakes -= 1;
            self.last_handshake = now;
        }
    }

    /// The conduit of a client, which may be gone.
    #[inline]
    pub fn get(&self, id: ClientId) -> Option<&Conduit> {
        let conduit = self.by_client.get(id)?.as_deref();
        conduit.filter(|conduit| conduit.id.client == id)
    }

    /// The same, to change it.
    #[inline]
    pub fn conduit(&mut self, id: ClientId) -> Option<&mut Conduit> {
        let conduit = self.by_client.get_mut(id).as_deref_mut();
        conduit.filter(|conduit| conduit.id.client == id)
    }

    /// The conduit of a client that has one, to add to its output.
    #[inline]
    pub fn sender(&mut self, id: ClientId) -> &mut Conduit {
        let conduit = self.by_client.get_mut(id).as_mut();
        let conduit = conduit.expect("the client has a conduit");
        if !std::mem::replace(&mut conduit.is_changed, true) {
            self.changed.push_back(id);
        }
        conduit
    }

    /// The clients that have a conduit, for a caller that is about to change them.
    pub fn clients(&self) -> Vec<ClientId> {
        let conduits = self.by_client.iter().flatten();
        conduits.map(|conduit| conduit.id.client).collect()
    }

    /// Gives a client a new conduit, which leads nowhere yet.
    pub fn open(&mut self, client: ClientId, now: Nanos) {
        self.close(client);
        self.open += 1;
        self.opened += 1;
        let serial = self.opened as u32;
        self.put_back(Box::new(Conduit::new(ConduitId { client, serial }, now)));
    }

    /// Has a client's conduit connected to `endpoint`.
    pub fn route(&mut self, id: ClientId, endpoint: Endpoint) {
        let conduit = self.sender(id);
        conduit.endpoint = Some(endpoint.clone());
        let wish = (conduit.id, endpoint);
        self.to_connect.push_back(wish);
    }

    /// Puts a conduit that has just joined the line at its head.
    pub fn let_go_first(&mut self, id: ClientId) {
        if self
            .to_connect
            .back()
            .is_some_and(|(last, _)| last.client == id)
        {
            self.to_connect.rotate_right(1);
        }
    }

    /// Ends a client's conduit, if it has one.
    pub fn close(&mut self, id: ClientId) -> Option<Box<Conduit>> {
        let mut conduit = self.take_out(id)?;
        self.stray_loans.extend(conduit.loans.drain(..));
        self.open -= 1;
        if conduit.stage == Stage::Handshaking {
            self.handshakes -= 1;
            // One handshake can stall by itself. The upstream was there for as long as others ended.
            conduit.last_active = conduit.last_active.max(self.last_handshake);
        }
        self.changed.push_back(id);
        Some(conduit)
    }

    /// Lends a conduit to a caller that needs the rest of the server beside it.
    pub fn take_out(&mut self, id: ClientId) -> Option<Box<Conduit>> {
        self.by_client.get_mut(id).take()
    }

    pub fn put_back(&mut self, conduit: Box<Conduit>) {
        let id = conduit.id.client;
        *self.by_client.get_mut(id) = Some(conduit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_connects_in_turn_and_is_timed_from_then() {
        let client = |slot| ClientId {
            slot,
            generation: 0,
        };
        let mut conduits = Conduits::default();
        for slot in 0..1000 {
            conduits.open(client(slot), 0);
            conduits.route(
                client(slot),
                Endpoint {
                    host: "upstream".into(),
                    port: 1,
                },
            );
        }
        let begun = std::iter::from_fn(|| conduits.next_to_connect()).count();
        assert_eq!(begun, MOST_HANDSHAKES);

        conduits.close(client(0));
        let mut answered = conduits.take_out(client(1)).unwrap();
        conduits.note_input(&mut answered, 77);
        let begun = Vec::from_iter(std::iter::from_fn(|| conduits.next_to_connect()));
        assert_eq!(begun.len(), 2);
        assert_eq!(conduits.get(begun[1].0.client).unwrap().last_active, 77);
    }
}
