//! PUBSUB NUMSUB and CHANNELS in a relay, and the count that PUBLISH answers with.
//!
//! PUBSUB waits while the relay asks the others and the upstream. A transaction cannot wait, so
//! EXEC asks for all its PUBSUBs before it runs.

use super::deliver::count_receivers;
use super::names::is_local;
use super::state::{Handlers, session};
use crate::client::{ClientId, Kind, Transaction, Wait};
use crate::commands::permission;
use crate::relay::Relay;
use crate::relay::fleet::counts::{Finding, Query};
use crate::relay::fleet::is_reserved;
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// A longer name or glob is looked for only here. No upstream has a limit below this.
const LONGEST_ARGUMENT: usize = 256 * 1024;
/// A transaction holds all its lists in memory until it runs.
const MOST_LISTS_IN_TRANSACTION: usize = 16;
const WAIT_FOR_FINDINGS: Stop = Stop::Suspend {
    until: Wait::Extension,
    next_argument: 1,
};

/// `PUBSUB NUMSUB [channel...]`, `SHARDNUMSUB`: the subscribers at all relays and at the upstream.
pub fn numsub(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let finding = find(server, id, kind, || Some(subscribers_of(argv)))?;
    // A transaction may have subscribed since it asked.
    let recounts = server.clients[id].phase.is_executing();
    let mut counts = finding.counts.iter();
    let mut reply = server.clients.reply(id);
    reply.array(2 * (argv.len() - 2));
    for name in argv.from(2) {
        let here = || server.pubsub.count_listeners(kind, name);
        let count = match is_asked_about(name).then(|| counts.next()).flatten() {
            Some(count) if recounts => count.everywhere - count.here + here(),
            Some(count) => count.everywhere,
            None => here(),
        };
        reply.bulk(name).count(count);
    }
    Ok(())
}

/// `PUBSUB CHANNELS [pattern]`, `SHARDCHANNELS`. Every relay holds its clients' channels upstream,
/// so the upstream's list has them all.
pub fn channels(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let query = channels_like(server, id, argv);
    let mut elsewhere = find(server, id, kind, || query)?.channels;
    if !server.clients[id].phase.is_executing() {
        finish(server, id);
    }
    elsewhere.retain(|name| {
        let is_listed_here = server.pubsub.topic(kind, name).is_some();
        !is_listed_here && !is_local(server, kind, name)
    });
    if Relay::of(server).is_cluster() {
        elsewhere.sort_unstable();
        elsewhere.dedup();
    }
    let mut names = server.pubsub.names_like(argv, kind)?;
    names.extend(elsewhere.iter().map(|name| &**name));
    server.clients.reply(id).bulks(names.into_iter());
    Ok(())
}

fn is_asked_about(name: &[u8]) -> bool {
    name.len() <= LONGEST_ARGUMENT && !is_reserved(name)
}

fn subscribers_of(argv: &Argv) -> Query {
    Query::subscribers(argv.from(2).filter(|name| is_asked_about(name)))
}

fn channels_like(server: &mut Server, id: ClientId, argv: &Argv) -> Option<Query> {
    let glob = argv.get(2);
    let is_valid = argv.len() <= 3 && glob.is_none_or(|glob| glob.len() <= LONGEST_ARGUMENT);
    let may_ask = is_valid && !session(server, id).lists_only_here;
    may_ask.then(|| Query::Channels(glob.map(Box::from)))
}

/// Suspends the command until its query is answered. With no query, the finding is empty.
fn find(
    server: &mut Server,
    id: ClientId,
    kind: Kind,
    query: impl FnOnce() -> Option<Query>,
) -> Result<Finding, Stop> {
    let may_wait = !server.clients[id].phase.is_executing();
    let census = Relay::of(server).census();
    if !census.has_asked(id) || !may_wait {
        match query() {
            Some(query) if may_wait => census.ask(id, kind, query),
            Some(_) => {}
            None => return Ok(Finding::default()),
        }
    }
    if may_wait && !census.is_done_for(id) {
        return Err(WAIT_FOR_FINDINGS);
    }
    Ok(census.take_finding(id).unwrap_or_default())
}

/// Suspends EXEC until there is a finding for each PUBSUB of its transaction.
pub fn prepare(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    if !Relay::of(server).census().has_asked(id) {
        ask_for_queued(server, id, transaction)?;
    }
    match Relay::of(server).census().is_done_for(id) {
        true => Ok(()),
        false => Err(WAIT_FOR_FINDINGS),
    }
}

fn ask_for_queued(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    let user = server.clients[id].user;
    let mut lists = 0;
    for (number, argv) in transaction.commands() {
        let (kind, query) = match server.commands[number].name {
            "pubsub|numsub" => (Kind::Channel, Some(subscribers_of(&argv))),
            "pubsub|shardnumsub" => (Kind::Shard, Some(subscribers_of(&argv))),
            "pubsub|channels" => (Kind::Channel, channels_like(server, id, &argv)),
            "pubsub|shardchannels" => (Kind::Shard, channels_like(server, id, &argv)),
            _ => continue,
        };
        lists += usize::from(matches!(query, Some(Query::Channels(_))));
        if lists > MOST_LISTS_IN_TRANSACTION {
            return Err("ERR A transaction at a relay may list channels at most 16 times".into());
        }
        if let Some(query) = query.filter(|_| permission(server, user, number, &argv).is_ok()) {
            Relay::of(server).census().ask(id, kind, query);
        }
    }
    Ok(())
}

/// Keeps the upstream's channels out of the lists of the client's present command.
pub fn list_only_here(server: &mut Server, id: ClientId) {
    session(server, id).lists_only_here = true;
}

/// Forgets what a client's command has asked.
pub fn finish(server: &mut Server, id: ClientId) {
    session(server, id).lists_only_here = false;
    Relay::of(server).census().forget(id);
}

/// Asks and answers as far as can be done now, and wakes the clients that have their findings.
pub fn advance(server: &mut Server) {
    let has_vacated = server
        .pubsub
        .vacated
        .as_ref()
        .is_some_and(|it| !it.is_empty());
    let now = server.now();
    let relay = &mut Handlers::of(&mut server.extensions).relay;
    let has_leavers = has_vacated || relay.has_released_reservations();
    let subscribers = |kind, name: &[u8]| server.pubsub.count_listeners(kind, name);
    for id in relay.count(now, has_leavers, subscribers) {
        if server.clients[id].phase.waits_for() == Some(Wait::Extension) {
            server.clients.wake(id);
        }
    }
}

/// Who gets a publish.
pub struct Receivers {
    pub here: usize,
    /// The upstream's other receivers. Another relay is one for each copy that it is sent.
    pub elsewhere: usize,
}

/// For a publish that the upstream has answered with `upstream`.
#[inline]
pub fn receivers(server: &mut Server, kind: Kind, channel: &[u8], upstream: usize) -> Receivers {
    let here = count_receivers(server, kind, channel);
    let elsewhere = match (upstream, here) {
        // Receivers here mean at least one copy, so the common cases need no further lookup.
        (0, _) | (1, 1..) => 0,
        _ => upstream.saturating_sub(Relay::of(server).copies(kind, channel)),
    };
    Receivers { here, elsewhere }
}
