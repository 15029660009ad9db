//! PUBSUB NUMSUB and CHANNELS in a relay, and the count that PUBLISH answers with.
//!
//! PUBSUB waits while the relay asks the others and the upstream. A transaction cannot wait, so
//! EXEC asks for all its PUBSUBs before it runs.

use super::deliver::count_receivers;
use super::names::is_local;
use super::outage;
use super::state::{Handlers, session, suspend, wake};
use super::waiters::Need;
use crate::client::{ClientId, Kind};
use crate::command_table::CommandId;
use crate::commands::{names_like, permission};
use crate::relay::Relay;
use crate::relay::fleet::counts::{Count, Query};
use crate::relay::fleet::is_reserved;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// A longer name or glob is looked for only here. No upstream has a limit below this.
const LONGEST_ARGUMENT: usize = 256 * 1024;
/// A transaction holds all its lists in memory until it runs.
const MOST_LISTS_IN_TRANSACTION: usize = 16;
const TOO_LONG: &str = "ERR The list of channels does not fit in upstream-read-buffer-limit. Ask with a narrower pattern";

/// What one of the PUBSUB subcommands asks for.
#[derive(Clone, Copy)]
pub enum Request {
    Subscribers(Kind),
    Channels(Kind),
}

impl Request {
    /// By the name of a row of the command table.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "pubsub|numsub" => Some(Self::Subscribers(Kind::Channel)),
            "pubsub|shardnumsub" => Some(Self::Subscribers(Kind::Shard)),
            "pubsub|channels" => Some(Self::Channels(Kind::Channel)),
            "pubsub|shardchannels" => Some(Self::Channels(Kind::Shard)),
            _ => None,
        }
    }
}

/// `PUBSUB NUMSUB`, `SHARDNUMSUB`, `CHANNELS` and `SHARDCHANNELS`, over all relays and the upstream.
pub fn pubsub(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let number = server.commands.lookup(argv).ok();
    let request = number.and_then(|number| Request::named(server.commands[number].name));
    let request = request.expect("it was dispatched");
    if server.clients[id].phase.is_executing() {
        return reply(server, id, argv, request);
    }
    if !Relay::of(server).census().has_asked(id) {
        ask(server, id, argv, request);
    }
    wait_for_findings(server, id)?;
    let outcome = reply(server, id, argv, request);
    finish(server, id);
    outcome
}

/// Suspends EXEC until there is a finding for each PUBSUB among its `commands`.
pub fn prepare<'a>(
    server: &mut Server,
    id: ClientId,
    commands: impl Iterator<Item = (CommandId, Argv<'a>)>,
) -> Outcome {
    if Relay::of(server).census().has_asked(id) {
        return wait_for_findings(server, id);
    }
    let user = server.clients[id].user;
    let mut lists = 0;
    for (number, argv) in commands {
        let Some(request) = Request::named(server.commands[number].name) else {
            continue;
        };
        lists += usize::from(matches!(request, Request::Channels(_)));
        if lists > MOST_LISTS_IN_TRANSACTION {
            return Err("ERR A transaction at a relay may list channels at most 16 times".into());
        }
        if permission(server, user, number, &argv).is_ok() {
            ask(server, id, &argv, request);
        }
    }
    wait_for_findings(server, id)
}

fn ask(server: &mut Server, id: ClientId, argv: &Argv, request: Request) {
    let (kind, query) = match request {
        Request::Subscribers(kind) => {
            let names = argv.from(2).filter(|name| is_asked_about(name));
            (kind, Query::subscribers(names))
        }
        Request::Channels(kind) if lists_upstream(server, id, argv) => {
            (kind, Query::Channels(argv.get(2).map(Box::from)))
        }
        Request::Channels(_) => return,
    };
    Relay::of(server).census().ask(id, kind, query);
}

fn is_asked_about(name: &[u8]) -> bool {
    name.len() <= LONGEST_ARGUMENT && !is_reserved(name)
}

fn lists_upstream(server: &mut Server, id: ClientId, argv: &Argv) -> bool {
    let is_short = argv
        .get(2)
        .is_none_or(|glob| glob.len() <= LONGEST_ARGUMENT);
    argv.len() <= 3 && is_short && !session(server, id).lists_only_here
}

/// An application acts on a count that is too low without any error, so a client is rather closed.
fn wait_for_findings(server: &mut Server, id: ClientId) -> Outcome {
    if !Relay::of(server).census().is_done_for(id) {
        outage::start_waiting(server, id, Need::Counts, server.now());
        return Err(suspend(1));
    }
    if Relay::of(server).census().has_partial_finding(id) && !outage::prefers_errors(server) {
        outage::give_up(server, id, outage::LOST);
        return Err(suspend(1));
    }
    Ok(())
}

