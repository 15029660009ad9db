//! All that pass-through adds to a relay's state, and the way to it from a [`Server`].

use std::collections::{BTreeMap, VecDeque};

use super::catalog::Catalog;
use super::conduit::keepalive::Keepalive;
use super::conduit::{Conduit, Conduits};
use crate::client::ClientId;
use crate::config::{Credentials, Endpoint};
use crate::relay::handlers::BySlot;
use crate::relay::{Canary, Fence, MARKERS};
use crate::server::{Extensions, Handler, Server};
use crate::time::Nanos;

pub struct Passthrough {
    pub conduits: Conduits,
    pub keepalive: Keepalive,
    pub marker_channel: MarkerChannel,
    pub catalog: Catalog,
    pub sessions: BySlot<Session>,
    /// By row of the command table: the handler that it had before.
    pub local_handlers: Vec<Option<Handler>>,
    /// The clients that would have been sent more, if it were not held.
    pub held_back: VecDeque<ClientId>,
    /// The clients whose held output waits for a fence on the link, oldest first.
    pub link_fences: VecDeque<(Fence, ClientId)>,
    /// By client: the one whose conduit its CLIENT TRACKING ... REDIRECT waits for.
    pub awaited_targets: BTreeMap<ClientId, ClientId>,
    /// Where conduits lead, when that was last known.
    pub master: Option<Endpoint>,
    /// The relay's counts of these when they were last looked at.
    pub server_changes: u64,
    pub reconnects: u64,
    /// Some conduit waits to be told where.
    pub has_unrouted: bool,
    pub has_warned_of_cluster: bool,
    /// When the log may next say that the upstream is full.
    pub next_warning: Nanos,
    /// A shutdown waits for passed commands, which may yet publish.
    pub is_draining: bool,
}

/// The relay's shard channel for markers.
pub struct MarkerChannel {
    pub name: Vec<u8>,
    pub subscription: Subscription,
    /// The number of the last marker on any conduit.
    pub sent: u64,
    /// The clients whose conduits had stopped for a marker, and may go on.
    pub resumable: Vec<ClientId>,
}

/// The link subscribes to that channel when a client first needs a marker.
pub enum Subscription {
    Absent { next_attempt: Nanos },
    Asked { waiters: Vec<ClientId> },
    Confirmed,
}

/// What outlasts a client's conduits.
#[derive(Default)]
pub struct Session {
    /// What the client last logged in with.
    pub login: Option<Box<Login>>,
    pub refusal: Option<Box<Refusal>>,
    /// The upstream's reply to the question of a suspended command.
    pub answer: Option<Vec<u8>>,
    /// A conduit has been opened and closed just for a question of its.
    pub has_asked: bool,
    pub canary: Option<CanaryAhead>,
}

/// The canary for the markers of a client's requests, as far as its first `bytes_in`.
#[derive(Clone, Copy)]
pub struct CanaryAhead {
    pub canary: Canary,
    pub bytes_in: u64,
}

pub struct Login {
    pub credentials: Credentials,
    /// Until then, a refusal by the upstream is taken to mean that they were wrong from the start.
    pub fresh_until: Nanos,
}

/// Why the last conduit could not be opened. The rest of a pipeline gets the same error.
pub struct Refusal {
    pub error: Vec<u8>,
    /// Since when the upstream had been waited for.
    pub since: Nanos,
    /// When a command first got it.
    pub told_at: Option<Nanos>,
}

impl Passthrough {
    pub fn new(catalog: Catalog, local_handlers: Vec<Option<Handler>>, run_id: &str) -> Self {
        Self {
            conduits: Conduits::default(),
            keepalive: Keepalive::default(),
            marker_channel: MarkerChannel {
                name: [MARKERS, run_id.as_bytes()].concat(),
                subscription: Subscription::Absent { next_attempt: 0 },
                sent: 0,
                resumable: Vec::new(),
            },
            catalog,
            sessions: BySlot::default(),
            local_handlers,
            held_back: VecDeque::new(),
            link_fences: VecDeque::new(),
            awaited_targets: BTreeMap::new(),
            master: None,
            server_changes: 0,
            reconnects: 0,
            has_unrouted: false,
            has_warned_of_cluster: false,
            next_warning: 0,
            is_draining: false,
        }
    }

    /// For code that runs only with pass-through. It borrows none of the rest of the server.
    #[inline]
    pub fn of(extensions: &mut Extensions) -> &mut Self {
        extensions.get_mut().expect("pass-through is on")
    }

    pub fn has_work(&self) -> bool {
        !self.held_back.is_empty()
            || !self.conduits.stray_loans.is_empty()
            || !self.marker_channel.resumable.is_empty()
    }

    /// Drops all that is kept of a client.
    pub fn forget(&mut self, id: ClientId) {
        self.conduits.close(id);
        *self.sessions.get_mut(id) = Session::default();
    }
}

impl MarkerChannel {
    pub fn of(server: &mut Server) -> &mut Self {
        &mut Passthrough::of(&mut server.extensions).marker_channel
    }
}

impl Conduits {
    /// For code that runs only with pass-through.
    #[inline]
    pub fn of(server: &mut Server) -> &mut Self {
        &mut Passthrough::of(&mut server.extensions).conduits
    }

    /// `None` unless the server is a relay with pass-through.
    #[inline]
    pub fn find(server: &Server) -> Option<&Self> {
        Some(&server.extensions.get::<Passthrough>()?.conduits)
    }
}

/// The client must be connected.
#[inline]
pub fn session_of(server: &mut Server, id: ClientId) -> &mut Session {
    Passthrough::of(&mut server.extensions).sessions.get_mut(id)
}

#[inline]
pub fn conduit_of(server: &Server, id: ClientId) -> Option<&Conduit> {
    Conduits::find(server)?.get(id)
}

/// The conduit of a client that has one, to add to its output.
#[inline]
pub fn sender(server: &mut Server, id: ClientId) -> &mut Conduit {
    Conduits::of(server).sender(id)
}

/// How many more bytes a client can take from its conduit.
pub fn conduit_room(server: &Server, id: ClientId) -> usize {
    /// One read takes this much, and none is made while the client has as much yet to be sent.
    const WINDOW: usize = 128 * 1024;
    let Some(conduit) = conduit_of(server, id) else {
        return 0;
    };
    let clients = &server.clients;
    let client = &clients[id];
    // Our own reading must not get a client cut.
    let window = WINDOW.min(clients.limits.of(client).lowest() / 4);
    let has_room = conduit.sent_at < client.traffic.bytes_out + window as u64;
    if has_room && client.is_connected() {
        window
    } else {
        0
    }
}
