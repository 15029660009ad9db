//! Subscribing and publishing (Redis: the commands in `pubsub.c`).

use log::trace;

use super::relay;
use crate::client::{ClientId, Clients, Hold, Kind};
use crate::command_table::flag::{
    ANY_STATE, DENYOOM, FAST, PATTERNS, PUBLISHES, PUBSUB, SESSION, SHARDED, SUBSCRIBES,
    WHILE_SUBSCRIBED,
};
use crate::resp::Argv;
use crate::server::{Command, Outcome, SUBSCRIPTION_WORK, Server, Stop};

const LEAVES: u32 = PUBSUB | SESSION | WHILE_SUBSCRIBED;
const JOINS: u32 = LEAVES | DENYOOM | SUBSCRIBES;
const SENDS: u32 = PUBSUB | ANY_STATE | FAST | PUBLISHES;

/// A command does this much however late it is, so that no message comes between the
/// confirmations of one of ordinary size. The simulation needs it to stop after a few names.
const UNINTERRUPTED_WORK: usize = if cfg!(test) { 3 } else { 1000 } * SUBSCRIPTION_WORK;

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
    .flags(LEAVES)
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
/// The reply counts deliveries, so a client matched by two patterns counts twice.
#[inline]
fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if server.relay.is_some() {
        return relay::publish(server, id, argv, kind);
    }
    let (channel, message) = (&argv[1], &argv[2]);
    check_publish(server, kind, channel)?;
    let published = server
        .pubsub
        .publish(&mut server.clients, kind, channel, message);
    let (client, channel) = (&server.clients[id], channel.escape_ascii());
    trace!(
        "{client}: queued {} deliveries on \"{channel}\"",
        published.deliveries
    );
    server.note_work(published.work);
    server.clients.reply(id).count(published.deliveries);
    Ok(())
}

/// Refuses a publish that the server cannot take, whoever sends it.
#[inline]
pub fn check_publish(server: &Server, kind: Kind, channel: &[u8]) -> Outcome {
    if server.is_shutting_down() {
        return Err("ERR The server is shutting down and takes no more messages".into());
    }
    if kind == Kind::Channel && server.is_reserved(channel) {
        return Err(
            "ERR Only the server may publish on __pubsub__: channels while \
                    notify-pubsub-events is on"
                .into(),
        );
    }
    Ok(())
}

/// `SUBSCRIBE channel...`, `PSUBSCRIBE`, `SSUBSCRIBE` (Redis: `subscribeCommand`).
///
/// There is no reply but one confirmation for each argument, even for a repeat.
fn subscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if kind == Kind::Shard && server.clients[id].transaction.is_some() {
        return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
    }
    let join = |server: &mut Server| {
        for_each_name(server, id, argv, |server, name| {
            server.pubsub.subscribe(&mut server.clients, id, kind, name);
            let count = server.clients[id].subscription_count(kind);
            confirm(
                &mut server.clients,
                id,
                SUBSCRIBED[kind as usize],
                Some(name),
                count,
            );
        })
    };
    if server.relay.is_some() {
        relay::subscribe(server, id, argv, kind, join)
    } else {
        join(server)
    }
}

/// `UNSUBSCRIBE [channel...]`, `PUNSUBSCRIBE`, `SUNSUBSCRIBE` (Redis: `unsubscribeCommand`).
///
/// One confirmation for each argument, even for a name that was never subscribed to.
fn unsubscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if argv.len() == 1 {
        return unsubscribe_all(server, id, kind);
    }
    for_each_name(server, id, argv, |server, name| {
        server
            .pubsub
            .unsubscribe(&mut server.clients, id, kind, name);
        let count = server.clients[id].subscription_count(kind);
        confirm(
            &mut server.clients,
            id,
            UNSUBSCRIBED[kind as usize],
            Some(name),
            count,
        );
    })
}

/// Leaves everything of one kind, oldest first. With nothing to leave, confirms a null name.
fn unsubscribe_all(server: &mut Server, id: ClientId, kind: Kind) -> Outcome {
    let verb = UNSUBSCRIBED[kind as usize];
    let client = &mut server.clients[id];
    let (is_resumed, in_exec) = (
        client.resume_at.take().is_some(),
        client.transaction.is_some(),
    );
    if client.subscriptions[kind as usize].is_empty() && !is_resumed {
        let count = client.subscription_count(kind);
        confirm(&mut server.clients, id, verb, None, count);
    }
    // The client did not choose how long the answer is, so the answer must not get it cut.
    let most_backlog = server.clients.limits.subscriber_alarm / 2;
    let mut done = 0;
    loop {
        let Some(name) = server.pubsub.names_of(&server.clients[id], kind).next() else {
            return Ok(());
        };
        let count = server.clients[id].subscription_count(kind) - 1;
        confirm(&mut server.clients, id, verb, Some(name), count);
        server
            .pubsub
            .unsubscribe_oldest(&mut server.clients, id, kind);
        if server.clients[id].output.len() >= most_backlog && !in_exec {
            server.clients[id].hold = Some(Hold::Backlog(most_backlog));
            return suspend(server, id, 1);
        }
        done += SUBSCRIPTION_WORK;
        if server.charge(SUBSCRIPTION_WORK) && done >= UNINTERRUPTED_WORK {
            return suspend(server, id, 1);
        }
    }
}

/// Applies `action` to each argument. A long list takes several turns.
fn for_each_name(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    action: impl Fn(&mut Server, &[u8]),
) -> Outcome {
    let first = server.clients[id].resume_at.take().unwrap_or(1);
    let mut done = 0;
    for at in first..argv.len() {
        action(server, &argv[at]);
        let work = SUBSCRIPTION_WORK + argv[at].len() / 8;
        done += work;
        if at + 1 < argv.len() && server.charge(work) && done >= UNINTERRUPTED_WORK {
            return suspend(server, id, at + 1);
        }
    }
    Ok(())
}

/// Ends a command's share of this turn. Its handler will be called again, and find `resume_at`.
pub fn suspend(server: &mut Server, id: ClientId, resume_at: usize) -> Outcome {
    server.clients[id].resume_at = Some(resume_at);
    Err(Stop::Suspended)
}

/// By [`Kind`].
const SUBSCRIBED: [&str; 3] = ["subscribe", "psubscribe", "ssubscribe"];
const UNSUBSCRIBED: [&str; 3] = ["unsubscribe", "punsubscribe", "sunsubscribe"];

fn confirm(clients: &mut Clients, id: ClientId, verb: &str, name: Option<&[u8]>, count: usize) {
    clients
        .confirmation(id)
        .push(3)
        .bulk(verb)
        .bulk_or_null(name)
        .count(count);
}
