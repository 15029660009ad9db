//! The HELP subcommand of every container, written from the command table.

use crate::client::ClientId;
use crate::command_table::flag::ANY_STATE;
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

/// The row for `name`, which ends in `|help`.
pub const fn help(name: &'static str, since: &'static str) -> Command {
    Command::new(name, 2, help_command).flags(ANY_STATE).docs(since, "", "Prints this help.")
}

/// `<container> HELP` (Redis: `addReplyHelp`).
fn help_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let container =
        server.commands[server.commands.named(&argv[0]).ok_or("ERR no such command")?];
    let mut reply = server.clients.reply(id);
    reply.array(1 + 2 * container.subcommands.len());
    reply.status(&format!(
        "{} <subcommand> [<arg> ...]. Subcommands are:",
        container.name.to_uppercase()
    ));
    for subcommand in container.subcommands {
        let usage = format!("{} {}", subcommand.own_name().to_uppercase(), subcommand.syntax);
        reply.status(usage.trim_end()).status(&format!("    {}", subcommand.summary));
    }
    Ok(())
}
