//! PUBSUB: questions about channels and their subscribers (Redis: `pubsubCommand`).
//!
//! The subcommands from SUBSCRIBERS on are our own, and their handlers are in [`super::reports`].
//! They reveal other clients, so they are `@admin` and not `@pubsub`.

use super::arguments::{check_pattern, subcommand_syntax_error};
use super::help::help;
use super::reports::{evictions, history, slow, stats, subscribers, top};
use crate::client::{ClientId, Kind};
use crate::command_table::flag::{ADMIN, ANY_STATE, PUBSUB};
use crate::dict::DictEntry;
use crate::pubsub::PubSub;
use crate::resp::Argv;
use crate::server::{Command, Handler, Outcome, REDIS_VERSION, Server, Stop};
use crate::stringmatch::{Passes, string_match};

pub const COMMANDS: &[Command] = &[Command::container("pubsub", SUBCOMMANDS).docs(
    "2.8.0",
    "",
    "Answers questions about channels and subscribers.",
)];

/// The row of a subcommand that Redis has too.
const fn question(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(PUBSUB | ANY_STATE)
}

/// The row of one of our own.
const fn report(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(ADMIN | ANY_STATE)
}

const SUBCOMMANDS: &[Command] = &[
    question("pubsub|channels", -2, |server, id, argv| {
        names(server, id, argv, Kind::Channel)
    })
    .docs(
        "2.8.0",
        "[pattern]",
        "Lists the channels that have a subscriber.",
    ),
    question("pubsub|numsub", -2, |server, id, argv| {
        numsub(server, id, argv, Kind::Channel)
    })
    .docs(
        "2.8.0",
        "[channel...]",
        "Counts each channel's subscribers, patterns aside.",
    ),
    question("pubsub|numpat", 2, numpat).docs("2.8.0", "", "Counts the distinct patterns."),
    question("pubsub|shardchannels", -2, |server, id, argv| {
        names(server, id, argv, Kind::Shard)
    })
    .docs(
        "7.0.0",
        "[pattern]",
        "Lists the shard channels that have a subscriber.",
    ),
    question("pubsub|shardnumsub", -2, |server, id, argv| {
        numsub(server, id, argv, Kind::Shard)
    })
    .docs(
        "7.0.0",
        "[shardchannel...]",
        "Counts each shard channel's subscribers.",
    ),
    report("pubsub|subscribers", -3, |server, id, argv| {
        subscribers(server, id, argv, Kind::Channel)
    })
    .docs(
        REDIS_VERSION,
        "channel [LIMIT count]",
        "Lists who would receive a PUBLISH, in order.",
    ),
    report("pubsub|shardsubscribers", -3, |server, id, argv| {
        subscribers(server, id, argv, Kind::Shard)
    })
    .docs(
        REDIS_VERSION,
        "shardchannel [LIMIT count]",
        "Lists who would receive an SPUBLISH.",
    ),
    report("pubsub|patterns", -2, |server, id, argv| {
        names(server, id, argv, Kind::Pattern)
    })
    .docs(REDIS_VERSION, "[pattern]", "Lists the distinct patterns."),
    report("pubsub|stats", 3, stats).docs(
        REDIS_VERSION,
        "channel",
        "Shows a channel's traffic since its first subscriber came.",
    ),
    report("pubsub|history", 3, history).docs(
        REDIS_VERSION,
        "channel",
        "Shows the first and last ID, the count and the bytes of a channel's kept messages.",
    ),
    report("pubsub|top", -3, top).docs(
        REDIS_VERSION,
        "(MESSAGES|BYTES|SUBSCRIBERS) [count]",
        "Lists the busiest channels.",
    ),
    report("pubsub|slow", -2, slow).docs(
        REDIS_VERSION,
        "[count]",
        "Lists the subscribers with the largest backlogs.",
    ),
    report("pubsub|evictions", 2, evictions).docs(
        REDIS_VERSION,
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
    server.clients.reply(id).bulks(names);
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
    // A glob that has to search a very long name could hold up every client.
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
    let patterns = server.pubsub.topics(Kind::Pattern).len();
    server.clients.reply(id).count(patterns);
    Ok(())
}