/// Answers a request from the client's next finding.
pub fn reply(server: &mut Server, id: ClientId, argv: &Argv, request: Request) -> Outcome {
    let next_finding = |server: &mut Server| {
        let finding = Relay::of(server).census().take_finding(id);
        finding.unwrap_or_default()
    };
    match request {
        Request::Subscribers(kind) => {
            let counts = next_finding(server).counts;
            reply_with_counts(server, id, argv, kind, &counts);
            Ok(())
        }
        Request::Channels(kind) if lists_upstream(server, id, argv) => {
            let finding = next_finding(server);
            if finding.is_too_long {
                return Err(TOO_LONG.into());
            }
            reply_with_channels(server, id, argv, kind, finding.channels)
        }
        Request::Channels(kind) => reply_with_channels(server, id, argv, kind, Vec::new()),
    }
}

fn reply_with_counts(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind, counts: &[Count]) {
    // A transaction may have subscribed since it asked.
    let recounts = server.clients[id].phase.is_executing();
    let mut counts = counts.iter();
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
}

/// Every relay holds its clients' channels upstream, so the upstream's list has them all.
fn reply_with_channels(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    kind: Kind,
    mut elsewhere: Vec<Box<[u8]>>,
) -> Outcome {
    elsewhere.retain(|name| {
        let is_listed_here = server.pubsub.topic(kind, name).is_some();
        !is_listed_here && !is_local(server, kind, name)
    });
    if Relay::of(server).topology.is_cluster() {
        elsewhere.sort_unstable();
        elsewhere.dedup();
    }
    let mut names = names_like(&server.pubsub, argv, kind)?;
    names.extend(elsewhere.iter().map(|name| &**name));
    server.clients.reply(id).bulks(names);
    Ok(())
}

/// Says whether to keep the upstream's channels out of the lists of the client's present command.
pub fn list_only_here(server: &mut Server, id: ClientId, only_here: bool) {
    session(server, id).lists_only_here = only_here;
}

/// Forgets what a client's command has asked.
pub fn finish(server: &mut Server, id: ClientId) {
    list_only_here(server, id, false);
    Relay::of(server).census().forget(id);
}

/// Asks and answers as far as can be done now, and wakes the clients that have their findings.
pub fn advance(server: &mut Server) {
    let has_vacated = has_vacated(server);
    let now = server.now();
    let relay = &mut Handlers::of(&mut server.extensions).relay;
    let has_leavers = has_vacated || relay.subscriptions.has_released_reservations();
    let subscribers = |kind, name: &[u8]| server.pubsub.count_listeners(kind, name);
    for id in relay.advance_counts(now, has_leavers, &subscribers) {
        wake(server, id);
    }
}

/// Whether some topics have lost their last subscriber, and the relay has yet to be told.
fn has_vacated(server: &Server) -> bool {
    let vacated = server.pubsub.vacated.as_ref();
    vacated.is_some_and(|topics| !topics.is_empty())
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

/// A publish that has gone up a conduit, whose answer has no place among the link's messages.
#[derive(Debug, PartialEq)]
pub struct PassedPublish {
    pub kind: Kind,
    pub channel: Box<[u8]>,
    /// How often the relay's patterns had changed when it was sent.
    pub pattern_changes: u64,
}

/// The count for a publish that the upstream has answered with `upstream`, on a conduit.
///
/// Its message comes down the link, and may find other subscribers than there are now. An application
/// takes 0 to mean that nobody got it. So the count is 0 only if all that the upstream has counted
/// are patterns of this relay, such as covers, none has changed since the publish was sent, and
/// nobody is joining or leaving.
pub fn receivers_by_conduit(
    server: &mut Server,
    publish: &PassedPublish,
    upstream: usize,
) -> usize {
    let Receivers { here, elsewhere } = receivers(server, publish.kind, &publish.channel, upstream);
    if here + elsewhere > 0 || upstream == 0 {
        return here + elsewhere;
    }
    let is_changing = has_vacated(server) || Relay::of(server).subscriptions.has_joiners();
    let topics = &mut Relay::of(server).subscriptions.topics;
    let is_steady = !is_changing && topics.pattern_changes == publish.pattern_changes;
    let is_unheard = is_steady && topics.steady_copies(publish.kind, &publish.channel) >= upstream;
    usize::from(!is_unheard)
}
