//! The commands with which a connection greets, checks and leaves the server.

use super::arguments::{error_about, integer, wrong_arity};
use super::auth::log_in;
use super::client::{NAME_LABEL, printable};
use crate::acl::{Categories, UserId};
use crate::client::{ClientId, ReplyMode};
use crate::command_table::flag::{
    ALLOW_BUSY, ANY_STATE, FAST, NO_AUTH, NOT_QUEUED, SESSION, WHILE_SUBSCRIBED,
};
use crate::resp::{Argv, Protocol, parse_integer};
use crate::server::{Command, Outcome, REDIS_VERSION, Server, Stop};

/// These run before AUTH too: a client must be able to log in, to start again and to leave.
const GREETS: u32 = SESSION | FAST | NO_AUTH | ALLOW_BUSY;

pub const COMMANDS: &[Command] = &[
    Command::new("ping", -1, ping_command)
        .flags(FAST | WHILE_SUBSCRIBED)
        .category(Categories::CONNECTION)
        .tips("request_policy:all_shards response_policy:all_succeeded")
        .docs("1.0.0", "[message]", "Shows that the server answers."),
    Command::new("echo", 2, echo_command)
        .flags(ANY_STATE | FAST)
        .category(Categories::CONNECTION)
        .docs("1.0.0", "message", "Sends the argument back."),
    Command::new("hello", -1, hello_command)
        .flags(GREETS)
        .category(Categories::CONNECTION)
        .docs(
            "6.0.0",
            "[protover [AUTH username password] [SETNAME clientname]]",
            "Chooses the protocol, and may log in and take a name.",
        ),
    Command::new("select", 2, select_command)
        .flags(ANY_STATE | FAST)
        .category(Categories::CONNECTION)
        .docs(
            "1.0.0",
            "index",
            "Notes a database number. Channels are the same in all.",
        ),
    Command::new("reset", 1, reset_command)
        .flags(GREETS | WHILE_SUBSCRIBED | NOT_QUEUED)
        .category(Categories::CONNECTION)
        .docs(
            "6.2.0",
            "",
            "Returns the connection to the state of a new one.",
        ),
    Command::new("quit", -1, quit_command)
        .flags(GREETS | WHILE_SUBSCRIBED | NOT_QUEUED)
        .category(Categories::CONNECTION)
        .docs(
            "1.0.0",
            "",
            "Closes the connection once its output is sent.",
        ),
];

/// `PING [message]` (Redis: `pingCommand`).
///
/// Answers PONG, or the message. A RESP2 subscriber gets an array, since that is all it expects.
pub fn ping_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    // An arity can say "at least" but not "at most", so the table has let this through.
    if argv.len() > 2 {
        return Err(wrong_arity("ping"));
    }
    let subscribed = server.clients[id].is_in_subscribed_mode();
    let mut reply = server.clients.reply(id);
    match argv.get(1) {
        message if subscribed => reply
            .array(2)
            .bulk("pong")
            .bulk(message.unwrap_or_default()),
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    };
    Ok(())
}

/// `ECHO message` (Redis: `echoCommand`).
///
/// Some clients send one behind a pipeline, to recognise the end of its replies.
fn echo_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    server.clients.reply(id).bulk(&argv[1]);
    Ok(())
}

/// The arguments of HELLO.
#[derive(Default)]
pub struct Hello<'a> {
    pub protocol: Option<Protocol>,
    pub login: Option<Login<'a>>,
    pub name: Option<Box<[u8]>>,
}

pub struct Login<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
}

