//! PUBSUB: questions about channels and their subscribers (Redis: `pubsubCommand`).
//!
//! The subcommands from SUBSCRIBERS on are our own. They reveal other clients, so they are
//! `@admin` and not `@pubsub`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::arguments::{check_pattern, integer_from, keyword, subcommand_syntax_error};
use super::help::help;
use super::views::history;
use crate::client::{Address, Client, ClientId, Kind, Reply};
use crate::command_table::flag::{ADMIN, ANY_STATE, PUBSUB};
use crate::dict::DictEntry;
use crate::pubsub::{PubSub, Topic};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server, Stop};
use crate::stringmatch::{Passes, string_match};
use crate::time::MILLISECOND;

/// The release of Redis that our extensions extend, for COMMAND DOCS.
pub const EXTENSION: &str = crate::server::REDIS_VERSION;
const DEFAULT_RESULTS: usize = 10;
/// About what one subscriber takes in a reply, without its name and its pattern.
const ROW_BYTES: usize = 128;

pub const COMMANDS: &[Command] = &[Command::container("pubsub", SUBCOMMANDS).docs(
    "2.8.0",
    "",
    "Answers questions about channels and subscribers.",
)];

const SUBCOMMANDS: &[Command] = &[
    Command::new("pubsub|channels", -2, |server, id, argv| {
        names(server, id, argv, Kind::Channel)
    })
    .flags(PUBSUB | ANY_STATE)
    .docs(
        "2.8.0",
        "[pattern]",
        "Lists the channels that have a subscriber.",
    ),
    Command::new("pubsub|numsub", -2, |server, id, argv| {
        numsub(server, id, argv, Kind::Channel)
    })
    .flags(PUBSUB | ANY_STATE)
    .docs(
        "2.8.0",
        "[channel...]",
        "Counts each channel's subscribers, patterns aside.",
    ),
    Command::new("pubsub|numpat", 2, numpat)
        .flags(PUBSUB | ANY_STATE)
        .docs("2.8.0", "", "Counts the distinct patterns."),
    Command::new("pubsub|shardchannels", -2, |s, id, argv| {
        names(s, id, argv, Kind::Shard)
    })
    .flags(PUBSUB | ANY_STATE)
    .docs(
        "7.0.0",
        "[pattern]",
        "Lists the shard channels that have a subscriber.",
    ),
    Command::new("pubsub|shardnumsub", -2, |s, id, argv| {
        numsub(s, id, argv, Kind::Shard)
    })
    .flags(PUBSUB | ANY_STATE)
    .docs(
        "7.0.0",
        "[shardchannel...]",
        "Counts each shard channel's subscribers.",
    ),
    Command::new("pubsub|subscribers", -3, |s, id, argv| {
        subscribers(s, id, argv, Kind::Channel)
    })
    .flags(ADMIN | ANY_STATE)
    .docs(
        EXTENSION,
        "channel [LIMIT count]",
        "Lists who would receive a PUBLISH, in order.",
    ),
    Command::new("pubsub|shardsubscribers", -3, |s, id, argv| {
        subscribers(s, id, argv, Kind::Shard)
    })
    .flags(ADMIN | ANY_STATE)
    .docs(
        EXTENSION,
        "shardchannel [LIMIT count]",
        "Lists who would receive an SPUBLISH.",
    ),
    Command::new("pubsub|patterns", -2, |server, id, argv| {
        names(server, id, argv, Kind::Pattern)
    })
    .flags(ADMIN | ANY_STATE)
    .docs(EXTENSION, "[pattern]", "Lists the distinct patterns."),
    Command::new("pubsub|stats", 3, stats)
        .flags(ADMIN | ANY_STATE)
        .docs(
            EXTENSION,
            "channel",
            "Shows a channel's traffic since its first subscriber came.",
        ),
    Command::new("pubsub|history", 3, history)
        .flags(ADMIN | ANY_STATE)
        .docs(
            EXTENSION,
            "channel",
            "Shows the first and last ID, the count and the bytes of a channel's kept messages.",
        ),
    Command::new("pubsub|top", -3, top)
        .flags(ADMIN | ANY_STATE)
        .docs(
            EXTENSION,
            "(MESSAGES|BYTES|SUBSCRIBERS) [count]",
            "Lists the busiest channels.",
        ),
    Command::new("pubsub|slow", -2, slow)
        .flags(ADMIN | ANY_STATE)
        .docs(
            EXTENSION,
            "[count]",
            "Lists the subscribers with the largest backlogs.",
        ),
    Command::new("pubsub|evictions", 2, evictions)
        .flags(ADMIN | ANY_STATE)
        .docs(
            EXTENSION,
            "",
            "Lists the last clients that were cut or left unanswered, newest first.",
        ),
    help("pubsub|help", "6.2.0"),
];

/// `PUBSUB CHANNELS [pattern]`, `SHARDCHANNELS`, `PATTERNS` (Redis: `pubsubCommand`).
///
/// The keys of one dict, so only names that have a subscriber now. Like Redis it walks all of them,
/// whatever the pattern.
fn names(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let names = names_like(&server.pubsub, argv, kind)?;
    server.clients.reply(id).bulks(names.into_iter());
    Ok(())
}

