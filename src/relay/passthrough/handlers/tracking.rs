//! CLIENT TRACKING and CLIENT UNBLOCK, which name another client by the id that we gave it.
//!
//! The upstream is given the id of that client's conduit. So the target of a REDIRECT gets a conduit,
//! down which its invalidations come. Redis sends them to a RESP2 connection only if that has
//! subscribed there. A conduit never does, so it speaks RESP3 while its client is subscribed.

use super::forward::{pass, run_locally, wait_until_ready};
use crate::client::{ClientId, Replier};
use crate::command_table::CommandId;
use crate::relay::handlers::wake;
use crate::relay::passthrough::catalog::reads_as;
use crate::relay::passthrough::conduit::{Caching, Conduits, Expect, Redirect};
use crate::relay::passthrough::opening::{LATER, UNREACHABLE, insist, wait_until_open};
use crate::relay::passthrough::state::{Passthrough, conduit_of, sender};
use crate::resp::{Argv, OwnedArgv, Protocol, parse_integer};
use crate::server::{Outcome, Server, Stop};

const NO_TARGET: &str = "ERR The client ID you want redirect to does not exist";
const TARGET_REFUSED: &str = "ERR The upstream refuses the client that you want to redirect to";
/// The upstream gives no client this id.
const NOBODY: i64 = 0;

/// `CLIENT TRACKING ON|OFF [REDIRECT id] [option...]`.
pub fn tracking(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    match redirect_position(argv) {
        Some(at) => pass_redirected(server, id, argv, at)?,
        None => pass(server, id, argv, Expect::Reply)?,
    }
    note_tracking(server, id, argv);
    Ok(())
}

/// Where a CLIENT TRACKING has the id of another client. The upstream refuses a second one.
pub fn redirect_position(argv: &Argv) -> Option<usize> {
    let mut at = 3;
    while !reads_as(argv.get(at)?, "redirect") {
        at += if reads_as(&argv[at], "prefix") { 2 } else { 1 };
    }
    Some(at + 1).filter(|&at| at < argv.len())
}

/// Takes note of a CLIENT TRACKING that has been sent up the client's conduit.
pub fn note_tracking(server: &mut Server, id: ClientId, argv: &Argv) {
    // In a transaction, an OFF may never run.
    let is_queued = server.clients[id].phase.is_in_transaction();
    let conduit = sender(server, id);
    conduit.has_lasting_state = true;
    if reads_as(&argv[2], "on") {
        conduit.hold.is_tracking = true;
    } else if argv.len() == 3 && argv.is(2, "off") && !is_queued {
        conduit.hold.is_tracking = conduit.ids.is_target;
    } else {
        return;
    }
    server.clients.hold_output(id, Replier::Extension);
}

fn pass_redirected(server: &mut Server, id: ClientId, argv: &Argv, at: usize) -> Outcome {
    if server.clients[id].phase.is_executing() {
        return Err("ERR Through a relay, REDIRECT is not allowed inside a transaction".into());
    }
    let number = parse_integer(&argv[at]).ok_or("ERR value is not an integer or out of range")?;
    let target = client_numbered(server, number).ok_or(NO_TARGET)?;
    wait_until_ready(server, id)?;
    let upstream = match prepare_target(server, target) {
        Ok(upstream) => upstream,
        Err(Stop::Error(error)) if *error != *UNREACHABLE.as_bytes() => {
            return Err(TARGET_REFUSED.into());
        }
        Err(stop @ Stop::Error(_)) => return Err(insist(server, id, stop)),
        Err(wait) => {
            let passthrough = Passthrough::of(&mut server.extensions);
            passthrough.awaited_targets.insert(id, target);
            return Err(wait);
        }
    };
    let ours = server.clients[target].number;
    let expect = Expect::Redirected(Box::new(Redirect { ours, upstream }));
    pass(server, id, &with_id(argv, at, upstream).whole(), expect)
}

fn client_numbered(server: &Server, number: i64) -> Option<ClientId> {
    let found = server.clients.by_number(number.try_into().ok()?);
    found.filter(|&id| server.clients[id].is_open())
}

fn with_id(argv: &Argv, at: usize, id: i64) -> OwnedArgv {
    let id = id.to_string();
    let before = argv.from(0).take(at);
    OwnedArgv::from_iter(before.chain([id.as_bytes()]).chain(argv.from(at + 1)))
}

