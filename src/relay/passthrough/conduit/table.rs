//! All the conduits, and the queues through which they ask the scheduler for attention.

use std::collections::VecDeque;

use super::{Conduit, ConduitId};
use crate::client::ClientId;
use crate::config::Endpoint;
use crate::relay::handlers::BySlot;
use crate::time::Nanos;

#[derive(Default)]
pub struct Conduits {
    /// Conduits that need a connection.
    pub to_connect: VecDeque<(ConduitId, Endpoint)>,
    /// Clients whose conduit has something new to write, or is gone.
    pub changed: VecDeque<ClientId>,

    by_client: BySlot<Option<Box<Conduit>>>,
    open: usize,
    opened: u64,
}

impl Conduits {
    pub fn len(&self) -> usize {
        self.open
    }

    /// Takes the next of [`Self::to_connect`] that has not ended in the meantime.
    pub fn next_to_connect(&mut self) -> Option<(ConduitId, Endpoint)> {
        loop {
            let (id, endpoint) = self.to_connect.pop_front()?;
            if self.get(id.client).is_some_and(|it| it.id == id) {
                return Some((id, endpoint));
            }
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

    /// Ends a client's conduit, if it has one.
    pub fn close(&mut self, id: ClientId) -> Option<Box<Conduit>> {
        let conduit = self.take_out(id)?;
        self.open -= 1;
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
