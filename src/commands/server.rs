//! The small commands about the server as a whole.

use log::warn;

use super::arguments::{SYNTAX_ERROR, keyword};
use crate::acl::Categories;
use crate::client::{ClientId, ReplyMode};
use crate::command_table::flag::{ADMIN, ALLOW_BUSY, ANY_STATE, FAST, NO_MULTI, READONLY, SESSION};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

pub const COMMANDS: &[Command] = &[
    Command::new("time", 1, time_command)
        .flags(ANY_STATE | FAST)
        .tips("nondeterministic_output")
        .docs(
            "2.6.0",
            "",
            "Gives the Unix time in seconds and microseconds.",
        ),
    Command::new("role", 1, role_command)
        .flags(SESSION | FAST)
        .category(Categories::ADMIN.union(Categories::DANGEROUS))
        .docs("2.8.12", "", "Says that this is a master with no replicas."),
    Command::new("dbsize", 1, dbsize_command)
        .flags(READONLY | FAST)
        .category(Categories::KEYSPACE)
        .tips("request_policy:all_shards response_policy:agg_sum")
        .docs(
            "1.0.0",
            "",
            "Counts the keys, of which there are never any.",
        ),
    Command::new("monitor", 1, monitor_command)
        .flags(SESSION | ADMIN)
        .docs(
            "1.0.0",
            "",
            "Starts to receive a line for each command that runs.",
        ),
    Command::new("shutdown", -1, shutdown_command)
        .flags(SESSION | ADMIN | NO_MULTI | ALLOW_BUSY)
        .docs(
            "1.0.0",
            "[NOSAVE|SAVE] [NOW] [FORCE]",
            "Delivers what is queued, then exits.",
        ),
];

/// `TIME` (Redis: `timeCommand`).
///
/// Two strings: the Unix time in seconds, and the microseconds within that second.
fn time_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let time = server.host.unix_time();
    let parts = [time.as_secs().to_string(), time.subsec_micros().to_string()];
    server.clients.reply(id).bulks(parts);
    Ok(())
}

/// `ROLE` (Redis: `roleCommand`).
///
/// Always a master without replicas. A client that found us through a Sentinel checks this before
/// it uses the connection.
fn role_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    // The role, how much it has replicated, and to whom.
    let mut reply = server.clients.reply(id);
    reply.array(3).bulk("master").count(0).array(0);
    Ok(())
}

/// `DBSIZE` (Redis: `dbsizeCommand`).
///
/// Always zero. Dashboards and health checks ask, and would take an error for a fault.
fn dbsize_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).count(0);
    Ok(())
}

/// `MONITOR` (Redis: `monitorCommand`).
///
/// From now on the client is sent a line for each command that runs. That needs every command timed
/// on its own, so it closes the fast lane for publishes. A second MONITOR has no reply.
fn monitor_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let client = &mut server.clients[id];
    // A transaction promises one reply for each command, and this one's would never end.
    if client.phase.is_executing() {
        return Err("ERR MONITOR isn't allowed for DENY BLOCKING client".into());
    }
    if !std::mem::replace(&mut client.monitor, true) {
        server.monitors.push(id);
        server.clients.reply(id).ok();
    }
    Ok(())
}

/// `SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE]` (Redis: `shutdownCommand`).
///
/// Subscribers get what is queued for them first, unless NOW is given. There is nothing to save.
/// Success has no reply: the connection closes in the end.
fn shutdown_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    const OPTIONS: [&str; 5] = ["nosave", "save", "now", "force", "abort"];
    if !argv.from(1).all(|word| keyword(word, &OPTIONS).is_some()) {
        return Err(SYNTAX_ERROR.into());
    }
    let is_given = |option| (1..argv.len()).any(|at| argv.is(at, option));
    let [nosave, save, now, force, abort] = OPTIONS.map(is_given);
    if (nosave && save) || (abort && (nosave || save || now || force)) {
        return Err(SYNTAX_ERROR.into());
    }
    // Redis can be called back while it waits for its replicas. Our wait begins by closing
    // listeners.
    if abort && server.is_shutting_down() {
        return Err("ERR The shutdown cannot be aborted: subscribers are already closing.".into());
    } else if abort {
        return Err("ERR No shutdown in progress.".into());
    }
    warn!("User requested shutdown...");
    // The reply to a later request would be taken for this one's, and so for a failure.
    server.clients[id].reply_mode = ReplyMode::Off;
    server.shut_down(now);
    Ok(())
}
