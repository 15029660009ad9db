//! COMMAND: the command table as clients see it (Redis: `commandCommand` and its like).
//!
//! Libraries ask so that they need no list of their own: which arguments are keys, and which
//! commands only read. The rows that answer them are the ones that the dispatcher goes by.

use super::arguments::{SYNTAX_ERROR, keyword};
use super::help::help;
use super::syntax::{self, Argument};
use crate::acl::Categories;
use crate::client::{ClientId, Reply};
use crate::command_table::{CommandId, CommandTable, flag};
use crate::resp::Argv;
use crate::server::{Command, Handler, Outcome, Server};
use crate::stringmatch::string_match;

type Table = CommandTable<Handler>;

pub const COMMANDS: &[Command] = &[listing("command", -1, info)
    .with_subcommands(SUBCOMMANDS)
    .docs("2.8.13", "", "Describes every command.")];

/// The row of a subcommand whose reply has no set order.
const fn listing(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flag::ANY_STATE)
        .category(Categories::CONNECTION)
        .tips("nondeterministic_output_order")
}

const SUBCOMMANDS: &[Command] = &[
    listing("command|count", 2, count)
        .tips("")
        .docs("2.8.13", "", "Counts the commands."),
    listing("command|info", -2, info).docs(
        "2.8.13",
        "[command...]",
        "Gives the arity, flags and categories of commands.",
    ),
    listing("command|docs", -2, docs).docs(
        "7.0.0",
        "[command...]",
        "Gives the purpose and arguments of commands.",
    ),
    listing("command|list", -2, list).docs(
        "7.0.0",
        "[FILTERBY (MODULE module|ACLCAT category|PATTERN pattern)]",
        "Lists the names of commands and subcommands.",
    ),
    listing("command|getkeys", -3, getkeys).tips("").docs(
        "2.8.13",
        "command [argument...]",
        "Gives the keys among the arguments. Only WATCH has any.",
    ),
    help("command|help", "5.0.0").category(Categories::CONNECTION),
];

/// `COMMAND COUNT` (Redis: `commandCountCommand`).
///
/// Subcommands do not count.
fn count(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let commands = server.commands.listed().count();
    server.clients.reply(id).count(commands);
    Ok(())
}

/// `COMMAND GETKEYS command [argument...]` (Redis: `commandGetKeysCommand`).
///
/// Tells a Cluster client which arguments decide where a request goes.
fn getkeys(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let number = server.commands.named(&argv[2]);
    let command = server.commands[number.ok_or("ERR Invalid command specified")?];
    if !command.has(flag::NAMES_KEYS) {
        return Err("ERR The command has no key arguments".into());
    }
    if !command.takes(argv.len() - 2) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    server.clients.reply(id).bulks(argv.from(3));
    Ok(())
}

/// `COMMAND LIST [FILTERBY MODULE name | ACLCAT category | PATTERN pattern]` (Redis:
/// `commandListCommand`).
///
/// The names alone. A subcommand is written as in an ACL rule, such as `config|get`.
fn list(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let filter = match argv.len() {
        2 => None,
        5 if argv.is(2, "filterby") => {
            Some(keyword(&argv[3], &["aclcat", "pattern", "module"]).ok_or(SYNTAX_ERROR)?)
        }
        _ => return Err(SYNTAX_ERROR.into()),
    };
    let value = argv.get(4).unwrap_or_default().to_ascii_lowercase();
    let passes = |command: &&Command| match filter {
        None => true,
        Some("aclcat") => {
            Categories::named(&value).is_some_and(|one| command.categories().contains(one))
        }
        Some("pattern") => string_match(&value, command.name.as_bytes()),
        // No command comes from a module.
        Some(_) => false,
    };
    let table = &server.commands;
    let all = table
        .listed()
        .flat_map(|parent| [parent].into_iter().chain(table.children(parent)));
    let names = all
        .map(|number| table[number])
        .filter(passes)
        .map(|command| command.name);
    server.clients.reply(id).bulks(Vec::from_iter(names));
    Ok(())
}

/// The commands that `argv` names from its third word on, or all if it names none.
fn chosen(table: &Table, argv: &Argv) -> Result<Vec<Option<CommandId>>, &'static str> {
    /// Each short name can cost kilobytes of reply.
    const MOST_NAMES: usize = 2048;
    match argv.len().saturating_sub(2) {
        0 => Ok(table.listed().map(Some).collect()),
        1..=MOST_NAMES => Ok(argv.from(2).map(|name| table.named(name)).collect()),
        _ => Err("ERR too many command names"),
    }
}

/// `COMMAND`, `COMMAND INFO [command...]` (Redis: `commandInfoCommand`).
///
/// The rows of the command table, with a null for an unknown name. Cluster clients route by them.
fn info(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let chosen = chosen(&server.commands, argv)?;
    let mut reply = server.clients.reply(id);
    reply.array(chosen.len());
    for number in chosen {
        match number {
            Some(number) => write_info(&mut reply, server.commands[number]),
            None => _ = reply.null(),
        }
    }
    Ok(())
}