/// The topics of a kind that match the request's glob, or all if it has none.
pub fn names_like<'a>(pubsub: &'a PubSub, argv: &Argv, kind: Kind) -> Result<Vec<&'a [u8]>, Stop> {
    if argv.len() > 3 {
        return Err(subcommand_syntax_error(argv));
    }
    let glob = argv.get(2).unwrap_or_default();
    // Views are listed only for a glob that begins like one.
    let shows_views = pubsub.prefixes().reserve(glob);
    let is_shown = |name: &&[u8]| shows_views || pubsub.view_name(kind, name).is_none();
    let all = || {
        pubsub
            .topics(kind)
            .iter()
            .map(DictEntry::key)
            .filter(is_shown)
    };
    check_pattern(glob)?;
    let passes = Passes::of(glob);
    if passes != Passes::default() && !all().all(|name| passes.can_afford(name)) {
        return Err("ERR A name is too long to try this pattern on".into());
    }
    let wanted = |name: &&[u8]| argv.get(2).is_none_or(|glob| string_match(glob, name));
    Ok(all().filter(wanted).collect())
}

/// `PUBSUB NUMSUB [channel...]`, `SHARDNUMSUB`.
///
/// The length of each channel's list, so patterns do not count. A flat array in RESP3 too.
fn numsub(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let mut reply = server.clients.reply(id);
    reply.array(2 * (argv.len() - 2));
    for name in argv.from(2) {
        let listeners = server.pubsub.count_listeners(kind, name);
        reply.bulk(name).count(listeners);
    }
    Ok(())
}

/// `PUBSUB NUMPAT`.
///
/// A pattern counts once, however many clients share it.
fn numpat(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server
        .clients
        .reply(id)
        .count(server.pubsub.topics(Kind::Pattern).len());
    Ok(())
}

/// `PUBSUB SUBSCRIBERS channel [LIMIT count]`, `SHARDSUBSCRIBERS`.
///
/// Redis has no such command. It lists whom a publish would reach, in the order of delivery.
fn subscribers(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let limit = match argv.len() {
        3 => usize::MAX,
        5 if argv.is(3, "limit") => count(argv, 4)?,
        _ => return Err("ERR syntax error: only LIMIT and a count may follow the channel".into()),
    };
    if kind == Kind::Channel && !server.pubsub.can_match(&argv[2]) {
        return Err("ERR The channel's name is too long to try the subscribed patterns on".into());
    }
    let receivers = server.pubsub.receivers(kind, &argv[2]);
    let open = receivers.filter(|receiver| server.clients[receiver.client].is_open());
    let mut rows = Vec::new();
    let mut bytes = 0;
    for receiver in open.take(limit) {
        let client = &server.clients[receiver.client];
        // A client's name is repeated for each of its subscriptions.
        bytes += ROW_BYTES + client.name.len() + receiver.pattern.map_or(0, <[u8]>::len);
        if bytes > server.clients.limits.reply_backlog {
            return Err("ERR the list is longer than client-reply-backlog: give a LIMIT".into());
        }
        rows.push((Identity::of(client), client.user, receiver.pattern));
    }
    let mut reply = server.clients.reply(id);
    reply.array(rows.len());
    for (who, user, pattern) in rows {
        who.write(reply.map(6));
        reply
            .bulk("user")
            .bulk(server.acl.name(user))
            .bulk("pattern")
            .bulk_or_null(pattern);
        reply.bulk("backlog-bytes").count(who.backlog);
    }
    Ok(())
}

/// `PUBSUB STATS channel`.
///
/// Redis has no such command. The counts live in the channel's entry, so they are all zero for a
/// channel with no direct subscriber.
fn stats(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let topic = server.pubsub.topic(Kind::Channel, &argv[2]);
    write_counters(
        server.clients.reply(id).map(3),
        &server.pubsub,
        topic.unwrap_or(&Topic::default()),
    );
    Ok(())
}

/// `PUBSUB TOP MESSAGES|BYTES|SUBSCRIBERS [count]`.
///
/// Redis has no such command. It walks every channel, and keeps only the best so far.
fn top(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let measure: fn(&PubSub, &Topic) -> u64 =
        match keyword(&argv[2], &["messages", "bytes", "subscribers"]) {
            _ if argv.len() > 4 => return Err(subcommand_syntax_error(argv)),
            Some(0) => |_, topic| topic.messages,
            Some(1) => |_, topic| topic.payload_bytes,
            Some(_) => |pubsub, topic| pubsub.listener_count(topic) as u64,
            None => return Err("ERR syntax error: choose MESSAGES, BYTES or SUBSCRIBERS".into()),
        };
    let channels = server.pubsub.real_topics(Kind::Channel);
    let best = largest(
        channels.map(|entry| (measure(&server.pubsub, &entry.value), entry.key())),
        count(argv, 3)?,
    );
    let mut reply = server.clients.reply(id);
    reply.array(best.len());
    for (name, topic) in
        best.filter_map(|name| Some((name, server.pubsub.topic(Kind::Channel, name)?)))
    {
        write_counters(
            reply.map(4).bulk("channel").bulk(name),
            &server.pubsub,
            topic,
        );
    }
    Ok(())
}

