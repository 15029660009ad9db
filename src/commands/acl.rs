//! The ACL command (Redis: `aclCommand`). The users and their rules are in `acl/`.
//!
//! A client is checked when it subscribes, and never when a message is delivered. So a command that
//! takes rights away must also look at the clients who have used them.

use std::path::PathBuf;

use log::{info, warn};

use super::access::permission;
use super::arguments::{error_about, integer, shown, subcommand_syntax_error, wrong_arity};
use super::help::help;
use super::rows::{EVERY_NODE, admin};
use crate::acl::{Categories, DEFAULT_NAME, Denial, Destination, Selector, may_revoke_channels};
use crate::client::{Client, ClientId, Reply};
use crate::command_table::flag::SESSION;
use crate::config::replace_file;
use crate::resp::{Argv, OwnedArgv};
use crate::server::{Command, Outcome, Server, Stop};

const DEFAULT_LOG_ENTRIES: i64 = 10;
const DEFAULT_PASSWORD_BITS: i64 = 256;
const MAX_PASSWORD_BITS: i64 = 4096;

pub const COMMANDS: &[Command] =
    &[Command::container("acl", SUBCOMMANDS).docs("6.0.0", "", "Manages users and their rights.")];

const SUBCOMMANDS: &[Command] = &[
    admin("acl|setuser", -3, setuser).tips(EVERY_NODE).docs(
        "6.0.0",
        "username [rule...]",
        "Creates or changes a user: by all of the rules, or none.",
    ),
    admin("acl|getuser", 3, getuser).docs(
        "6.0.0",
        "username",
        "Gives a user's flags, password digests and rules.",
    ),
    admin("acl|deluser", -3, deluser).tips(EVERY_NODE).docs(
        "6.0.0",
        "username...",
        "Deletes users and closes their connections.",
    ),
    admin("acl|list", 2, list).docs("6.0.0", "", "Gives every user as a line of rules."),
    admin("acl|users", 2, users).docs("6.0.0", "", "Gives the name of every user."),
    Command::new("acl|whoami", 2, whoami).flags(SESSION).docs(
        "6.0.0",
        "",
        "Gives the name of this connection's user.",
    ),
    Command::new("acl|cat", -2, cat).flags(SESSION).docs(
        "6.0.0",
        "[category]",
        "Lists the categories, or the commands in one.",
    ),
    admin("acl|log", -2, log).docs(
        "6.0.0",
        "[count | RESET]",
        "Gives the latest refusals, or forgets them.",
    ),
    admin("acl|dryrun", -4, dryrun).docs(
        "7.0.0",
        "username command [arg...]",
        "Tells whether a user may run a command, without running it.",
    ),
    Command::new("acl|genpass", -2, genpass)
        .flags(SESSION)
        .docs("6.0.0", "[bits]", "Makes up a random password."),
    admin("acl|load", 2, load).docs("6.0.0", "", "Replaces the users by those in the ACL file."),
    admin("acl|save", 2, save).tips(EVERY_NODE).docs(
        "6.0.0",
        "",
        "Writes the users to the ACL file.",
    ),
    help("acl|help", "6.0.0"),
];

/// `ACL SETUSER username [rule...]` (Redis: `aclCommand`).
///
/// Creates the user if need be, and applies the rules from left to right: all of them, or none. If
/// they may take channels away, the user's clients are reviewed, and the reply waits for that.
fn setuser(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let existing = server.acl.find(&argv[2]);
    let rules = Vec::from_iter(argv.from(3));
    let applied = server.acl.set_user(&argv[2], &rules);
    applied.map_err(|error| [b"ERR ", error.reply().as_slice()].concat())?;
    // A new user has no clients, and rules that only grant cannot put a subscription in the wrong.
    if let Some(changed) = existing.filter(|_| may_revoke_channels(&rules)) {
        server.review_access(server.clients.select(|client| client.user == changed));
    }
    server.clients.reply(id).ok();
    Ok(())
}

