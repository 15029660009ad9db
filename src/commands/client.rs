//! CLIENT: its rows, and the subcommands about the caller's own connection (Redis: `clientCommand`).
//!
//! Those that concern other connections are in [`other_clients`](super::other_clients).

use super::arguments::{SYNTAX_ERROR, error_about, keyword};
use super::help::help;
use super::other_clients::{info, kill, list, pause, subscriptions, unpause};
use super::rows::EVERY_NODE;
use super::tracking;
use crate::acl::Categories;
use crate::client::{ClientId, ReplyMode};
use crate::command_table::flag::{ADMIN, SESSION};
use crate::resp::Argv;
use crate::server::{Command, Handler, Outcome, REDIS_VERSION, Server, Stop};

/// What an error calls the name that it refuses.
pub const NAME_LABEL: &[u8] = b"Client names";

pub const COMMANDS: &[Command] = &[Command::container("client", SUBCOMMANDS).docs(
    "2.4.0",
    "",
    "Describes and controls connections.",
)];

/// The row of a subcommand that any client may use on itself.
const fn own(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(SESSION)
        .category(Categories::CONNECTION)
}

/// The row of one that needs `@admin`.
const fn admin(name: &'static str, arity: i32, handler: Handler) -> Command {
    own(name, arity, handler).flags(SESSION | ADMIN)
}

const SUBCOMMANDS: &[Command] = &[
    own("client|id", 2, client_id).docs("5.0.0", "", "Gives this connection's id."),
    own("client|getname", 2, getname).docs("2.6.9", "", "Gives this connection's name."),
    own("client|setname", 3, setname).tips(EVERY_NODE).docs(
        "2.6.9",
        "name",
        "Names this connection.",
    ),
    own("client|setinfo", 4, setinfo).tips(EVERY_NODE).docs(
        "7.2.0",
        "(LIB-NAME name|LIB-VER version)",
        "Says which library this connection uses.",
    ),
    own("client|reply", 3, reply).docs("3.2.0", "(ON|OFF|SKIP)", "Switches replies off or on."),
    own("client|info", 2, info)
        .tips("nondeterministic_output")
        .docs("6.2.0", "", "Describes this connection."),
    admin("client|list", -2, list)
        .tips("nondeterministic_output")
        .docs(
            "2.4.0",
            "[TYPE (NORMAL|PUBSUB)|ID id...]",
            "Describes connections, one on each line.",
        ),
    admin("client|kill", -3, kill).docs(
        "2.4.0",
        "(address|(ID id|TYPE (NORMAL|PUBSUB)|USER username|ADDR address|LADDR address|\
         MAXAGE seconds|SKIPME (YES|NO))...)",
        "Closes the connections that pass every filter.",
    ),
    admin("client|pause", -3, pause).docs(
        "3.0.0",
        "milliseconds [WRITE|ALL]",
        "Holds publishing, or all commands, for a time.",
    ),
    admin("client|unpause", 2, unpause).docs("6.2.0", "", "Ends a pause."),
    admin("client|no-evict", 3, no_evict).docs(
        "7.0.0",
        "(ON|OFF)",
        "Spares this connection from maxmemory-clients.",
    ),
    own("client|no-touch", 3, no_touch).docs(
        "7.2.0",
        "(ON|OFF)",
        "Sets a flag that only concerns keys.",
    ),
    own("client|tracking", -3, tracking::tracking).docs(
        "6.0.0",
        "(ON|OFF) [REDIRECT id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
        "Asks to be told when cached keys change. Only a flush is ever told.",
    ),
    own("client|caching", 3, tracking::caching).docs(
        "6.0.0",
        "(YES|NO)",
        "Makes an exception to tracking for the next command.",
    ),
    own("client|trackinginfo", 2, tracking::trackinginfo).docs(
        "6.2.0",
        "",
        "Gives this connection's options for tracking.",
    ),
    own("client|getredir", 2, tracking::getredir).docs(
        "6.0.0",
        "",
        "Gives the id of the connection that gets its invalidations.",
    ),
    // Not in `@connection`, which many ordinary users are granted.
    Command::new("client|subscriptions", 3, subscriptions)
        .flags(SESSION | ADMIN)
        .docs(
            REDIS_VERSION,
            "id",
            "Lists what a connection is subscribed to.",
        ),
    help("client|help", "5.0.0").category(Categories::CONNECTION),
];

