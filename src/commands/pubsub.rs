//! Subscribing and publishing (Redis: the commands in `pubsub.c`).
//!
//! The handlers here read the arguments and write the replies. The dict and the lists that they
//! work on are in [`crate::pubsub`].
//!
//! Each command comes in kinds, which share a handler. The plain kind is for channels, and the P
//! kind for patterns. The S kind is for shard channels, which a Cluster keeps on one node each. On
//! one server those are just a second set of channels, which no pattern sees.

use log::trace;

use super::arguments::check_pattern;
use super::views::check_views;
use crate::client::{ClientId, Clients, Kind, Replier, Wait};
use crate::command_table::flag::{
    ANY_STATE, DENYOOM, FAST, IN_STREAKS, PATTERNS, PUBLISHES, PUBSUB, SESSION, SHARDED,
    SUBSCRIBES, WHILE_SUBSCRIBED,
};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server, Stop};
use crate::work::Work;

/// The flags of the commands that unsubscribe, that subscribe, and that publish.
const LEAVES: u32 = PUBSUB | SESSION | WHILE_SUBSCRIBED | IN_STREAKS;
const JOINS: u32 = LEAVES | DENYOOM | SUBSCRIBES;
const SENDS: u32 = PUBSUB | ANY_STATE | FAST | PUBLISHES | IN_STREAKS;

/// A command does this much however late it is, so that no message comes between the
/// confirmations of one of ordinary size. The simulation needs it to stop after a few names.
const UNINTERRUPTED_WORK: Work = Work::SUBSCRIPTION.times(if cfg!(test) { 3 } else { 1000 });

pub const COMMANDS: &[Command] = &[
    Command::new("subscribe", -2, |server, id, argv| {
        subscribe(server, id, argv, Kind::Channel)
    })
    .flags(JOINS)
    .docs(
        "2.0.0",
        "channel...",
        "Starts to receive what is published on channels.",
    ),
    Command::new("psubscribe", -2, |server, id, argv| {
        subscribe(server, id, argv, Kind::Pattern)
    })
    .flags(JOINS | PATTERNS)
    .docs(
        "2.0.0",
        "pattern...",
        "Starts to receive from every channel that a glob matches.",
    ),
    Command::new("ssubscribe", -2, |server, id, argv| {
        subscribe(server, id, argv, Kind::Shard)
    })
    .flags(JOINS | SHARDED)
    .docs(
        "7.0.0",
        "shardchannel...",
        "Starts to receive what SPUBLISH sends on channels.",
    ),
    Command::new("unsubscribe", -1, |server, id, argv| {
        unsubscribe(server, id, argv, Kind::Channel)
    })
    .flags(LEAVES)
    .docs("2.0.0", "[channel...]", "Leaves some channels, or all."),
    Command::new("punsubscribe", -1, |server, id, argv| {
        unsubscribe(server, id, argv, Kind::Pattern)
    })
    .flags(LEAVES | PATTERNS)
    .docs("2.0.0", "[pattern...]", "Leaves some patterns, or all."),
    Command::new("sunsubscribe", -1, |server, id, argv| {
        unsubscribe(server, id, argv, Kind::Shard)
    })
    .flags(LEAVES | SHARDED)
    .docs(
        "7.0.0",
        "[shardchannel...]",
        "Leaves some shard channels, or all.",
    ),
    Command::new("publish", 3, |server, id, argv| {
        publish(server, id, argv, Kind::Channel)
    })
    .flags(SENDS)
    .docs(
        "2.0.0",
        "channel message",
        "Sends a message, and counts the deliveries.",
    ),
    Command::new("spublish", 3, |server, id, argv| {
        publish(server, id, argv, Kind::Shard)
    })
    .flags(SENDS | SHARDED)
    .docs(
        "7.0.0",
        "shardchannel message",
        "Sends a message that no pattern sees.",
    ),
];

/// `PUBLISH channel message`, `SPUBLISH` (Redis: `publishCommand`).
///
/// The reply counts deliveries, so a client matched by two patterns counts twice. It says that the
/// message is queued, and not that anyone has read it: a subscriber that is lost loses its backlog.
#[inline]
fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let channel = &argv[1];
    let payload = &argv[2];
    check_publish(server, kind, channel)?;
    let clients = &mut server.clients;
    // A subscriber may be among the receivers, and gets its reply first. EXEC sees to that itself.
    let may_hear_itself = clients[id].is_subscribed() && !clients[id].phase.is_executing();
    if may_hear_itself {
        clients.hold_output(id, Replier::Command);
    }
    let published = server.pubsub.publish(clients, kind, channel, payload);
    trace!(
        "{}: queued {} deliveries on \"{}\"",
        clients[id],
        published.deliveries,
        channel.escape_ascii()
    );
    clients.reply(id).count(published.deliveries);
    if may_hear_itself {
        clients.release_output(id, Replier::Command);
    }
    server.note_work(published.work);
    Ok(())
}

/// Refuses a publish that the server cannot take, whoever sends it.
#[inline]
pub fn check_publish(server: &Server, kind: Kind, channel: &[u8]) -> Outcome {
    if kind == Kind::Channel && server.is_reserved(channel) {
        return Err(
            "ERR Only the server may publish on __pubsub__: channels while \
                    notify-pubsub-events is on"
                .into(),
        );
    }
    if kind == Kind::Channel && server.pubsub.prefixes().reserve(channel) {
        return Err(
            "ERR __last__:, __since__: and __group__: names are for SUBSCRIBE: \
                    publish on the channel itself"
                .into(),
        );
    }
    if kind == Kind::Channel && !server.pubsub.can_match(channel) {
        return Err("ERR The channel's name is too long to try the subscribed patterns on".into());
    }
    Ok(())
}