/// `ACL GETUSER username`.
///
/// A null for an unknown user. Passwords are shown as their hashes, which is all that is kept.
fn getuser(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let mut reply = server.clients.reply(id);
    let found = server.acl.find(&argv[2]);
    let Some(user) = found.and_then(|user| server.acl.user(user)) else {
        reply.null();
        return Ok(());
    };
    let flags = user.flags();
    reply.map(6).bulk("flags").set(flags.len());
    for flag in flags {
        reply.bulk(flag);
    }
    reply.bulk("passwords").bulks(user.password_hashes());
    describe_selector(&mut reply, user.root());
    reply.bulk("selectors").array(user.selectors().len());
    for selector in user.selectors() {
        describe_selector(reply.map(3), selector);
    }
    Ok(())
}

/// What one selector allows, as rules that SETUSER would take. It is three pairs of a map.
fn describe_selector(reply: &mut Reply, selector: &Selector) {
    reply
        .bulk("commands")
        .bulk(selector.command_words().join(&b' '));
    reply
        .bulk("keys")
        .bulk(selector.key_words(Destination::Client).join(&b' '));
    reply
        .bulk("channels")
        .bulk(selector.channel_words().join(&b' '));
}

/// `ACL DELUSER username...`.
///
/// Closes the clients that are logged in as those users, and counts the users that existed.
fn deluser(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    // Every new connection begins as that user. This is checked first, so that a refusal deletes
    // none.
    if argv.from(2).any(|name| name == DEFAULT_NAME) {
        return Err("ERR The 'default' user cannot be removed".into());
    }
    let deleted = argv
        .from(2)
        .filter(|name| server.acl.delete_user(name))
        .count();
    if deleted > 0 {
        let has_no_user = |client: &Client| server.acl.user(client.user).is_none();
        for orphan in server.clients.select(has_no_user) {
            server.kill(orphan);
        }
    }
    server.clients.reply(id).count(deleted);
    Ok(())
}

/// `ACL LIST`.
///
/// One line for each user, in the form of the ACL file.
fn list(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).bulks(server.acl.list());
    Ok(())
}

/// `ACL USERS`.
///
/// The names alone, of enabled and disabled users alike.
fn users(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let names = Vec::from_iter(server.acl.user_names());
    server.clients.reply(id).bulks(names);
    Ok(())
}

/// `ACL WHOAMI`.
///
/// A connection that has never logged in is `default`.
fn whoami(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let name = server.acl.name(server.clients[id].user);
    server.clients.reply(id).bulk(name);
    Ok(())
}

/// `ACL CAT [category]`.
///
/// The categories that a rule such as `+@pubsub` can name, or the commands in one of them.
fn cat(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let names = match argv.len() {
        2 => Vec::from_iter(Categories::all().names()),
        3 => {
            let unknown = || error_about("ERR Unknown category '", shown(&argv[2], 128), "'");
            let category = Categories::named(&argv[2]).ok_or_else(unknown)?;
            server.acl.commands_in(category).collect()
        }
        _ => return Err(subcommand_syntax_error(argv)),
    };
    server.clients.reply(id).bulks(names);
    Ok(())
}

/// `ACL LOG [count | RESET]`.
///
/// The latest refusals, newest first. Like ones in quick succession share an entry with a count.
fn log(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let count = match argv.len() {
        2 => DEFAULT_LOG_ENTRIES,
        3 if argv.is(2, "reset") => {
            server.acl.log.clear();
            server.clients.reply(id).ok();
            return Ok(());
        }
        3 => integer(&argv[2])?,
        _ => return Err(subcommand_syntax_error(argv)),
    };
    let now_ms = server.host.unix_time().as_millis() as u64;
    let count = usize::try_from(count).unwrap_or(0);
    let entries = server.acl.log.entries().take(count);
    let mut reply = server.clients.reply(id);
    reply.array(entries.len());
    for entry in entries {
        let refusal = &entry.refusal;
        let age_ms = now_ms.saturating_sub(entry.updated_ms);
        reply.map(10).bulk("count").integer(entry.count);
        reply.bulk("reason").bulk(refusal.reason);
        reply.bulk("context").bulk(refusal.context);
        reply.bulk("object").bulk(&refusal.object);
        reply.bulk("username").bulk(&refusal.username);
        reply.bulk("age-seconds").double(age_ms as f64 / 1000.0);
        reply.bulk("client-info").bulk(&entry.client_info);
        reply.bulk("entry-id").integer(entry.id);
        reply.bulk("timestamp-created").integer(entry.created_ms);
        reply
            .bulk("timestamp-last-updated")
            .integer(entry.updated_ms);
    }
    Ok(())
}