/// `CLIENT ID` (Redis: `clientCommand`).
///
/// The number is never reused, unlike a descriptor or an address. So CLIENT KILL can go by it
/// safely.
fn client_id(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let number = server.clients[id].number;
    server.clients.reply(id).integer(number);
    Ok(())
}

/// `CLIENT GETNAME`.
///
/// A null if it has none.
fn getname(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let name = server.clients[id].name.clone();
    let name = (!name.is_empty()).then_some(&*name);
    server.clients.reply(id).bulk_or_null(name);
    Ok(())
}

/// `CLIENT SETNAME name` (Redis: `clientSetName`).
///
/// The name shows in CLIENT LIST and in the log. The empty name clears it.
fn setname(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    server.clients[id].name = printable(NAME_LABEL, &argv[2])?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT SETINFO LIB-NAME|LIB-VER value` (Redis: `clientSetinfoCommand`).
///
/// Libraries send this when they connect, to be told apart in CLIENT LIST.
fn setinfo(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let client = &mut server.clients[id];
    let field = match keyword(&argv[2], &["lib-name", "lib-ver"]) {
        Some("lib-name") => &mut client.lib_name,
        Some(_) => &mut client.lib_version,
        None => return Err(error_about("ERR Unrecognized option '", &argv[2], "'")),
    };
    *field = printable(&argv[2], &argv[3])?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `value`, if it can stand as one word in CLIENT LIST and in the log.
pub fn printable(label: &[u8], value: &[u8]) -> Result<Box<[u8]>, Stop> {
    /// These are repeated for each connection in CLIENT LIST, and kept in ACL LOG.
    const LONGEST: usize = 64 * 1024;
    if !value.iter().all(u8::is_ascii_graphic) {
        Err(error_about(
            "ERR ",
            label,
            " cannot contain spaces, newlines or special characters.",
        ))
    } else if value.len() > LONGEST {
        Err(error_about(
            "ERR ",
            label,
            &format!(" cannot be longer than {LONGEST} bytes."),
        ))
    } else {
        Ok(value.into())
    }
}

/// `CLIENT REPLY ON|OFF|SKIP`.
///
/// A publisher that does not want the counts can turn replies off, or skip the next. Messages and
/// confirmations still come. Only ON is answered.
fn reply(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let client = &mut server.clients[id];
    client.reply_mode = match keyword(&argv[2], &["on", "off", "skip"]).ok_or(SYNTAX_ERROR)? {
        "on" => ReplyMode::On,
        // EXEC has already announced how many replies follow.
        _ if client.phase.is_executing() => {
            return Err(
                "ERR CLIENT REPLY OFF and SKIP are not allowed inside a transaction".into(),
            );
        }
        "skip" if client.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
        _ => ReplyMode::Off,
    };
    // The new mode already decides whether this is sent.
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT NO-EVICT ON|OFF`.
///
/// Spares the connection when clients are cut for `maxmemory-clients`, so that an operator's stays.
/// Its own output limits still hold.
fn no_evict(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    server.clients[id].no_evict = is_on(&argv[2])?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT NO-TOUCH ON|OFF`.
///
/// In Redis, the client's reads then do not count as uses of a key. Here it only shows in the flags.
fn no_touch(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    server.clients[id].no_touch = is_on(&argv[2])?;
    server.clients.reply(id).ok();
    Ok(())
}

fn is_on(argument: &[u8]) -> Result<bool, Stop> {
    Ok(keyword(argument, &["on", "off"]).ok_or(SYNTAX_ERROR)? == "on")
}
