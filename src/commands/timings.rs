//! SLOWLOG and LATENCY: what the server has measured of its own commands.
//!
//! With one thread, a slow command delays every client. The slow log (Redis: `slowlog.c`) keeps the
//! requests that took long. The latency monitor (Redis: `latency.c`) keeps only when and how long.
//! Both time the handler alone, and not the network or the wait for a turn.

use std::collections::BTreeSet;

use hdrhistogram::Histogram;

use super::arguments::{integer_from, subcommand_syntax_error};
use super::help::help;
use super::rows::{EVERY_NODE, admin};
use crate::client::ClientId;
use crate::command_table::flag::{ADMIN, ANY_STATE};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

/// Tells a Cluster client to ask every node, and that only its caller can put the replies together.
const MERGED_BY_CALLER: &str =
    "nondeterministic_output request_policy:all_nodes response_policy:special";

pub const COMMANDS: &[Command] = &[
    Command::container("slowlog", SLOWLOG).docs("2.2.12", "", "Shows commands that ran for long."),
    Command::container("latency", LATENCY).docs("2.8.13", "", "Shows how long commands take."),
];

const SLOWLOG: &[Command] = &[
    Command::new("slowlog|get", -2, slowlog_get)
        .flags(ADMIN | ANY_STATE)
        .tips("request_policy:all_nodes nondeterministic_output")
        .docs(
            "2.2.12",
            "[count]",
            "Gives the newest entries: 10 by default, all for -1.",
        ),
    Command::new("slowlog|len", 2, slowlog_len)
        .flags(ADMIN | ANY_STATE)
        .tips("request_policy:all_nodes response_policy:agg_sum nondeterministic_output")
        .docs("2.2.12", "", "Counts the entries."),
    Command::new("slowlog|reset", 2, slowlog_reset)
        .flags(ADMIN | ANY_STATE)
        .tips(EVERY_NODE)
        .docs("2.2.12", "", "Drops all entries."),
    help("slowlog|help", "6.2.0"),
];

const LATENCY: &[Command] = &[
    admin("latency|histogram", -2, latency_histogram)
        .tips(MERGED_BY_CALLER)
        .docs(
            "7.0.0",
            "[command...]",
            "Counts each command's calls by their duration.",
        ),
    admin("latency|latest", 2, latency_latest)
        .tips(MERGED_BY_CALLER)
        .docs(
            "2.8.13",
            "",
            "Gives the last and the worst spike of each kind of event.",
        ),
    admin("latency|history", 3, latency_history)
        .tips(MERGED_BY_CALLER)
        .docs(
            "2.8.13",
            "event",
            "Gives the recent spikes of one kind of event.",
        ),
    admin("latency|reset", -2, latency_reset)
        .tips("request_policy:all_nodes response_policy:agg_sum")
        .docs(
            "2.8.13",
            "[event...]",
            "Forgets the spikes of some events, or of all.",
        ),
    help("latency|help", "2.8.13"),
];

/// `SLOWLOG GET [count]` (Redis: `slowlogCommand`).
///
/// Newest first. An entry has its number, the time, the duration in microseconds, the arguments,
/// and the client's address and name.
fn slowlog_get(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let count = match argv.len() {
        2 => 10,
        3 => integer_from(
            &argv[2],
            -1,
            "ERR count should be greater than or equal to -1",
        )?,
        _ => return Err(subcommand_syntax_error(argv)),
    };
    // -1 asks for all.
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let entries = server.slowlog.entries.iter().take(count);
    let mut reply = server.clients.reply(id);
    reply.array(entries.len());
    for entry in entries {
        reply.array(6).integer(entry.id);
        reply.integer(entry.unix_seconds);
        reply.integer(entry.microseconds);
        reply.bulks(&entry.arguments);
        reply.bulk(&entry.address).bulk(&entry.name);
    }
    Ok(())
}

/// `SLOWLOG LEN`.
///
/// The count stops growing at `slowlog-max-len`, as each new entry then pushes the oldest out.
fn slowlog_len(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).count(server.slowlog.entries.len());
    Ok(())
}

/// `SLOWLOG RESET`.
///
/// Entries go on being numbered from where they were.
fn slowlog_reset(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.slowlog.entries.clear();
    server.clients.reply(id).ok();
    Ok(())
}

/// `LATENCY HISTOGRAM [command...]` (Redis: `latencyCommand`).
///
/// For each command that has been called, how many calls ended within each bound. A container's
/// name stands for its subcommands too.
fn latency_histogram(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let table = &server.commands;
    let named = argv.from(2).filter_map(|name| table.named(name));
    let wanted: BTreeSet<_> = match argv.len() {
        2 => table.ids().collect(),
        _ => named
            .flat_map(|number| table.children(number).chain([number]))
            .collect(),
    };
    let histogram =
        |number: usize| Some((number, server.stats.commands[number].histogram.as_ref()?));
    let found = Vec::from_iter(wanted.into_iter().filter_map(histogram));
    let mut reply = server.clients.reply(id);
    reply.map(found.len());
    for (number, histogram) in found {
        let buckets = cumulative_buckets(histogram);
        reply.bulk(table[number].name).map(2);
        reply.bulk("calls").integer(histogram.len());
        reply.bulk("histogram_usec").map(buckets.len());
        for (microseconds, calls) in buckets {
            reply.integer(microseconds).integer(calls);
        }
    }
    Ok(())
}

/// Bounds that double from about a microsecond, each with the calls up to it. Empty ones are left out.
fn cumulative_buckets(histogram: &Histogram<u64>) -> Vec<(u64, u64)> {
    let used = histogram
        .iter_log(1024, 2.0)
        .filter(|step| step.count_since_last_iteration() > 0);
    let mut calls = 0;
    used.map(|step| {
        calls += step.count_since_last_iteration();
        (step.value_iterated_to() / 1000, calls)
    })
    .collect()
}

/// `LATENCY LATEST`.
///
/// For each kind of event: when its last spike was, how long that took, and the worst so far, in
/// milliseconds.
fn latency_latest(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let mut reply = server.clients.reply(id);
    reply.array(server.latency.events.len());
    for (event, series) in &server.latency.events {
        let (time, latest) = series.samples.back().copied().unwrap_or_default();
        reply.array(4).bulk(event).integer(time);
        reply.integer(latest).integer(series.worst);
    }
    Ok(())
}

/// `LATENCY HISTORY event`.
///
/// Pairs of a time and a duration, oldest first. An unknown event has none.
fn latency_history(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let event = String::from_utf8_lossy(&argv[2]);
    let series = server.latency.events.get(&*event);
    let mut reply = server.clients.reply(id);
    reply.array(series.map_or(0, |series| series.samples.len()));
    for &(time, milliseconds) in series.into_iter().flat_map(|series| &series.samples) {
        reply.array(2).integer(time).integer(milliseconds);
    }
    Ok(())
}

/// `LATENCY RESET [event...]`.
///
/// Without a name it forgets all. The reply counts the events that were forgotten.
fn latency_reset(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let events = &mut server.latency.events;
    let before = events.len();
    events.retain(|event, _| argv.len() > 2 && argv.from(2).all(|name| name != event.as_bytes()));
    server.clients.reply(id).count(before - events.len());
    Ok(())
}