/// `ACL DRYRUN username command [arg...]`.
///
/// Makes the check that the user's request would get, and runs nothing. A refusal is a string and
/// not an error, and is not logged.
fn dryrun(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let not_found = |what, name| error_about(what, name, "' not found");
    let user = server.acl.find(&argv[2]);
    let user = user.ok_or_else(|| not_found("ERR User '", &argv[2]))?;
    // The rest of the arguments are a request of their own, which begins with its command's name.
    let mut copy = OwnedArgv::default();
    copy.extend(argv);
    let request = copy.argv(3..argv.len());
    let found = server.commands.lookup(&request);
    let number = found.map_err(|_| not_found("ERR Command '", &argv[3]))?;
    let command = server.commands[number];
    if !command.takes(request.len()) {
        return Err(wrong_arity(command.name));
    }
    let (verb, object, noun) = match permission(server, user, number, &request) {
        Ok(()) => {
            server.clients.reply(id).ok();
            return Ok(());
        }
        Err(Denial::Command) => ("run", command.name.as_bytes(), "command"),
        Err(Denial::Channel(index)) => ("access", &request[1 + index], "channel"),
    };
    let middle = format!(" has no permissions to {verb} the '");
    let end = format!("' {noun}");
    let text = [
        b"User ",
        &argv[2],
        middle.as_bytes(),
        object,
        end.as_bytes(),
    ]
    .concat();
    server.clients.reply(id).bulk(text);
    Ok(())
}

/// `ACL GENPASS [bits]`.
///
/// Random bits from the operating system, rounded up to whole hex digits.
fn genpass(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let bits = match argv.len() {
        2 => DEFAULT_PASSWORD_BITS,
        3 => integer(&argv[2])?,
        _ => return Err(subcommand_syntax_error(argv)),
    };
    if !(1..=MAX_PASSWORD_BITS).contains(&bits) {
        return Err(format!(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a \
             positive number up to {MAX_PASSWORD_BITS}"
        )
        .into());
    }
    let mut random = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut random).map_err(|error| format!("ERR No random bytes: {error}"))?;
    let digits = (bits as usize).div_ceil(4);
    server
        .clients
        .reply(id)
        .bulk(&hex::encode(random)[..digits]);
    Ok(())
}

/// `ACL LOAD`.
///
/// Replaces all users by those in the file, and reviews every client. A file with any fault changes
/// nothing.
fn load(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let path = acl_file(server)?;
    let was_open = server.acl.default_is_open();
    server
        .load_users(&path)
        .map_err(|reason| format!("ERR {reason}"))?;
    info!("ACL LOAD read the users from {path:?}");
    // A file that does not mention the default user resets it, which can open the server to anyone.
    if server.acl.default_is_open() && !was_open {
        warn!("After ACL LOAD the default user needs no password");
    }
    server.review_access(server.clients.select(|_| true));
    server.clients.reply(id).ok();
    Ok(())
}

/// `ACL SAVE`.
///
/// The file is replaced in one step, so that a crash cannot leave half of it.
fn save(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let path = acl_file(server)?;
    replace_file(&path, &server.acl.file_text()).map_err(|error| {
        // As in Redis, the path and the cause go to the log and not to the client.
        warn!("ACL SAVE can't write {path:?}: {error}");
        "ERR There was an error trying to save the ACLs. Please check the server logs for more \
         information"
    })?;
    info!("ACL SAVE wrote the users to {path:?}");
    server.clients.reply(id).ok();
    Ok(())
}

/// The setting `aclfile`, without which LOAD and SAVE have nothing to work on.
fn acl_file(server: &Server) -> Result<PathBuf, Stop> {
    const NO_FILE: &str = "ERR This Redis instance is not configured to use an ACL file. You may \
        want to specify users via the ACL SETUSER command and then issue a CONFIG REWRITE \
        (assuming you have a Redis configuration file set) in order to store users in the Redis \
        configuration.";
    server.config.aclfile.clone().ok_or(NO_FILE.into())
}
