//! The ways in which a conduit ends: its client leaves, it is lost, the master changes, it falls
//! silent, or the server shuts down.
//!
//! A client whose commands have run on it is closed with it, since its SELECT and WATCH are gone
//! and nobody knows what became of its last requests. Nothing is ever sent a second time.

use log::debug;

use super::conduit::keepalive::{Keepalive, SHORTEST_PERIOD};
use super::conduit::{Conduit, Conduits, Expect, Multi, Patience};
use super::loans::{write_off_if_overdue, write_off_if_unread};
use super::opening::{UNREACHABLE, warn_of_cluster};
use super::state::{Passthrough, Refusal, conduit_of, conduit_room, sender, session_of};
use crate::client::{ClientId, Life};
use crate::relay::handlers::{outage, wake};
use crate::relay::{Master, Relay};
use crate::server::Server;
use crate::time::{MILLISECOND, Nanos, SECOND};

/// A conduit that only carries questions is kept this long for the next.
const KEPT_FOR_QUESTIONS: Nanos = 2 * SECOND;
/// A command that may block is taken to have done so after this much silence.
const TAKEN_FOR_BLOCKED: Nanos = 250 * MILLISECOND;

/// Gives up a client's conduit, whose connection failed or could not be made.
pub fn lose_conduit(server: &mut Server, id: ClientId, reason: &str) {
    fail(server, id, reason, UNREACHABLE.as_bytes());
}

/// Takes note that a parked client has closed its connection, which is not read from for now.
///
/// Behind a blocking command that could be for ever, so the upstream is shown the end of the input.
/// If it answers all the same, nothing had blocked, and the client's other requests still run,
/// on a new conduit. If they need this one's state, it is first given a moment to answer.
pub fn notice_hang_up(server: &mut Server, id: ClientId) {
    let now = server.now();
    // This is said at each visit, and a change to the conduit can bring the next visit about.
    if !is_blocked(server, id) || conduit_of(server, id).is_some_and(|it| it.is_ending) {
        return;
    }
    let conduit = Conduits::of(server).conduit(id).expect("it is blocked");
    conduit.has_hung_up = true;
    let has_blocked = !conduit.has_moved && now - conduit.last_active >= TAKEN_FOR_BLOCKED;
    if has_blocked || !conduit.has_state() {
        sender(server, id).is_ending = true;
    }
}

/// Ends a conduit, and its client if that depends on it. If not, a command that waits gets `error`.
pub fn fail(server: &mut Server, id: ClientId, reason: &str, error: &[u8]) {
    let Some(conduit) = Conduits::of(server).close(id) else {
        return;
    };
    debug!(
        "The upstream connection of {} has ended: {reason}",
        server.clients[id]
    );
    if !conduit.is_in_use && (conduit.awaited.len() > 0 || conduit.keeps_client_waiting()) {
        session_of(server, id).refusal = Some(Box::new(Refusal {
            error: error.into(),
            since: conduit.last_active,
            told_at: None,
        }));
    }
    let has_timed_out = has_timed_out(server, id, &conduit);
    let is_expected = has_timed_out || conduit.is_ending;
    if !conduit.is_in_use || (is_expected && conduit.is_replaceable()) {
        // Whatever its request waited for here will not come.
        wake(server, id);
        return server.clients.schedule_visit(id);
    }

    if has_timed_out {
        let quiet = server.now() - conduit.last_active;
        Passthrough::of(&mut server.extensions)
            .keepalive
            .note_timeout(quiet);
    }
    if conduit.awaited.is_owed() && !conduit.is_ending {
        outage::give_up(server, id, outage::LOST);
    }
    if conduit.is_inside_value() {
        // What waits behind the reply would be taken for the rest of it.
        server.clients.close_async(id);
        server.kill(id);
    } else {
        server.close_after_reply(id);
        server.clients.schedule_visit(id);
    }
}

