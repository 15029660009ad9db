//! The subcommands of CLIENT with which an operator looks at connections, closes or pauses them
//! (Redis: `clientCommand`). Their rows are in `client.rs`.

use std::collections::BTreeMap;

use super::arguments::{
    SYNTAX_ERROR, error_about, integer_from, integer_or, keyword, subcommand_syntax_error,
};
use crate::client::{Client, ClientId, Kind};
use crate::command_table::flag::SUBSCRIBES;
use crate::resp::{Argv, Limits, Parsed, Parser, parse_integer};
use crate::server::{Outcome, Server, Stop};
use crate::time::{MILLISECOND, SECOND};

/// `CLIENT INFO`.
///
/// The caller's own line of CLIENT LIST.
pub fn info(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    reply_with_lines(server, id, vec![id])
}

/// `CLIENT LIST [TYPE type | ID id...]` (Redis: `getAllClientsInfoString`).
///
/// One line for each client, oldest first, or in the order of the ids.
pub fn list(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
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

/// The reply is one text and not an array, since it was made for people to read.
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

/// The test for a TYPE. There is no replication here, so its types are known and match nobody.
fn type_filter(name: &[u8]) -> Result<fn(&Client) -> bool, Stop> {
    match keyword(name, &["normal", "pubsub", "master", "replica", "slave"]) {
        Some("normal") => Ok(|client| !client.is_subscribed()),
        Some("pubsub") => Ok(Client::is_subscribed),
        Some(_) => Ok(|_| false),
        None => Err(error_about("ERR Unknown client type '", name, "'")),
    }
}

/// `CLIENT KILL address`, or `CLIENT KILL filter value...`.
///
/// The first form answers OK or an error. The second closes the clients that pass every filter,
/// counts them, and by default spares the caller. A caller that kills itself still gets the reply.
pub fn kill(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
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
    // Only after the reply, as the caller may be among them.
    victims.into_iter().for_each(|victim| server.kill(victim));
    Ok(())
}

/// The clients that pass every filter of a CLIENT KILL. The filters are all read first, so a wrong
/// one kills nobody.
fn filtered(server: &Server, id: ClientId, argv: &Argv) -> Result<Vec<ClientId>, Stop> {
    const FILTERS: [&str; 7] = ["id", "type", "user", "addr", "laddr", "maxage", "skipme"];
    type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;
    let caller = server.clients[id].number;
    let now = server.now();
    // As in Redis, a filter that is given twice keeps its last value.
    let mut filters: BTreeMap<&str, Filter> = BTreeMap::new();
    filters.insert("skipme", Box::new(|client| client.number != caller));
    for at in (2..argv.len()).step_by(2) {
        let name = keyword(&argv[at], &FILTERS).ok_or(SYNTAX_ERROR)?;
        let value = argv.get(at + 1).ok_or(SYNTAX_ERROR)?;
        let filter: Filter = match name {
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
                integer_or(value, "ERR maxage is not an integer or out of range")?;
                let seconds = integer_from(value, 1, "ERR maxage should be greater than 0")?;
                Box::new(move |client| (now - client.created) / SECOND >= seconds as u64)
            }
            _ => {
                let skips = keyword(value, &["no", "yes"]).ok_or(SYNTAX_ERROR)? == "yes";
                Box::new(move |client| !skips || client.number != caller)
            }
        };
        filters.insert(name, filter);
    }
    let passes_all = |client: &Client| filters.values().all(|passes| passes(client));
    Ok(server.clients.select(passes_all))
}

fn is_at(address: &impl ToString, text: &[u8]) -> bool {
    address.to_string().as_bytes() == text
}

/// `CLIENT PAUSE milliseconds [WRITE|ALL]` (Redis: `pauseActions`).
///
/// Parks each client at its next command, or with WRITE at its next publish. Nothing is lost: the
/// requests run when the pause ends.
pub fn pause(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() > 4 {
        return Err(subcommand_syntax_error(argv));
    }
    let mode = argv
        .get(3)
        .map_or(Some("all"), |mode| keyword(mode, &["write", "all"]));
    let everything = mode.ok_or("ERR CLIENT PAUSE mode must be WRITE or ALL")? == "all";
    integer_or(&argv[2], "ERR timeout is not an integer or out of range")?;
    let milliseconds = integer_from(&argv[2], 0, "ERR timeout is negative")?;
    // Redis keeps the end of a pause in Unix milliseconds, and refuses one that would overflow.
    let now_ms = server.host.unix_time().as_millis() as i64;
    now_ms
        .checked_add(milliseconds)
        .ok_or("ERR timeout is out of range")?;
    let duration = (milliseconds as u64).saturating_mul(MILLISECOND);
    server.pause(duration, everything);
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT UNPAUSE` (Redis: `unpauseActions`).
///
/// Wakes the clients that the pause has parked. Under a pause of ALL it has to wait like any other
/// command.
pub fn unpause(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.unpause();
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLIENT SUBSCRIPTIONS id`.
///
/// Redis has no such command. It lists a client's channels, patterns and shard channels, each
/// oldest first. While a SUBSCRIBE of the client's has to wait, its names follow under `waiting`.
pub fn subscriptions(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let number = parse_integer(&argv[2]).ok_or("ERR Invalid client ID")?;
    let other = server.clients.by_number(number as u64);
    let other = &server.clients[other.ok_or("ERR No such client")?];
    let lists = Kind::ALL.map(|kind| Vec::from_iter(server.pubsub.names_of(other, kind)));
    let waiting = waiting_names(server, other);
    let mut reply = server.clients.reply(id);
    reply.map(3 + usize::from(!waiting.is_empty()));
    let titles = ["channels", "patterns", "shard-channels"];
    for (title, names) in titles.into_iter().zip(lists) {
        reply.bulk(title).bulks(names);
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
    // The request has passed the limits already, when it was first parsed.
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
