//! Commands about data that have a true answer where there is none. Clients, connection pools and
//! test suites send them unasked.

use super::arguments::{SYNTAX_ERROR, keyword};
use super::help::help;
use super::tracking::invalidate_all;
use crate::acl::Categories;
use crate::client::{ClientId, WatchedKeys};
use crate::command_table::flag::{
    ADMIN, ALLOW_BUSY, FAST, NAMES_KEYS, NOSCRIPT, NOT_QUEUED, SESSION, WRITE,
};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};
use crate::work::Work;

pub const TRANSACTION_COMMANDS: &[Command] = &[
    Command::new("watch", -2, watch_command)
        .flags(SESSION | FAST | ALLOW_BUSY | NOT_QUEUED | NAMES_KEYS)
        .category(Categories::TRANSACTION)
        .docs(
            "2.2.0",
            "key...",
            "Watches keys, which never change, so EXEC always runs.",
        ),
    Command::new("unwatch", 1, unwatch_command)
        .flags(SESSION | FAST | ALLOW_BUSY)
        .category(Categories::TRANSACTION)
        .docs("2.2.0", "", "Forgets the watched keys."),
];

pub const SERVER_COMMANDS: &[Command] = &[
    flush("flushdb").docs(
        "1.0.0",
        "[ASYNC|SYNC]",
        "Empties a database, which is empty already.",
    ),
    flush("flushall").docs("1.0.0", "[ASYNC|SYNC]", "Does the same for all databases."),
    Command::container("module", MODULE_SUBCOMMANDS).docs("4.0.0", "", "Describes the modules."),
];

const MODULE_SUBCOMMANDS: &[Command] = &[
    Command::new("module|list", 2, module_list)
        .flags(ADMIN | NOSCRIPT)
        .tips("nondeterministic_output_order")
        .docs("4.0.0", "", "Lists the modules, of which there are none."),
    help("module|help", "5.0.0"),
];

/// The row of FLUSHDB or FLUSHALL.
const fn flush(name: &'static str) -> Command {
    Command::new(name, -1, flush_command)
        .flags(WRITE)
        .category(Categories::KEYSPACE.union(Categories::DANGEROUS))
        .tips("request_policy:all_shards response_policy:all_succeeded")
}

/// `WATCH key...` (Redis: `watchCommand`).
///
/// No key here can change, so it never makes an EXEC fail.
fn watch_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let client = &mut server.clients[id];
    if client.phase.is_in_transaction() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    // The keys are kept only so that CLIENT LIST and INFO can count them.
    let watched = client.watched_keys.get_or_insert_default();
    for key in argv.from(1).take(WatchedKeys::MOST) {
        watched.add(client.db, key);
    }
    server.clients.reply(id).ok();
    Ok(())
}

/// `UNWATCH` (Redis: `unwatchCommand`).
///
/// EXEC, DISCARD and RESET do the same.
fn unwatch_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients[id].watched_keys = None;
    server.clients.reply(id).ok();
    Ok(())
}

/// `FLUSHDB [ASYNC|SYNC]`, `FLUSHALL [ASYNC|SYNC]` (Redis: `flushdbCommand`).
///
/// There is nothing to delete, but clients that track are told to drop their caches. As in Redis,
/// subscriptions stay.
fn flush_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_mode = |word| keyword(word, &["async", "sync"]).is_some();
    if argv.len() > 2 || !argv.from(1).all(is_mode) {
        return Err(SYNTAX_ERROR.into());
    }
    server.clients.reply(id).ok();
    invalidate_all(server);
    server.note_work(Work::STEP.times(server.clients.len()));
    Ok(())
}

/// `MODULE LIST` (Redis: `moduleCommand`).
///
/// Always empty. Tools ask, to learn which further commands they may use.
fn module_list(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).array(0);
    Ok(())
}