/// Whether a conduit that has ended looks like a victim of the upstream's `timeout`, which would
/// have spared the subscriber that it belongs to.
fn has_timed_out(server: &mut Server, id: ClientId, conduit: &Conduit) -> bool {
    let quiet = server.now() - conduit.last_active;
    let was_idle = conduit.awaited.len() == 0 && !conduit.has_moved && quiet >= SHORTEST_PERIOD / 2;
    was_idle && server.clients[id].is_listening() && Relay::of(server).topology.is_up()
}

pub fn is_blocked(server: &Server, id: ClientId) -> bool {
    let conduit = conduit_of(server, id);
    conduit.is_some_and(|conduit| conduit.patience == Patience::Blocking)
}

/// A client that runs no more requests still gets its replies, but must take no more data. So the
/// upstream is shown the end of the input: it runs what came before, and gives up what blocks.
pub fn client_stopped(server: &mut Server, id: ClientId) {
    let conduit = conduit_of(server, id);
    if conduit.is_some_and(|conduit| conduit.patience >= Patience::Unknown) {
        sender(server, id).is_ending = true;
    }
}

/// Ends the conduits to a former master, and routes those that waited to hear of one.
pub fn follow_master(server: &mut Server) {
    let changes = Relay::of(server).topology.server_changes;
    let known = &mut Passthrough::of(&mut server.extensions).server_changes;
    if std::mem::replace(known, changes) != changes {
        for id in Conduits::of(server).clients() {
            lose_conduit(server, id, "the upstream's name leads to a new master");
        }
    }
    let (Some(relay), Some(passthrough)) =
        (Relay::find(server), server.extensions.get::<Passthrough>())
    else {
        return;
    };
    let is_cluster = relay.topology.is_cluster();
    let master = match relay.topology.master() {
        Master::Pending => return,
        Master::At(master) if passthrough.master.as_ref() != Some(master) => Some(master.clone()),
        Master::Cluster if !passthrough.has_warned_of_cluster => {
            warn_of_cluster(server);
            None
        }
        _ if !passthrough.has_unrouted => return,
        Master::At(master) => Some(master.clone()),
        Master::Unknown | Master::Cluster => None,
    };
    for id in Conduits::of(server).clients() {
        let conduit = conduit_of(server, id).expect("it was listed");
        match (&conduit.endpoint, &master) {
            (Some(old), Some(new)) if old != new => lose_conduit(server, id, "the master changed"),
            (Some(_), _) => {}
            (None, Some(master)) => Conduits::of(server).route(id, master.clone()),
            (None, None) if !is_cluster => lose_conduit(server, id, "no master is known"),
            // Its command will find out why.
            (None, None) => {
                Conduits::of(server).close(id);
                wake(server, id);
            }
        }
    }
    Passthrough::of(&mut server.extensions).has_unrouted = false;
    Passthrough::of(&mut server.extensions).master = master;
}

/// A link that was lost may have come back at a new master, while the old one keeps its conduits.
/// What they publish there would reach nobody, so each is to ask for its server's role.
fn follow_link(server: &mut Server, clients: &[ClientId]) {
    let relay = Relay::of(server);
    let reconnects = relay.topology.counters.reconnects;
    let is_at_master = relay.identity().is_some_and(|it| !it.is_replica);
    let passthrough = Passthrough::of(&mut server.extensions);
    if std::mem::replace(&mut passthrough.reconnects, reconnects) != reconnects {
        for &id in clients {
            let conduit = passthrough.conduits.conduit(id).expect("it was listed");
            conduit.is_older_than_link = is_at_master;
        }
    }
}

pub fn cron(server: &mut Server) {
    let clients = Conduits::of(server).clients();
    follow_link(server, &clients);
    let kept_alive = clients
        .iter()
        .filter(|&&id| must_stay_open(server, id))
        .count();
    if !Relay::of(server).topology.is_up() {
        // It was no timeout that closed those conduits, and the next upstream may have another.
        Passthrough::of(&mut server.extensions).keepalive = Keepalive::default();
    }
    let period = Passthrough::of(&mut server.extensions)
        .keepalive
        .period(kept_alive);
    for id in clients {
        if server.clients[id].is_connected() {
            visit(server, id, period);
        }
    }
    if Passthrough::of(&mut server.extensions).is_draining && !is_any_busy(server) {
        Passthrough::of(&mut server.extensions).is_draining = false;
        // What those commands published comes down the link ahead of this last heartbeat.
        Relay::of(server).wind_down();
    }
}

