//! Failing as Redis fails: what becomes of requests while the upstream is away.
//!
//! Client libraries survive a closed connection: they connect again, and send again what had no
//! answer. An error reply reaches the application, which often dies of it. So a request waits for
//! at most `upstream-timeout`, and then its client is closed. `upstream-loss keep` asks for errors.

use super::state::{Handlers, session};
use super::waiters::{Need, Waiter};
use crate::client::{ClientId, Reason, Wait};
use crate::config::Loss;
use crate::relay::Relay;
use crate::server::{HZ, Server, Stop};
use crate::time::{Nanos, SECOND};

/// Its request waited in vain, and has not run.
pub const TIMED_OUT: Reason = Reason::Unanswered("upstream-timeout");
/// Its request may or may not have run.
pub const LOST: Reason = Reason::Unanswered("upstream-lost");

pub fn prefers_errors(server: &Server) -> bool {
    server.config.upstream.loss == Loss::Keep
}

pub fn timeout(server: &Server) -> Nanos {
    Nanos::from(server.config.upstream.timeout) * SECOND
}

/// Has the upstream probed for a pause, if a request has `waited` for a good part of its time. The
/// link alone would show a pause only after its next heartbeat, which may be too late.
pub fn suspect_pause(server: &mut Server, waited: Nanos) {
    if waited >= timeout(server) / 4 {
        Relay::of(server).topology.suspect_pause();
    }
}

/// Closes a client once it has the replies that it can still be given, and records why.
pub fn give_up(server: &mut Server, id: ClientId, reason: Reason) {
    if server.clients[id].is_open() {
        server.clients.record_eviction(id, reason, 0);
        server.close_after_reply(id);
    }
}

/// How many clients have been given up.
pub fn clients_closed(server: &Server) -> u64 {
    let evictions = &server.clients.evictions;
    evictions.count(TIMED_OUT) + evictions.count(LOST)
}

/// Closes a client whose request comes too late for a server that is shutting down.
pub fn turn_away(server: &mut Server, id: ClientId) -> Stop {
    server.close_after_reply(id);
    Stop::Retry(Wait::Turn)
}

/// Parks a request that has found no way upstream, `since` the given time.
pub fn wait_for_connection(server: &mut Server, id: ClientId, since: Nanos) -> Stop {
    start_waiting(server, id, Need::Connection, since);
    Stop::Retry(Wait::Extension)
}

pub fn start_waiting(server: &mut Server, id: ClientId, need: Need, since: Nanos) {
    let waiter = Waiter {
        need,
        since,
        finished_requests: server.clients[id].traffic.commands,
    };
    Handlers::of(&mut server.extensions).waiters.add(id, waiter);
}

/// Takes note that a request has found its way, though it may yet wait for something else.
#[inline]
pub fn stop_waiting(server: &mut Server, id: ClientId) {
    Handlers::of(&mut server.extensions).waiters.remove(id);
}

/// Has the requests that wait for a connection tried again, if the link has just come up.
pub fn follow_link(server: &mut Server) {
    let handlers = Handlers::of(&mut server.extensions);
    if handlers.waiters.note_link(handlers.relay.topology.is_up()) {
        retry_all(server);
    }
}

pub fn retry_all(server: &mut Server) {
    for (id, waiter) in parked_waiters(server) {
        if waiter.need == Need::Connection {
            server.clients.wake(id);
        }
    }
}

/// Closes the clients whose time is up, and lets the others try again.
pub fn cron(server: &mut Server) {
    let is_up = Relay::of(server).topology.is_up();
    let run = server.now() * HZ as Nanos / SECOND;
    for (id, waiter) in parked_waiters(server) {
        // Without a link an attempt is unlikely to work, so each client makes only one a second.
        let may_retry = is_up || (run + Nanos::from(id.slot)).is_multiple_of(HZ as Nanos);
        match waiter.need {
            Need::Connection if dials_in_vain(server, waiter) => give_up(server, id, TIMED_OUT),
            Need::Connection if may_retry => server.clients.wake(id),
            Need::Confirmation if !prefers_errors(server) && subscribes_in_vain(server, id) => {
                give_up(server, id, TIMED_OUT);
            }
            Need::Counts if !prefers_errors(server) && counts_in_vain(server, waiter) => {
                give_up(server, id, TIMED_OUT);
            }
            Need::Connection | Need::Confirmation | Need::Counts => {}
        }
    }
}

/// Whether a client's SUBSCRIBE has waited its time for an upstream that is away.
pub fn subscribes_in_vain(server: &mut Server, id: ClientId) -> bool {
    let waiter = Handlers::of(&mut server.extensions).waiters.get(id);
    let is_overdue = waiter.is_some_and(|waiter| is_overdue(server, waiter));
    let Some(reserving) = &session(server, id).reserving else {
        return false;
    };
    let reservation = reserving.id;
    let relay = Relay::of(server);
    is_overdue
        && relay.subscriptions.is_cut_off()
        && relay.subscriptions.missing_from(reservation) > 0
}

/// No link is opened during a shutdown, so there is then nothing to wait for.
fn counts_in_vain(server: &mut Server, waiter: Waiter) -> bool {
    suspect_pause(server, server.now() - waiter.since);
    let is_late = dials_in_vain(server, waiter) || server.is_shutting_down();
    is_late && Relay::of(server).cannot_count()
}

/// A pause may hold back even the login on a new connection, and is waited out however long it lasts.
fn dials_in_vain(server: &mut Server, waiter: Waiter) -> bool {
    is_overdue(server, waiter) && !Relay::of(server).topology.was_paused_lately()
}

fn is_overdue(server: &Server, waiter: Waiter) -> bool {
    server.now() - waiter.since >= timeout(server)
}

/// Also forgets those whose wait is over.
fn parked_waiters(server: &mut Server) -> Vec<(ClientId, Waiter)> {
    let waiters = &mut Handlers::of(&mut server.extensions).waiters;
    let mut parked = waiters.all();
    parked.retain(|&(id, waiter)| match server.clients.get(id) {
        Some(client) if client.is_open() && client.traffic.commands == waiter.finished_requests => {
            client.phase.waits_for() == Some(Wait::Extension)
        }
        _ => {
            waiters.remove(id);
            false
        }
    });
    parked
}
