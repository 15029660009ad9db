//! The HELP subcommand of every container, written from the command table.
//!
//! Redis keeps each help text by hand. Here it cannot disagree with the rows.

use crate::client::ClientId;
use crate::command_table::flag::ANY_STATE;
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

/// The row for `name`, which ends in `|help`.
pub const fn help(name: &'static str, since: &'static str) -> Command {
    Command::new(name, 2, help_command)
        .flags(ANY_STATE)
        .docs(since, "", "Prints this help.")
}

/// `<container> HELP` (Redis: `addReplyHelp`).
///
/// An array of lines: a heading, and then for each subcommand its syntax and what it does.
pub fn help_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let container = server.commands.named(&argv[0]);
    let container = server.commands[container.ok_or("ERR no such command")?];
    let mut reply = server.clients.reply(id);
    reply.array(1 + 2 * container.subcommands.len());
    reply.status(&format!(
        "{} <subcommand> [<arg> ...]. Subcommands are:",
        container.name.to_uppercase()
    ));
    for subcommand in container.subcommands {
        let usage = format!(
            "{} {}",
            subcommand.own_name().to_uppercase(),
            subcommand.syntax
        );
        reply
            .status(usage.trim_end())
            .status(&format!("    {}", subcommand.summary));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::commands::families;
    use crate::config::PresentAs;
    use crate::server::{Command, REDIS_VERSION};

    fn row(command: &Command) -> String {
        let name = command.name.replace('|', " ").to_uppercase();
        let usage = format!("{name} {}", command.syntax.replace('|', "\\|"));
        let mark = if command.since == REDIS_VERSION {
            " †"
        } else {
            ""
        };
        let categories = Vec::from_iter(command.categories().names()).join(" ");
        format!(
            "| `{}`{mark} | {} | {categories} |",
            usage.trim_end(),
            command.summary
        )
    }

    #[test]
    fn the_page_of_commands_has_the_rows_of_the_table_and_no_others() {
        let families = families(PresentAs::Sentinel);
        let commands = families.iter().flat_map(|(_, commands)| *commands);
        let all = commands.flat_map(|command| [command].into_iter().chain(command.subcommands));
        let runnable = all.filter(|it| it.handler.is_some() && it.own_name() != "help");
        let rows = Vec::from_iter(runnable.map(row));
        let page = include_str!("../../docs/commands.md").lines();
        let written = Vec::from_iter(page.filter(|line| line.starts_with("| `")));

        let missing = rows.iter().filter(|row| !written.contains(&row.as_str()));
        let missing = String::from_iter(missing.map(|row| format!("{row}\n")));
        assert!(missing.is_empty(), "docs/commands.md lacks:\n{missing}");
        assert_eq!(
            written.len(),
            rows.len(),
            "docs/commands.md has rows for no command"
        );
    }
}