/// Gives a client a conduit that takes invalidations, and returns its id at the upstream.
fn prepare_target(server: &mut Server, target: ClientId) -> Result<i64, Stop> {
    let Some(conduit) = conduit_of(server, target) else {
        return wait_until_open(server, target).and(Err(LATER));
    };
    if conduit.setups > 0 {
        return Err(LATER);
    }
    let upstream = conduit.ids.upstream.ok_or(TARGET_REFUSED)?;
    let conduit = sender(server, target);
    conduit.ids.is_target = true;
    conduit.is_in_use = true;
    conduit.has_lasting_state = true;
    conduit.hold.is_tracking = true;
    server.clients.hold_output(target, Replier::Extension);
    if server.clients[target].is_subscribed() {
        listen(server, target)?;
    }
    Ok(upstream)
}

/// Has the conduit of a target take pushes, and waits until it does.
pub fn listen(server: &mut Server, id: ClientId) -> Outcome {
    if !conduit_of(server, id).is_some_and(|conduit| conduit.ids.is_target) {
        return Ok(());
    }
    let conduit = sender(server, id);
    conduit.switch_to(Protocol::Resp3);
    if conduit.setups > 0 {
        Err(LATER)
    } else {
        Ok(())
    }
}

/// Has each CLIENT TRACKING taken again whose target's conduit is no longer being set up.
pub fn wake_redirecting(server: &mut Server) {
    let awaited = &mut Passthrough::of(&mut server.extensions).awaited_targets;
    let mut awaited = std::mem::take(awaited);
    awaited.retain(|&id, &mut target| {
        let must_wait = conduit_of(server, target).is_some_and(|conduit| conduit.setups > 0);
        if !must_wait && server.clients.get(id).is_some() {
            wake(server, id);
        }
        must_wait
    });
    Passthrough::of(&mut server.extensions).awaited_targets = awaited;
}

/// `SUBSCRIBE`, `PSUBSCRIBE`, `SSUBSCRIBE`. Once one is confirmed, a target misses no invalidation.
pub fn subscribe(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let outcome = listen(server, id);
    if argv.resumed_at().is_none() && !server.clients[id].phase.is_executing() {
        outcome?;
    }
    run_locally(server, id, argv)
}

/// `CLIENT CACHING YES|NO`.
pub fn caching(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    pass(server, id, argv, Expect::Reply)?;
    let choice = ["yes", "no"].into_iter().find(|it| reads_as(&argv[2], it));
    let after_requests = server.clients[id].traffic.commands + 1;
    if let Some(choice) = choice.map(str::as_bytes) {
        sender(server, id).caching = Some(Caching {
            choice,
            after_requests,
        });
    }
    Ok(())
}

/// Takes note of a request that has a row. A CLIENT CACHING is never meant for CLIENT itself.
#[inline]
pub fn note_request(server: &mut Server, id: ClientId, row: CommandId) {
    if !server.commands[row].name.starts_with("client|") {
        return;
    }
    let requests = server.clients[id].traffic.commands;
    if let Some(conduit) = Conduits::of(server).conduit(id)
        && let Some(caching) = &mut conduit.caching
        && caching.after_requests == requests
    {
        caching.after_requests += 1;
    }
}

/// `CLIENT GETREDIR`, `CLIENT TRACKINGINFO`.
pub fn state(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    pass(server, id, argv, Expect::TrackingState)
}

/// Closes the clients whose invalidations go to `target`, which is about to give up its conduit.
/// They would go on trusting their caches.
pub fn close_redirecting_to(server: &mut Server, target: ClientId) {
    if !conduit_of(server, target).is_some_and(|conduit| conduit.ids.is_target) {
        return;
    }
    let number = server.clients[target].number;
    for id in Conduits::of(server).clients() {
        let conduit = conduit_of(server, id).filter(|conduit| conduit.hold.is_tracking);
        let redirect = conduit.and_then(|conduit| conduit.ids.redirect);
        if id != target && redirect.is_some_and(|redirect| redirect.ours == number) {
            server.close_after_reply(id);
        }
    }
}

/// A `CLIENT UNBLOCK id [TIMEOUT|ERROR]` as the upstream is to get it. A client that has no
/// conduit is not blocked, and the upstream says so of nobody too.
pub fn translate_unblock(server: &Server, argv: &Argv) -> OwnedArgv {
    let Some(number) = parse_integer(&argv[2]) else {
        return OwnedArgv::from_iter(argv.from(0));
    };
    let conduit = client_numbered(server, number).and_then(|id| conduit_of(server, id));
    let upstream = conduit.and_then(|conduit| conduit.ids.upstream);
    with_id(argv, 2, upstream.unwrap_or(NOBODY))
}
