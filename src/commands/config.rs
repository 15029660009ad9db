//! CONFIG (Redis: the commands in `config.c`). The settings themselves are in `config/`.

use log::{info, warn};

use super::arguments::{SYNTAX_ERROR, is_allowed};
use super::help::help;
use super::rows::{EVERY_NODE, admin};
use crate::client::ClientId;
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};
use crate::stats::Stats;

pub const COMMANDS: &[Command] =
    &[Command::container("config", SUBCOMMANDS).docs("2.0.0", "", "Reads and changes settings.")];

const SUBCOMMANDS: &[Command] = &[
    admin("config|get", -3, get).docs(
        "2.0.0",
        "parameter...",
        "Gives the settings whose names match the globs.",
    ),
    admin("config|set", -4, set).tips(EVERY_NODE).docs(
        "2.0.0",
        "(parameter value)...",
        "Changes settings: all of them, or none.",
    ),
    admin("config|rewrite", 2, rewrite).tips(EVERY_NODE).docs(
        "2.8.0",
        "",
        "Saves the current settings in the configuration file.",
    ),
    admin("config|resetstat", 2, resetstat)
        .tips(EVERY_NODE)
        .docs("2.0.0", "", "Sets the counters of INFO to zero."),
    help("config|help", "5.0.0"),
];

/// `CONFIG GET parameter...` (Redis: `configGetCommand`).
///
/// Each parameter is a glob. The reply maps the matching names to their values, and leaves out a
/// name that is unknown.
fn get(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let found = server.config.get(&Vec::from_iter(argv.from(2)));
    let mut reply = server.clients.reply(id);
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(name).bulk(value);
    }
    Ok(())
}

/// `CONFIG SET parameter value...` (Redis: `configSetCommand`).
///
/// The values go into a copy of the settings, which replaces the old ones only if all of it can
/// take effect. So a failure changes nothing.
fn set(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() % 2 == 1 {
        return Err(SYNTAX_ERROR.into());
    }
    let names = Vec::from_iter(argv.from(2).step_by(2));
    let pairs = Vec::from_iter(names.iter().copied().zip(argv.from(3).step_by(2)));
    // Some settings name files, and would let a client have the server write wherever it likes.
    let protected_allowed = is_allowed(server, id, server.config.enable_protected_configs);
    // First each value is read and checked by itself. Then all are put into effect, which may open
    // a port or load a certificate, and so may fail too.
    let new = server.config.with(&pairs, protected_allowed);
    let new = new.map_err(|reason| [b"ERR ", reason.as_slice()].concat())?;
    server.reconfigure(new, &names).map_err(|(name, reason)| {
        format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}")
    })?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `CONFIG REWRITE` (Redis: `configRewriteCommand`).
///
/// Edits the file that the server started with, and keeps its comments. Users go into it too,
/// unless they have a file of their own.
fn rewrite(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if server.config.file.is_none() {
        return Err("ERR The server is running without a config file".into());
    }
    let users = if server.config.aclfile.is_none() {
        server.acl.user_lines()
    } else {
        Vec::new()
    };
    server.config.rewrite(&users).map_err(|error| {
        warn!("CONFIG REWRITE failed: {error}");
        format!("ERR Rewriting config file: {error}")
    })?;
    info!("CONFIG REWRITE saved the settings");
    server.clients.reply(id).ok();
    Ok(())
}

/// `CONFIG RESETSTAT` (Redis: `configResetStatCommand`).
///
/// Zeroes what has been counted. Figures of the present, such as the number of clients, stay.
fn resetstat(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.stats = Stats::new(server.stats.commands.len());
    server.pubsub.totals = Default::default();
    server.pubsub.history.totals = Default::default();
    server.clients.evictions.reset_counts();
    server.tell_extensions(|hooks, server| hooks.reset_statistics(server));
    server.clients.reply(id).ok();
    Ok(())
}
