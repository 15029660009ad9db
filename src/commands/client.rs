//! CLIENT: a connection's own details, and an operator's view of the others
//! (Redis: `clientCommand`).

use super::arguments::{SYNTAX_ERROR, error_about, integer_from, keyword, subcommand_syntax_error};
use super::help::help;
use super::inspect::EXTENSION;
use super::tracking;
use crate::acl::Categories;
use crate::client::{Client, ClientId, Kind, ReplyMode};
use crate::command_table::flag::{ADMIN, SESSION, SUBSCRIBES};
use crate::resp::{Argv, Limits, Parsed, Parser, parse_integer};
use crate::server::{Command, Handler, Outcome, Server, Stop};
use crate::time::{MILLISECOND, SECOND};

pub const NAME_LABEL: &[u8] = b"Client names";
pub const EVERY_NODE: &str = "request_policy:all_nodes response_policy:all_succeeded";

pub const COMMANDS: &[Command] = &[Command::container("client", SUBCOMMANDS).docs(
    "2.4.0",
    "",
    "Describes and controls connections.",
)];

const fn own(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(SESSION)
        .category(Categories::CONNECTION)
}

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
    admin("client|no-evict", 3, |server, id, argv| {
        switch(server, id, argv, |c| &mut c.no_evict)
    })
    .docs(
        "7.0.0",
        "(ON|OFF)",
        "Spares this connection from maxmemory-clients.",
    ),
    own("client|no-touch", 3, |server, id, argv| {
        switch(server, id, argv, |c| &mut c.no_touch)
    })
    .docs("7.2.0", "(ON|OFF)", "Sets a flag that only concerns keys."),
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
        .docs(EXTENSION, "id", "Lists what a connection is subscribed to."),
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
    server
        .clients
        .reply(id)
        .bulk_or_null(Some(&*name).filter(|name| !name.is_empty()));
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
        Some(0) => &mut client.lib_name,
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
        0 => ReplyMode::On,
        // EXEC has already announced how many replies follow.
        _ if client.phase.is_executing() => {
            return Err(
                "ERR CLIENT REPLY OFF and SKIP are not allowed inside a transaction".into(),
            );
        }
        2 if client.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
        _ => ReplyMode::Off,
    };
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT NO-EVICT ON|OFF`, `CLIENT NO-TOUCH ON|OFF`.
fn switch(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    flag: fn(&mut Client) -> &mut bool,
) -> Outcome {
    *flag(&mut server.clients[id]) = keyword(&argv[2], &["off", "on"]).ok_or(SYNTAX_ERROR)? == 1;
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT INFO`.
///
/// The caller's own line of CLIENT LIST.
fn info(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    reply_with_lines(server, id, vec![id])
}

/// `CLIENT LIST [TYPE type | ID id...]` (Redis: `getAllClientsInfoString`).
///
/// One line for each client, oldest first, or in the order of the ids.
fn list(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let listed = if argv.len() == 2 {
        server.clients.select(|_| true)
    } else if argv.len() == 4 && argv.is(2, "type") {
        server.clients.select(type_filter(&argv[3])?)
    } else if argv.len() > 3 && argv.is(2, "id") {
        let numbers: Option<Vec<i64>> = argv.from(3).map(parse_integer).collect();
        let numbers = numbers.ok_or("ERR Invalid client ID")?.into_iter();
        numbers
            .filter_map(|number| server.clients.by_number(number as u64))
            .collect()
    } else {
        return Err(SYNTAX_ERROR.into());
    };
    reply_with_lines(server, id, listed)
}

fn reply_with_lines(server: &mut Server, id: ClientId, listed: Vec<ClientId>) -> Outcome {
    let mut text = String::new();
    for other in listed {
        text += &(server.describe_client(other) + "\n");
        // An id may be given many times over.
        if text.len() > server.clients.limits.reply_backlog {
            return Err("ERR the list is longer than client-reply-backlog".into());
        }
    }
    server.clients.reply(id).verbatim(text);
    Ok(())
}

fn type_filter(name: &[u8]) -> Result<fn(&Client) -> bool, Stop> {
    match keyword(name, &["normal", "pubsub", "master", "replica", "slave"]) {
        Some(0) => Ok(|client| !client.is_subscribed()),
        Some(1) => Ok(Client::is_subscribed),
        Some(_) => Ok(|_| false),
        None => Err(error_about("ERR Unknown client type '", name, "'")),
    }
}

/// `CLIENT KILL address`, or `CLIENT KILL filter value...`.
///
/// The first form answers OK or an error. The second closes the clients that pass every filter,
/// counts them, and by default spares the caller. A caller that kills itself still gets the reply.
fn kill(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let victims = if argv.len() == 3 {
        let victims = server
            .clients
            .select(|client| is_at(&client.peer.remote, &argv[2]));
        victims.first().ok_or("ERR No such client")?;
        server.clients.reply(id).ok();
        victims
    } else {
        let victims = filtered(server, id, argv)?;
        server.clients.reply(id).count(victims.len());
        victims
    };
    victims.into_iter().for_each(|victim| server.kill(victim));
    Ok(())
}