/// `PUBSUB SLOW [count]`: subscribers whose socket is not taking what they are sent.
fn slow(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() > 3 {
        return Err(subcommand_syntax_error(argv));
    }
    let backlogs = server
        .clients
        .iter()
        .filter(|(_, client)| client.is_subscribed());
    let backlogs = backlogs.map(|(slow, client)| (client.backlog() as u64, slow));
    let slowest = largest(
        backlogs.filter(|&(backlog, _)| backlog > 0),
        count(argv, 2)?,
    );
    let rows = Vec::from_iter(slowest.map(|slow| {
        let client = &server.clients[slow];
        let over_soft = client.over_soft_since().map(|since| server.now() - since);
        (Identity::of(client), client.user, over_soft)
    }));
    let limit = server.config.output_limits.pubsub;
    let mut reply = server.clients.reply(id);
    reply.array(rows.len());
    for (who, user, over_soft) in rows {
        who.write(reply.map(9));
        reply
            .bulk("user")
            .bulk(server.acl.name(user))
            .bulk("backlog-bytes")
            .count(who.backlog);
        reply
            .bulk("hard-limit-bytes")
            .count(limit.hard)
            .bulk("soft-limit-bytes")
            .count(limit.soft);
        let percent = (who.backlog * 100).checked_div(limit.hard).unwrap_or(0);
        reply.bulk("hard-limit-percent").count(percent);
        reply
            .bulk("over-soft-limit-ms")
            .integer(over_soft.unwrap_or(0) / MILLISECOND);
    }
    Ok(())
}

/// `PUBSUB EVICTIONS`.
///
/// Redis has no such command. A subscriber that is cut sees only a closed connection, so this tells
/// which limit it was.
fn evictions(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let now = server.now();
    let unix_now = server.host.unix_time();
    let latest = server.clients.evictions.latest.clone();
    let mut reply = server.clients.reply(id);
    reply.array(latest.len());
    for cut in latest {
        let number = cut.number;
        let address = cut.address;
        let name = cut.name;
        let backlog = cut.backlog;
        Identity {
            number,
            address,
            name,
            backlog,
        }
        .write(reply.map(7));
        let unix_time = unix_now.saturating_sub(Duration::from_nanos(now - cut.at));
        reply
            .bulk("time")
            .integer(unix_time.as_secs())
            .bulk("reason")
            .bulk(cut.reason.name());
        reply
            .bulk("backlog-bytes")
            .count(backlog)
            .bulk("limit-bytes")
            .count(cut.limit);
    }
    Ok(())
}

/// A copy of who a client is: a reply cannot be written while another client is borrowed.
struct Identity {
    number: u64,
    address: Address,
    name: Box<[u8]>,
    backlog: usize,
}

impl Identity {
    fn of(client: &Client) -> Self {
        let address = client.peer.remote.clone();
        let name = client.name.clone();
        Self {
            number: client.number,
            address,
            name,
            backlog: client.backlog(),
        }
    }

    /// Three pairs of a map.
    fn write(&self, reply: &mut Reply) {
        reply
            .bulk("id")
            .integer(self.number)
            .bulk("addr")
            .bulk(self.address.to_string());
        reply.bulk("name").bulk(&self.name);
    }
}

/// Three pairs of a map.
fn write_counters(reply: &mut Reply, pubsub: &PubSub, topic: &Topic) {
    reply
        .bulk("subscribers")
        .count(pubsub.listener_count(topic));
    reply
        .bulk("messages")
        .integer(topic.messages)
        .bulk("bytes")
        .integer(topic.payload_bytes);
}

/// The optional count at `at`.
fn count(argv: &Argv, at: usize) -> Result<usize, Stop> {
    let Some(argument) = argv.get(at) else {
        return Ok(DEFAULT_RESULTS);
    };
    Ok(integer_from(argument, 0, "ERR count must be an integer of 0 or more")? as usize)
}

/// The `count` items with the highest scores, best first and ties in ascending order.
/// It holds no more than those, however many there are.
fn largest<T: Ord>(
    scored: impl Iterator<Item = (u64, T)>,
    count: usize,
) -> impl ExactSizeIterator<Item = T> {
    let mut worst_on_top = BinaryHeap::new();
    for (score, item) in scored {
        let candidate = (Reverse(score), item);
        if worst_on_top.len() < count {
            worst_on_top.push(candidate);
        } else if let Some(mut worst) = worst_on_top.peek_mut().filter(|worst| candidate < **worst)
        {
            *worst = candidate;
        }
    }
    worst_on_top
        .into_sorted_vec()
        .into_iter()
        .map(|(_, item)| item)
}
