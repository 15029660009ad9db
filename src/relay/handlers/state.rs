//! All that a relay adds to the server's state, and the way to it from a [`Server`].

use std::collections::{BTreeMap, VecDeque};

use super::answers::Answers;
use crate::client::{ClientId, Clients};
use crate::relay::passthrough::Passthrough;
use crate::relay::{Relay, ReservationId};
use crate::server::{Extension, Server};

pub struct State {
    pub relay: Relay,
    pub passthrough: Option<Passthrough>,
    /// By client slot. A client's entry is cleared when its connection goes.
    sessions: Vec<Session>,
    /// Clients whose SUBSCRIBE has just begun to wait. Their input can be seen once they are parked.
    pub to_prefetch: VecDeque<ClientId>,
    pub prefetches: BTreeMap<ClientId, Prefetch>,
    pub held_rules: HeldRules,
}

/// The globs of the `history` rules, upstream.
#[derive(Default)]
pub struct HeldRules {
    pub present: Option<ReservationId>,
    /// Held until the upstream has answered for the present ones, so that no message falls between.
    pub earlier: Vec<ReservationId>,
    /// How many globs were not live when a subscription that may have stood in for them ended.
    pub missing_at_a_gap: usize,
    pub has_warned: bool,
}

/// The names that wait in a client's input.
pub struct Prefetch {
    pub reservation: ReservationId,
    /// The client's count of commands once it has run all that were looked at.
    pub until: u64,
}

/// What one client waits for from the upstream.
#[derive(Default)]
pub struct Session {
    /// The replies that it is owed.
    pub answers: Option<Box<Answers>>,
    /// The subscriptions that its command is about to make.
    pub reserving: Option<Reserving>,
}

/// The reservation of the command that a client is parked at.
pub struct Reserving {
    pub id: ReservationId,
    /// The position of the first argument that is not reserved yet.
    pub next_argument: usize,
}

impl State {
    pub fn new(relay: Relay) -> Self {
        Self {
            relay,
            passthrough: None,
            sessions: Vec::new(),
            to_prefetch: VecDeque::new(),
            prefetches: BTreeMap::new(),
            held_rules: HeldRules::default(),
        }
    }

    /// For code that runs only in a relay. It borrows none of the rest of the server.
    #[inline]
    pub fn of(extension: &mut Extension) -> &mut Self {
        let state = extension.state.downcast_mut();
        state.expect("the server is a relay")
    }

    pub fn has_work(&self) -> bool {
        let relay = &self.relay;
        let is_untidy = relay.has_released_reservations() || relay.is_reconciling();
        is_untidy || relay.has_events() || !self.to_prefetch.is_empty()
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

    /// `None` unless the server is a relay with pass-through.
    #[inline]
    pub fn as_passthrough(&self) -> Option<&Passthrough> {
        let state: &State = self.extension.state.downcast_ref()?;
        state.passthrough.as_ref()
    }

    /// For code that runs only with pass-through.
    #[inline]
    pub fn passthrough(&mut self) -> &mut Passthrough {
        self.passthrough_and_clients().0
    }

    #[inline]
    pub fn passthrough_and_clients(&mut self) -> (&mut Passthrough, &Clients) {
        let passthrough = State::of(&mut self.extension).passthrough.as_mut();
        (passthrough.expect("pass-through is on"), &self.clients)
    }

    #[inline]
    pub(super) fn session(&mut self, id: ClientId) -> &mut Session {
        State::of(&mut self.extension).session(id)
    }
}