fn filtered(server: &Server, id: ClientId, argv: &Argv) -> Result<Vec<ClientId>, Stop> {
    const FILTERS: [&str; 7] = ["id", "type", "user", "addr", "laddr", "maxage", "skipme"];
    type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;
    let caller = server.clients[id].number;
    let now = server.now();
    // As in Redis, a filter that is given twice keeps its last value.
    let mut filters: [Option<Filter>; 7] = Default::default();
    filters[6] = Some(Box::new(|client| client.number != caller));
    for at in (2..argv.len()).step_by(2) {
        let (which, value) = keyword(&argv[at], &FILTERS)
            .zip(argv.get(at + 1))
            .ok_or(SYNTAX_ERROR)?;
        filters[which] = Some(match FILTERS[which] {
            "id" => {
                let number = integer_from(value, 1, "ERR client-id should be greater than 0")?;
                Box::new(move |client| client.number == number as u64)
            }
            "type" => Box::new(type_filter(value)?),
            "user" => {
                let user = server.acl.find(value);
                let user = user.ok_or_else(|| error_about("ERR No such user '", value, "'"))?;
                Box::new(move |client| client.user == user)
            }
            "addr" => Box::new(move |client| is_at(&client.peer.remote, value)),
            "laddr" => Box::new(move |client| is_at(&client.peer.local, value)),
            "maxage" => {
                integer_from(
                    value,
                    i64::MIN,
                    "ERR maxage is not an integer or out of range",
                )?;
                let seconds = integer_from(value, 1, "ERR maxage should be greater than 0")?;
                Box::new(move |client| (now - client.created) / SECOND >= seconds as u64)
            }
            _ => {
                let skips = keyword(value, &["no", "yes"]).ok_or(SYNTAX_ERROR)? == 1;
                Box::new(move |client| !skips || client.number != caller)
            }
        });
    }
    Ok(server
        .clients
        .select(|client| filters.iter().flatten().all(|passes| passes(client))))
}

fn is_at(address: &impl ToString, text: &[u8]) -> bool {
    address.to_string().as_bytes() == text
}

/// `CLIENT PAUSE milliseconds [WRITE|ALL]` (Redis: `pauseActions`).
///
/// Parks each client at its next command, or with WRITE at its next publish. Nothing is lost: the
/// requests run when the pause ends.
fn pause(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() > 4 {
        return Err(subcommand_syntax_error(argv));
    }
    let mode = argv
        .get(3)
        .map_or(Some(1), |mode| keyword(mode, &["write", "all"]));
    let everything = mode.ok_or("ERR CLIENT PAUSE mode must be WRITE or ALL")? == 1;
    integer_from(
        &argv[2],
        i64::MIN,
        "ERR timeout is not an integer or out of range",
    )?;
    let milliseconds = integer_from(&argv[2], 0, "ERR timeout is negative")?;
    let now_ms = server.host.unix_time().as_millis() as i64;
    now_ms
        .checked_add(milliseconds)
        .ok_or("ERR timeout is out of range")?;
    server.pause(
        (milliseconds as u64).saturating_mul(MILLISECOND),
        everything,
    );
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT UNPAUSE` (Redis: `unpauseActions`).
///
/// Wakes the clients that the pause has parked. Under a pause of ALL it has to wait like any other
/// command.
fn unpause(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.unpause();
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT SUBSCRIPTIONS id`.
///
/// Redis has no such command. It lists a client's channels, patterns and shard channels, each
/// oldest first. While a SUBSCRIBE of the client's has to wait, its names follow under `waiting`.
fn subscriptions(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let number = parse_integer(&argv[2]).ok_or("ERR Invalid client ID")?;
    let other = server
        .clients
        .by_number(number as u64)
        .ok_or("ERR No such client")?;
    let lists =
        Kind::ALL.map(|kind| Vec::from_iter(server.pubsub.names_of(&server.clients[other], kind)));
    let waiting = waiting_names(server, &server.clients[other]);
    let mut reply = server.clients.reply(id);
    reply.map(3 + usize::from(!waiting.is_empty()));
    for (key, names) in ["channels", "patterns", "shard-channels"]
        .into_iter()
        .zip(lists)
    {
        reply.bulk(key).bulks(names.into_iter());
    }
    if !waiting.is_empty() {
        reply.bulk("waiting").bulks(waiting.iter());
    }
    Ok(())
}

/// The names that a parked client's request subscribes to, by itself or as the EXEC of a transaction.
fn waiting_names(server: &Server, client: &Client) -> Vec<Vec<u8>> {
    let (Some(_), Some(query)) = (client.phase.waits_for(), &client.query) else {
        return Vec::new();
    };
    let limits = Limits {
        max_bulk_len: usize::MAX,
        authenticated: true,
    };
    let mut parser = Parser::default();
    if parser.parse(query.pending(), limits) != Ok(Parsed::Request) {
        return Vec::new();
    }
    let argv = parser.argv(query.pending());
    let number = argv.get(0).and_then(|name| server.commands.named(name));
    let queued = client.phase.transaction().into_iter();
    let queued = queued.flat_map(|transaction| transaction.commands());
    let requests = number
        .map(|number| (number, argv))
        .into_iter()
        .chain(queued);
    let subscribing = requests.filter(|&(number, _)| server.commands[number].has(SUBSCRIBES));
    let names = subscribing.flat_map(|(_, argv)| Vec::from_iter(argv.from(1).map(Vec::from)));
    names.collect()
}
