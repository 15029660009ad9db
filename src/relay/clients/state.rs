//! All that a relay adds to the server's state, and the way to it from a [`Server`].

use super::answers::Answers;
use crate::client::ClientId;
use crate::relay::{ClaimId, Relay};
use crate::server::{Extension, Server};

pub struct State {
    pub relay: Relay,
    /// By client slot. A client's entry is cleared when its connection goes.
    sessions: Vec<Session>,
}

/// What one client waits for from the upstream.
#[derive(Default)]
pub struct Session {
    /// The replies that it is owed.
    pub answers: Option<Box<Answers>>,
    /// The subscriptions that its command is about to make.
    pub claiming: Option<Claiming>,
}

/// The claim of the command that a client is parked at.
pub struct Claiming {
    pub id: ClaimId,
    /// The position of the first argument that is not claimed yet.
    pub next_argument: usize,
}

impl State {
    pub fn new(relay: Relay) -> Self {
        Self {
            relay,
            sessions: Vec::new(),
        }
    }

    /// For code that runs only in a relay. It borrows none of the rest of the server.
    #[inline]
    pub fn of(extension: &mut Extension) -> &mut Self {
        let state = extension.state.downcast_mut();
        state.expect("the server is a relay")
    }

    /// The client must be connected, or else the slot may be another's.
    #[inline]
    pub fn session(&mut self, id: ClientId) -> &mut Session {
        let slot = id.slot as usize;
        if slot >= self.sessions.len() {
            self.sessions.resize_with(slot + 1, Session::default);
        }
        &mut self.sessions[slot]
    }
}

impl Server {
    /// `None` unless the server is a relay.
    pub fn as_relay(&self) -> Option<&Relay> {
        let state: &State = self.extension.state.downcast_ref()?;
        Some(&state.relay)
    }

    /// For code that runs only in a relay.
    #[inline]
    pub fn relay(&mut self) -> &mut Relay {
        &mut State::of(&mut self.extension).relay
    }

    #[inline]
    pub(super) fn session(&mut self, id: ClientId) -> &mut Session {
        State::of(&mut self.extension).session(id)
    }
}
