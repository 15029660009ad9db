//! All that a relay adds to the server's state, and the way to it from a [`Server`].

use std::collections::{BTreeMap, VecDeque};

use super::answers::Answers;
use super::by_slot::BySlot;
use super::held_rules::HeldRules;
use super::waiters::Waiters;
use crate::client::{ClientId, Wait};
use crate::relay::fleet::history::SharedHistory;
use crate::relay::{Event, Fence, Relay, ReservationId};
use crate::server::{Extensions, Server, Stop};

pub struct Handlers {
    pub relay: Relay,
    pub sessions: BySlot<Session>,
    pub waiters: Waiters,
    pub prefetches: Prefetches,
    pub held_rules: HeldRules,
    /// Takes the events that concern conduits. Only with pass-through.
    pub listener: Option<Listener>,
    /// Only with `history-store upstream`.
    pub store: Option<SharedHistory>,
}

pub type Listener = fn(&mut Server, &Event);

/// What one client waits for from the upstream.
#[derive(Default)]
pub struct Session {
    /// The replies that it is owed.
    pub answers: Option<Box<Answers>>,
    /// The subscriptions that its command is about to make.
    pub reserving: Option<Reserving>,
    /// Its command may list this relay's channels, but not the upstream's.
    pub lists_only_here: bool,
    pub fenced: Option<Fenced>,
    /// The further fence that a request has taken, with the count of requests before that one.
    pub refenced: Option<(u64, Fence)>,
    /// It has had a subscription that may bring keyspace notifications.
    pub hears_key_events: bool,
}

/// The fence that a client has last asked for.
#[derive(Clone, Copy)]
pub struct Fenced {
    pub fence: Fence,
    /// How many bytes had been read from the client by then.
    pub bytes_in: u64,
    /// A command has been passed since. Its reply may show the effects of later publishers.
    pub has_passed_a_command: bool,
}

/// The reservation of the command that a client is parked at.
pub struct Reserving {
    pub id: ReservationId,
    /// The position of the first argument that is not reserved yet.
    pub next_argument: usize,
}

#[derive(Default)]
pub struct Prefetches {
    /// Clients whose SUBSCRIBE has just begun to wait. Their input can be seen once they are parked.
    pub due: VecDeque<ClientId>,
    pub held: BTreeMap<ClientId, Prefetch>,
}

/// The names that wait in a client's input.
pub struct Prefetch {
    pub reservation: ReservationId,
    /// The client's count of commands once it has run all that were looked at.
    pub until: u64,
}

impl Handlers {
    pub fn new(relay: Relay) -> Self {
        Self {
            relay,
            sessions: BySlot::default(),
            waiters: Waiters::default(),
            prefetches: Prefetches::default(),
            held_rules: HeldRules::default(),
            listener: None,
            store: None,
        }
    }

    /// For code that runs only in a relay. It borrows none of the rest of the server.
    #[inline]
    pub fn of(extensions: &mut Extensions) -> &mut Self {
        extensions.get_mut().expect("the server is a relay")
    }

    pub fn has_work(&self) -> bool {
        let relay = &self.relay;
        let is_untidy =
            relay.subscriptions.has_released_reservations() || relay.subscriptions.is_reconciling();
        is_untidy || relay.has_events() || !self.prefetches.due.is_empty()
    }
}

impl Relay {
    /// For code that runs only in a relay.
    #[inline]
    pub fn of(server: &mut Server) -> &mut Self {
        &mut Handlers::of(&mut server.extensions).relay
    }

    /// `None` unless the server is a relay.
    #[inline]
    pub fn find(server: &Server) -> Option<&Self> {
        Some(&server.extensions.get::<Handlers>()?.relay)
    }
}

pub fn set_listener(server: &mut Server, listener: Listener) {
    Handlers::of(&mut server.extensions).listener = Some(listener);
}

/// The client must be connected.
#[inline]
pub fn session(server: &mut Server, id: ClientId) -> &mut Session {
    Handlers::of(&mut server.extensions).sessions.get_mut(id)
}

/// Whether a client is owed replies by the link.
#[inline]
pub fn link_owes(server: &Server, id: ClientId) -> bool {
    let handlers = server.extensions.get::<Handlers>();
    let answers = handlers.and_then(|it| it.sessions.get(id)?.answers.as_ref());
    answers.is_some_and(|answers| !answers.is_complete())
}

/// Parks a command that has begun, until the relay [`wake`]s its client.
pub fn suspend(next_argument: usize) -> Stop {
    let until = Wait::Extension;
    Stop::Suspend {
        until,
        next_argument,
    }
}

/// Has a client's request taken again, if it waits for the relay.
pub fn wake(server: &mut Server, id: ClientId) {
    if server.clients[id].phase.waits_for() == Some(Wait::Extension) {
        server.clients.wake(id);
    }
}