/// `SUBSCRIBE channel...`, `PSUBSCRIBE`, `SSUBSCRIBE` (Redis: `subscribeCommand`).
///
/// There is no reply but one confirmation for each argument, even for a repeat. A confirmation has
/// the number of the client's subscriptions. From it on, the client gets the topic's messages.
pub fn subscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    // Redis lets the two older kinds run in a transaction only because they always have.
    if kind == Kind::Shard && server.clients[id].phase.is_executing() {
        return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
    }
    // A long command is called again in each turn, and its names were checked the first time.
    if argv.resumed_at().is_none() {
        check_names(server, argv, kind)?;
    }
    let verb = SUBSCRIBED[kind as usize];
    // The dispatcher has found room for it. But others may take that between its turns, or between
    // the queuing and EXEC.
    let may_outgrow_its_check = argv.len() > 2 || server.clients[id].phase.is_executing();
    for_each_name(server, argv, |server, name| {
        if may_outgrow_its_check && server.cut_if_oversubscribing(id) {
            return;
        }
        server.pubsub.subscribe(&mut server.clients, id, kind, name);
        let count = server.clients[id].subscription_count(kind);
        confirm(&mut server.clients, id, verb, Some(name), count);
    })?;
    // A name that asks for history gets the first kept messages straight behind the confirmations.
    server.begin_catch_up(id);
    Ok(())
}

/// Refuses a command whole if one of its names cannot be subscribed to.
pub fn check_names(server: &mut Server, argv: &Argv, kind: Kind) -> Outcome {
    if kind == Kind::Pattern {
        argv.from(1).try_for_each(check_pattern)?;
    }
    check_views(server, argv, kind)
}

/// `UNSUBSCRIBE [channel...]`, `PUNSUBSCRIBE`, `SUNSUBSCRIBE` (Redis: `unsubscribeCommand`).
///
/// One confirmation for each argument, even for a name that was never subscribed to. Messages that
/// were queued before it still arrive. A count of zero tells a RESP2 client that it may send any
/// command again.
fn unsubscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if argv.len() == 1 {
        return unsubscribe_all(server, id, argv, kind);
    }
    let verb = UNSUBSCRIBED[kind as usize];
    for_each_name(server, argv, |server, name| {
        let clients = &mut server.clients;
        server.pubsub.unsubscribe(clients, id, kind, name);
        let count = clients[id].subscription_count(kind);
        confirm(clients, id, verb, Some(name), count);
    })
}

/// Leaves everything of one kind, oldest first (Redis: `pubsubUnsubscribeAllChannels`).
///
/// With nothing to leave it confirms a null name, as the client waits for at least one frame.
fn unsubscribe_all(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let verb = UNSUBSCRIBED[kind as usize];
    let client = &server.clients[id];
    let may_wait = !client.phase.is_executing();
    if client.subscriptions[kind as usize].is_empty() && argv.resumed_at().is_none() {
        let count = client.subscription_count(kind);
        confirm(&mut server.clients, id, verb, None, count);
    }
    // The client did not choose how long the answer is, so the answer must not get it cut.
    let most_backlog = server.clients.limits.subscriber_alarm / 2;
    let mut done = Work::NONE;
    loop {
        let clients = &mut server.clients;
        let Some(name) = server.pubsub.names_of(&clients[id], kind).next() else {
            return Ok(());
        };
        // The confirmation comes first, since leaving may free the name.
        let count = clients[id].subscription_count(kind) - 1;
        confirm(clients, id, verb, Some(name), count);
        server.pubsub.unsubscribe_oldest(clients, id, kind);
        if clients[id].backlog() >= most_backlog && may_wait {
            return Err(Stop::Suspend {
                until: Wait::Backlog(most_backlog),
                next_argument: 1,
            });
        }
        done += Work::SUBSCRIPTION;
        if must_yield(server, Work::SUBSCRIPTION, done) {
            return Err(Stop::next_turn(1));
        }
    }
}

/// Applies `action` to each argument. A long list takes several turns.
fn for_each_name(server: &mut Server, argv: &Argv, action: impl Fn(&mut Server, &[u8])) -> Outcome {
    let first = argv.resumed_at().unwrap_or(1);
    let mut done = Work::NONE;
    for at in first..argv.len() {
        action(server, &argv[at]);
        let work = Work::SUBSCRIPTION + Work::hashing(argv[at].len());
        done += work;
        if must_yield(server, work, done) && at + 1 < argv.len() {
            return Err(Stop::next_turn(at + 1));
        }
    }
    Ok(())
}

/// Charges one step of a long command, and tells whether the rest has to wait for the next turn.
#[inline]
fn must_yield(server: &mut Server, step: Work, done: Work) -> bool {
    let is_late = server.charge(step) && done >= UNINTERRUPTED_WORK;
    is_late || server.has_much_to_announce()
}

/// The first word of a confirmation, by [`Kind`].
const SUBSCRIBED: [&str; 3] = ["subscribe", "psubscribe", "ssubscribe"];
const UNSUBSCRIBED: [&str; 3] = ["unsubscribe", "punsubscribe", "sunsubscribe"];

/// Tells a client that it has joined or left `name` (Redis: `addReplyPubsubSubscribed`).
///
/// It has the shape of a message, as a RESP2 subscriber reads nothing else.
fn confirm(clients: &mut Clients, id: ClientId, verb: &str, name: Option<&[u8]>, count: usize) {
    let mut reply = clients.confirmation(id);
    match name {
        Some(name) => reply.subscription(verb, name, count),
        None => reply.push(3).bulk(verb).null().count(count),
    };
}
