//! Subscribes upstream ahead of a pipeline of SUBSCRIBEs.
//!
//! Each of those waits for the upstream, and a client's commands run one at a time, so a thousand
//! would take a thousand round trips. So while one waits, the names of those behind it in the input
//! are reserved too. They then run as they always do, and find their names confirmed.

use super::names::{is_local, kind_of};
use super::state::{Handlers, Prefetch, session};
use crate::client::ClientId;
use crate::command_table::flag::SUBSCRIBES;
use crate::commands::permission;
use crate::relay::{Relay, ReservationId};
use crate::resp::{Argv, Limits, Parsed, Parser};
use crate::server::Server;
use crate::work::Work;

/// How far one look ahead goes. It is a millisecond or two of work.
const MOST_BYTES: usize = 128 * 1024;
const MOST_ARGUMENTS: usize = 2048;

/// Notes that a client's SUBSCRIBE has to wait.
pub fn schedule(server: &mut Server, id: ClientId) {
    let commands = server.clients[id].traffic.commands;
    let handlers = Handlers::of(&mut server.extensions);
    let last = handlers.prefetches.held.get(&id);
    if last.is_none_or(|prefetch| commands >= prefetch.until) {
        handlers.prefetches.due.push_back(id);
    }
}

/// Looks ahead for the clients that wait, until the deadline.
pub fn run(server: &mut Server) {
    while let Some(id) = Handlers::of(&mut server.extensions)
        .prefetches
        .due
        .pop_front()
    {
        let is_waiting = server.clients.get(id).is_some_and(|it| it.is_open())
            && session(server, id).reserving.is_some();
        if is_waiting && let Some(query) = server.clients[id].query.take() {
            let behind = &query.pending()[query.parser.parsed_len()..];
            look_ahead(server, id, &behind[..behind.len().min(MOST_BYTES)]);
            server.clients[id].query = Some(query);
        }
        if server.charge(Work::REQUEST) {
            break;
        }
    }
}

fn look_ahead(server: &mut Server, id: ClientId, mut input: &[u8]) {
    if input.is_empty() || server.is_out_of_memory() {
        return;
    }
    let limits = Limits {
        max_bulk_len: MOST_BYTES,
        authenticated: true,
    };
    let mut prefetch = Prefetch {
        reservation: Relay::of(server).subscriptions.open_reservation(None),
        until: server.clients[id].traffic.commands + 1,
    };
    let mut parser = Parser::default();
    let mut arguments = 0;
    while parser.parse(input, limits) == Ok(Parsed::Request) {
        let argv = parser.argv(input);
        arguments += argv.len().max(1);
        if arguments > MOST_ARGUMENTS {
            break;
        }
        if argv.len() > 1 {
            reserve_names(server, id, &argv, prefetch.reservation);
        }
        prefetch.until += 1;
        input = &input[parser.reset()..];
    }
    server.note_work(Work::SUBSCRIPTION * arguments);
    let handlers = Handlers::of(&mut server.extensions);
    if let Some(last) = handlers.prefetches.held.insert(id, prefetch) {
        handlers.relay.subscriptions.release(last.reservation);
    }
}

/// Only if the request subscribes, and the client's present user may.
fn reserve_names(server: &mut Server, id: ClientId, argv: &Argv, reservation: ReservationId) {
    let Ok(number) = server.commands.lookup(argv) else {
        return;
    };
    let command = server.commands[number];
    let user = server.clients[id].user;
    if !command.has(SUBSCRIBES) || permission(server, user, number, argv).is_err() {
        return;
    }
    let kind = kind_of(command);
    for name in argv.from(1) {
        let name = server.pubsub.real_name(kind, name);
        if !is_local(server, kind, name) {
            Relay::of(server)
                .subscriptions
                .reserve(reservation, kind, name);
        }
    }
}

/// Lets go of the names of each client that has run past them, or never will.
pub fn release_used(server: &mut Server) {
    let handlers = Handlers::of(&mut server.extensions);
    handlers.prefetches.held.retain(|&id, prefetch| {
        let client = server.clients.get(id);
        let is_ahead =
            client.is_some_and(|it| it.is_open() && it.traffic.commands < prefetch.until);
        if !is_ahead {
            handlers.relay.subscriptions.release(prefetch.reservation);
        }
        is_ahead
    });
}