/// One row, as ten items: the name, the arity, the flags, three positions of keys, the categories,
/// the tips, the key specifications and the subcommands (Redis: `addReplyCommandInfo`).
fn write_info(reply: &mut Reply, command: &Command) {
    reply.array(10).bulk(command.name).integer(command.arity);
    let flags = flag::NAMES.split(' ').enumerate();
    let flags = flags.filter(|(bit, _)| command.has(1 << bit));
    write_statuses(reply, flags.map(|(_, name)| name.to_owned()).collect());

    // To a cluster client a shard channel is a key: the first argument, or all of them. The
    // positions are of the first key and the last, where -1 is the end, and then the step.
    let has_keys = command.has(flag::SHARDED | flag::NAMES_KEYS);
    let last_key = if command.has(flag::PUBLISHES) { 1 } else { -1 };
    for position in if has_keys { [1, last_key, 1] } else { [0; 3] } {
        reply.integer(position);
    }

    let categories = command.categories().names();
    write_statuses(reply, categories.map(|name| format!("@{name}")).collect());
    reply.set(command.tips.split_whitespace().count());
    for tip in command.tips.split_whitespace() {
        reply.bulk(tip);
    }
    reply.set(usize::from(has_keys));
    if has_keys {
        write_key_specification(reply, command, last_key);
    }

    // In Redis the type depends on whether there are any.
    match command.subcommands {
        [] => reply.set(0),
        subcommands => reply.array(subcommands.len()),
    };
    for subcommand in command.subcommands {
        write_info(reply, subcommand);
    }
}

/// The positions of the keys again, in the form that Redis 7 has added: where to begin the search,
/// and how far to go from there.
fn write_key_specification(reply: &mut Reply, command: &Command, last_key: i32) {
    let is_channel = command.has(flag::SHARDED);
    let usage = if is_channel { "not_key" } else { "RO" };
    reply.map(3).bulk("flags").set(1).status(usage);
    reply.bulk("begin_search").map(2).bulk("type").bulk("index");
    reply.bulk("spec").map(1).bulk("index").count(1);
    reply.bulk("find_keys").map(2).bulk("type").bulk("range");
    reply.bulk("spec").map(3);
    reply.bulk("lastkey").integer(last_key.min(0));
    reply.bulk("keystep").count(1);
    reply.bulk("limit").count(0);
}

/// A set of simple strings.
fn write_statuses(reply: &mut Reply, words: Vec<String>) {
    reply.set(words.len());
    for word in words {
        reply.status(&word);
    }
}

/// `COMMAND DOCS [command...]` (Redis: `commandDocsCommand`).
///
/// What `redis-cli` shows as hints while one types. An unknown name is left out.
fn docs(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let chosen = Vec::from_iter(chosen(&server.commands, argv)?.into_iter().flatten());
    let mut reply = server.clients.reply(id);
    reply.map(chosen.len());
    for number in chosen {
        let group = server.commands.group(number);
        write_docs(&mut reply, server.commands[number], group);
    }
    Ok(())
}

/// A command's name, and then the map of its documentation (Redis: `addReplyCommandDocs`).
fn write_docs(reply: &mut Reply, command: &Command, group: &str) {
    let arguments = syntax::parse(command.syntax);
    let subcommands = command.subcommands;
    reply.bulk(command.name);
    reply.map(3 + usize::from(!arguments.is_empty()) + usize::from(!subcommands.is_empty()));
    reply.bulk("summary").bulk(command.summary);
    reply.bulk("since").bulk(command.since);
    reply.bulk("group").bulk(group);
    write_arguments(reply, &arguments);
    if !subcommands.is_empty() {
        reply.bulk("subcommands").map(subcommands.len());
        for subcommand in subcommands {
            write_docs(reply, subcommand, group);
        }
    }
}

/// One pair of a map, or nothing if there are no arguments.
fn write_arguments(reply: &mut Reply, arguments: &[Argument]) {
    if !arguments.is_empty() {
        reply.bulk("arguments").array(arguments.len());
    }
    for argument in arguments {
        let Argument { name, token, .. } = argument;
        let mut flags = Vec::new();
        flags.extend(argument.optional.then(|| "optional".into()));
        flags.extend(argument.multiple.then(|| "multiple".into()));
        // The third pair is its text to show, or else the arguments that it is made of.
        reply.map(3 + usize::from(token.is_some()) + usize::from(!flags.is_empty()));
        reply.bulk("name").bulk(name);
        reply.bulk("type").bulk(argument.kind);
        if argument.children.is_empty() {
            reply.bulk("display_text").bulk(name);
        }
        if let Some(token) = token {
            reply.bulk("token").bulk(token);
        }
        if !flags.is_empty() {
            write_statuses(reply.bulk("flags"), flags);
        }
        write_arguments(reply, &argument.children);
    }
}
