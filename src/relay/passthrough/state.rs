//! All that pass-through adds to a relay's state.

use std::collections::VecDeque;

use super::catalog::Catalog;
use super::conduit::{Conduit, ConduitId};
use crate::client::ClientId;
use crate::config::{Credentials, Endpoint};
use crate::server::Handler;
use crate::time::Nanos;

pub struct Passthrough {
    /// Conduits that need a connection.
    pub to_connect: VecDeque<(ConduitId, Endpoint)>,
    /// Clients whose conduit has something new to write, or is gone.
    pub changed: VecDeque<ClientId>,

    pub(in crate::relay) catalog: Catalog,
    /// By row of the command table: the handler that it had before.
    pub(in crate::relay) local_handlers: Vec<Option<Handler>>,
    /// Where conduits lead, when that was last known.
    pub(in crate::relay) master: Option<Endpoint>,
    /// Some conduit waits to be told where.
    pub(in crate::relay) has_unrouted: bool,
    pub(in crate::relay) has_warned_of_cluster: bool,
    /// A shutdown waits for passed commands, which may yet publish.
    pub(in crate::relay) is_draining: bool,
    /// By client slot. A client's entry is cleared when its connection goes.
    sessions: Vec<Session>,
    open: usize,
    opened: u64,
}

#[derive(Default)]
pub(in crate::relay) struct Session {
    pub conduit: Option<Box<Conduit>>,
    /// What the client last logged in with.
    pub login: Option<Box<Credentials>>,
    pub refusal: Option<Box<Refusal>>,
    /// The upstream's reply to the question of a suspended command.
    pub answer: Option<Vec<u8>>,
    /// A conduit has been opened and closed just for a question of its.
    pub has_asked: bool,
}

/// Why the last conduit could not be opened. The rest of a pipeline gets the same error.
pub(in crate::relay) struct Refusal {
    pub error: Vec<u8>,
    /// When a command first got it.
    pub told_at: Option<Nanos>,
}

impl Passthrough {
    pub(in crate::relay) fn new(catalog: Catalog, local_handlers: Vec<Option<Handler>>) -> Self {
        Self {
            to_connect: VecDeque::new(),
            changed: VecDeque::new(),
            catalog,
            local_handlers,
            master: None,
            has_unrouted: false,
            has_warned_of_cluster: false,
            is_draining: false,
            sessions: Vec::new(),
            open: 0,
            opened: 0,
        }
    }

    /// How many conduits there are.
    pub fn connections(&self) -> usize {
        self.open
    }

    /// Takes the next of [`Self::to_connect`] that has not ended in the meantime.
    pub fn next_to_connect(&mut self) -> Option<(ConduitId, Endpoint)> {
        loop {
            let (id, endpoint) = self.to_connect.pop_front()?;
            if self.conduit(id.client).is_some_and(|it| it.id == id) {
                return Some((id, endpoint));
            }
        }
    }

    /// The client must be connected, or else the slot may be another's.
    #[inline]
    pub(in crate::relay) fn session(&mut self, id: ClientId) -> &mut Session {
        let slot = id.slot as usize;
        if slot >= self.sessions.len() {
            self.sessions.resize_with(slot + 1, Session::default);
        }
        &mut self.sessions[slot]
    }

    /// The conduit of a client, which may be gone.
    #[inline]
    pub fn conduit(&mut self, id: ClientId) -> Option<&mut Conduit> {
        let session = self.sessions.get_mut(id.slot as usize)?;
        let conduit = session.conduit.as_deref_mut();
        conduit.filter(|conduit| conduit.id.client == id)
    }

    /// The conduit of a client that has one, to add to its output.
    #[inline]
    pub(in crate::relay) fn sender(&mut self, id: ClientId) -> &mut Conduit {
        let conduit = self.sessions[id.slot as usize].conduit.as_mut();
        let conduit = conduit.expect("the client has a conduit");
        if !std::mem::replace(&mut conduit.is_changed, true) {
            self.changed.push_back(id);
        }
        conduit
    }

    pub(in crate::relay) fn conduits(&self) -> impl Iterator<Item = &Conduit> {
        let sessions = self.sessions.iter();
        sessions.filter_map(|session| session.conduit.as_deref())
    }

    /// The clients that have a conduit, for a caller that is about to change them.
    pub(in crate::relay) fn clients(&self) -> Vec<ClientId> {
        self.conduits().map(|conduit| conduit.id.client).collect()
    }

    /// Gives a client a new conduit, which leads nowhere yet.
    pub(in crate::relay) fn open(&mut self, client: ClientId, now: Nanos) {
        self.close(client);
        self.open += 1;
        self.opened += 1;
        let serial = self.opened as u32;
        let conduit = Conduit::new(ConduitId { client, serial }, now);
        self.session(client).conduit = Some(Box::new(conduit));
    }

    /// Ends a client's conduit, if it has one.
    pub(in crate::relay) fn close(&mut self, id: ClientId) -> Option<Box<Conduit>> {
        let conduit = self.session(id).conduit.take()?;
        self.open -= 1;
        self.changed.push_back(id);
        Some(conduit)
    }

    /// Drops all that is kept of a client.
    pub fn forget(&mut self, id: ClientId) {
        self.close(id);
        *self.session(id) = Session::default();
    }
}
