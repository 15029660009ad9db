//! SUBSCRIBE, PSUBSCRIBE and SSUBSCRIBE in a relay.
//!
//! The command waits until the upstream has confirmed every name, and only then runs as it always
//! does. So a subscription is live once the client sees it confirmed.

use super::history::{follow_rules, glob_for, refuse_views};
use super::names::{is_local, refuse_reserved};
use super::order::{is_behind, would_split};
use super::outage::start_waiting;
use super::prefetch;
use super::state::{Handlers, Reserving, session, suspend};
use super::store;
use super::waiters::Need;
use crate::client::{ClientId, Kind};
use crate::commands;
use crate::relay::subscriptions::may_hear_key_events;
use crate::relay::{Relay, ReservationId, ReservationStatus};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};
use crate::work::Work;

const NOT_SUBSCRIBED: &str = "ERR The upstream has not confirmed the subscription";

pub fn subscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    follow_rules(server);
    if argv.resumed_at().is_none() {
        argv.from(1).try_for_each(refuse_reserved)?;
        commands::check_names(server, argv, kind)?;
        refuse_views(server, id, argv, kind)?;
    }
    if server.clients[id].phase.is_executing() {
        // EXEC has reserved the names. SSUBSCRIBE it leaves to the usual handler to refuse.
        let is_live = |name| {
            let name = server.pubsub.real_name(kind, name);
            is_local(server, kind, name) || Relay::of(server).subscriptions.is_live(kind, name)
        };
        if kind != Kind::Shard && !argv.from(1).all(is_live) {
            return Err(NOT_SUBSCRIBED.into());
        }
        return commands::subscribe(server, id, argv, kind);
    }
    reserve_arguments(server, id, argv, kind)?;
    let next_argument = argv.resumed_at().unwrap_or(1);
    let mut confirmation = wait_to_subscribe(server, id, kind, next_argument);
    if confirmation.is_ok() && would_split(server, id) {
        confirmation = Err(suspend(next_argument));
    }
    if matches!(confirmation, Err(Stop::Suspend { .. })) {
        prefetch::schedule(server, id);
    }
    let outcome = confirmation.and_then(|()| commands::subscribe(server, id, argv, kind));
    if !matches!(outcome, Err(Stop::Suspend { .. })) {
        release_reservation(server, id);
    }
    outcome
}

/// Reserves the names that are not reserved yet. A long list takes several turns.
fn reserve_arguments(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    for at in reserving(server, id).next_argument..argv.len() {
        reserve(server, id, kind, &argv[at]);
        reserving(server, id).next_argument = at + 1;
        let work = Work::SUBSCRIPTION + Work::hashing(argv[at].len());
        if at + 1 < argv.len() && server.charge(work) {
            return Err(Stop::next_turn(1));
        }
    }
    Ok(())
}

/// The reservation of the client's command, which is opened at first use.
fn reserving(server: &mut Server, id: ClientId) -> &mut Reserving {
    let handlers = Handlers::of(&mut server.extensions);
    let reserving = handlers.sessions.get_mut(id).reserving.take();
    let reserving = reserving.unwrap_or_else(|| Reserving {
        id: handlers.relay.subscriptions.open_reservation(Some(id)),
        next_argument: 1,
    });
    handlers.sessions.get_mut(id).reserving.insert(reserving)
}

pub fn reservation_of(server: &mut Server, id: ClientId) -> ReservationId {
    reserving(server, id).id
}

/// Has what the relay keeps for subscriptions counted against their bound.
#[inline]
pub fn count_memory(server: &mut Server) {
    let handlers = Handlers::of(&mut server.extensions);
    let followed = handlers.store.as_ref().map_or(0, |it| it.channel_memory);
    server.pubsub.extension_bytes = handlers.relay.subscriptions.memory() + followed;
}

/// Has the upstream subscribe to `name` for the client's command.
pub fn reserve(server: &mut Server, id: ClientId, kind: Kind, name: &[u8]) {
    count_memory(server);
    if server.cut_if_oversubscribing(id) {
        return;
    }
    let real_name = server.pubsub.real_name(kind, name);
    if !is_local(server, kind, real_name) {
        let reservation = reserving(server, id).id;
        Relay::of(server)
            .subscriptions
            .reserve(reservation, kind, real_name);
        session(server, id).hears_key_events |= may_hear_key_events(kind, real_name);
        if let Some(glob) = glob_for(server, kind, name) {
            Relay::of(server)
                .subscriptions
                .reserve(reservation, Kind::Pattern, &glob);
            store::reserve_view(server, id, reservation, name);
        }
    }
}

/// Suspends the client's command until its names are live, and earlier messages have gone by.
pub fn wait_to_subscribe(
    server: &mut Server,
    id: ClientId,
    kind: Kind,
    next_argument: usize,
) -> Outcome {
    // The fence is asked for first, so that it shares the names' round trip.
    if is_behind(server, id, kind, true) {
        let _ = wait_for_reservation(server, id, next_argument);
        return Err(suspend(next_argument));
    }
    wait_for_reservation(server, id, next_argument)
}

/// Suspends the client's command until the upstream has answered for every name that it reserved.
pub fn wait_for_reservation(server: &mut Server, id: ClientId, next_argument: usize) -> Outcome {
    let reservation = reserving(server, id).id;
    let is_confirmed = match Relay::of(server)
        .subscriptions
        .reservation_status(reservation)
    {
        ReservationStatus::Confirmed => true,
        ReservationStatus::Refused(error) => return Err(error.to_vec().into()),
        ReservationStatus::Waiting => false,
    };
    if is_confirmed && store::answer_for(server, id)?.is_some() {
        return Ok(());
    }
    start_waiting(server, id, Need::Confirmation, server.now());
    Err(suspend(next_argument))
}

/// Ends the reservation of a client's command, if it has one.
pub fn release_reservation(server: &mut Server, id: ClientId) {
    if let Some(reserving) = session(server, id).reserving.take() {
        Relay::of(server).subscriptions.release(reserving.id);
        store::with_store(server, |store, _| store.end_visit(id));
    }
}