/// Whether a client's conduit has to be kept open however long the client is silent.
fn must_stay_open(server: &Server, id: ClientId) -> bool {
    let conduit = conduit_of(server, id);
    server.clients[id].is_listening() && conduit.is_some_and(|it| !it.is_replaceable())
}

fn visit(server: &mut Server, id: ClientId, keepalive_period: Nanos) {
    let now = server.now();
    let timeout = outage::timeout(server);
    let is_linked = Relay::of(server).topology.is_up();
    let is_paused = Relay::of(server).topology.was_paused_lately();
    let is_held_up = conduit_room(server, id) == 0;
    let conduits = &mut Passthrough::of(&mut server.extensions).conduits;
    conduits.spare_wait_in_line(id);
    let client = &server.clients[id];
    let conduit = conduits.conduit(id).expect("it was listed");
    if std::mem::take(&mut conduit.has_moved) || is_held_up {
        conduit.last_active = now;
        conduit.commands_seen = client.traffic.commands;
    }
    let quiet = now - conduit.last_active;

    if conduit.has_hung_up {
        notice_hang_up(server, id);
    }
    write_off_if_unread(server, id);
    write_off_if_overdue(server, id, quiet);
    let conduits = &mut Passthrough::of(&mut server.extensions).conduits;
    let client = &server.clients[id];
    let conduit = conduits.conduit(id).expect("it was listed");

    if conduit.awaited.len() > 0 || conduit.is_ending {
        // While the link gets answers, the upstream is there and only holds the command back.
        // A pause may hold back even the login.
        let is_held = is_paused || (is_linked && conduit.is_in_use);
        let is_late = conduit.patience == Patience::Prompt && !is_held;
        if quiet >= timeout && (is_late || conduit.is_ending || client.life() == Life::Draining) {
            lose_conduit(server, id, "no answer within upstream-timeout");
        } else if !conduit.is_in_use {
            outage::suspect_pause(server, quiet);
        }
    } else if !conduit.is_in_use {
        if quiet >= KEPT_FOR_QUESTIONS {
            conduits.close(id);
        }
    } else if conduit.is_older_than_link && matches!(conduit.multi, Multi::Closed) {
        conduit.is_older_than_link = false;
        conduits.sender(id).send(&[b"HELLO"], Expect::Role);
    } else if quiet >= SHORTEST_PERIOD {
        conduit.shrink();
        // The upstream's `timeout` must not take a client for idle that only talks to us.
        let is_due = if client.is_listening() {
            !conduit.is_replaceable() && quiet >= keepalive_period
        } else {
            client.traffic.commands != conduit.commands_seen
        };
        if is_due && matches!(conduit.multi, Multi::Closed) {
            // Unlike PING, HELLO is open to every user.
            conduits.sender(id).send(&[b"HELLO"], Expect::Ignored);
        }
    }
}

/// Closes the clients that are blocked, so that no job is handed to a server on its way out.
pub fn begin_shutdown(server: &mut Server) {
    for id in Conduits::of(server).clients() {
        if is_blocked(server, id) {
            server.close_after_reply(id);
        }
    }
    Passthrough::of(&mut server.extensions).is_draining |= is_any_busy(server);
}

/// Whether no passed command can publish any more.
pub fn is_settled(server: &Server) -> bool {
    let passthrough = server.extensions.get::<Passthrough>();
    passthrough.is_none_or(|passthrough| !passthrough.is_draining)
}

/// Whether some conduit waits for the upstream, and not for its own client to read.
fn is_any_busy(server: &mut Server) -> bool {
    Conduits::of(server).clients().into_iter().any(|id| {
        let conduit = conduit_of(server, id);
        conduit.is_some_and(|conduit| conduit.awaited.is_owed()) && conduit_room(server, id) > 0
    })
}
