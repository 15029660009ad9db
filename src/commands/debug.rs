//! DEBUG PUBSUB: the live structures, for someone who is learning how they work.

use super::arguments::{is_allowed, subcommand_syntax_error};
use crate::client::{ClientId, Reply};
use crate::command_table::flag::{ADMIN, SESSION};
use crate::pubsub::Snapshot;
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

pub const COMMANDS: &[Command] = &[Command::new("debug", -2, debug_command)
    .flags(SESSION | ADMIN)
    .docs(
        "1.0.0",
        "(PUBSUB [DOT]|HELP)",
        "Prints the pub/sub structures, as text or for Graphviz.",
    )];

const HELP: [&str; 5] = [
    "DEBUG <subcommand> [<arg> ...]. Subcommands are:",
    "PUBSUB [DOT]",
    "    Prints the dicts and lists behind pub/sub, as text or for Graphviz.",
    "HELP",
    "    Prints this help.",
];

/// `DEBUG PUBSUB [DOT]` (Redis: `debugCommand`, which has other subcommands).
///
/// Shows the dicts and the lists as they are in memory, as text or as a graph for Graphviz.
/// As in Redis, it is off unless `enable-debug-command` allows it.
fn debug_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if !is_allowed(server, id, server.config.enable_debug_command) {
        return Err(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \
                    \"local\", you can run it from a local connection, otherwise you need to set \
                    this option in the configuration file, and then restart the server."
                .into(),
        );
    }
    let snapshot = Snapshot::of(&server.pubsub, &server.clients);
    let mut reply = server.clients.reply(id);
    match argv.len() {
        2 if argv.is(1, "pubsub") => reply.verbatim(snapshot.text()),
        3 if argv.is(1, "pubsub") && argv.is(2, "dot") => reply.verbatim(snapshot.dot()),
        2 if argv.is(1, "help") => {
            reply.array(HELP.len());
            HELP.into_iter().fold(&mut reply, Reply::status)
        }
        _ => return Err(subcommand_syntax_error(argv)),
    };
    Ok(())
}