impl<'a> Hello<'a> {
    /// Reads the options without acting on any, so that a fault in the last changes nothing.
    pub fn parse(argv: &'a Argv) -> Result<Self, Stop> {
        let protocol = match argv.get(1).map(parse_integer) {
            None => None,
            Some(Some(2)) => Some(Protocol::Resp2),
            Some(Some(3)) => Some(Protocol::Resp3),
            Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
            Some(None) => {
                return Err("ERR Protocol version is not an integer or out of range".into());
            }
        };
        let mut hello = Self {
            protocol,
            ..Self::default()
        };
        let mut at = 2;
        while at < argv.len() {
            if argv.is(at, "auth") && at + 2 < argv.len() {
                hello.login = Some(Login {
                    user: &argv[at + 1],
                    password: &argv[at + 2],
                });
                at += 3;
            } else if argv.is(at, "setname") && at + 1 < argv.len() {
                hello.name = Some(printable(NAME_LABEL, &argv[at + 1])?);
                at += 2;
            } else {
                let opening = "ERR Syntax error in HELLO option '";
                return Err(error_about(opening, &argv[at], "'"));
            }
        }
        Ok(hello)
    }
}

/// `HELLO [protover [AUTH username password] [SETNAME clientname]]` (Redis: `helloCommand`).
///
/// Logs in, takes the name and switches the protocol, or on any failure does none of them. The
/// reply is already in the new protocol. It names Redis and its version, as clients decide by those
/// what they may send.
pub fn hello_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let hello = Hello::parse(argv)?;
    if let Some(Login { user, password }) = hello.login {
        log_in(server, id, &argv[0], user, password)?;
    }
    // HELLO is let through before AUTH only because it can log in.
    if server.needs_auth(id) {
        return Err(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise \
                    the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the \
                    client and select the RESP protocol version at the same time"
                .into(),
        );
    }
    let client = &mut server.clients[id];
    let protocol = hello.protocol.unwrap_or(client.protocol);
    client.protocol = protocol;
    if let Some(name) = hello.name {
        client.name = name;
    }
    let number = client.number;
    let mut reply = server.clients.reply(id);
    reply.map(7);
    reply.bulk("server").bulk("redis");
    reply.bulk("version").bulk(REDIS_VERSION);
    reply.bulk("proto").count(protocol.version());
    reply.bulk("id").integer(number);
    reply.bulk("mode").bulk(server.config.present_as.mode());
    reply.bulk("role").bulk("master");
    reply.bulk("modules").array(0);
    Ok(())
}

/// `SELECT index` (Redis: `selectCommand`).
///
/// Channels are the same in every database, so the number only shows in CLIENT LIST and MONITOR. It
/// is accepted because a URL such as `redis://host/1` makes clients send it.
fn select_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    // The slip in the error is Redis's.
    let index = i32::try_from(integer(&argv[1])?)
        .map_err(|_| "ERR value is out of range, value must between -2147483648 and 2147483647")?;
    let db = u32::try_from(index)
        .ok()
        .filter(|&db| db < server.config.databases);
    server.clients[id].db = db.ok_or("ERR DB index is out of range")?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `RESET` (Redis: `resetCommand`).
///
/// Lets a pool hand a used connection on as new. It keeps the id and the library's name, and
/// confirms no unsubscription. With very many subscriptions it takes several turns.
fn reset_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if !server.drop_subscriptions(id) {
        return Err(Stop::next_turn(1));
    }
    let client = &mut server.clients[id];
    client.phase.discard_transaction();
    client.user = UserId::DEFAULT;
    client.authenticated = server.acl.default_is_open();
    client.protocol = Protocol::Resp2;
    client.db = 0;
    client.name = Box::default();
    client.no_evict = false;
    client.no_touch = false;
    client.tracking = None;
    client.watched_keys = None;
    // A SKIP just before it still silences this reply.
    if client.reply_mode != ReplyMode::SkipThis {
        client.reply_mode = ReplyMode::On;
    }
    server.clients.reply(id).status("RESET");
    Ok(())
}

/// `QUIT` (Redis: `quitCommand`).
///
/// The connection closes once the reply, and all that was queued before it, is written. Requests
/// behind it do not run.
fn quit_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).ok();
    server.close_after_reply(id);
    Ok(())
}
