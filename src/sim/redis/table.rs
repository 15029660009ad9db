//! The commands that the model knows.

use super::{Id, Outcome, Redis, connection, keys, pubsub, store, text, topology};
use crate::sim::model::Words;

pub struct Command {
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// The number of its words, or the least number if it is negative.
    arity: isize,
    pub run: fn(&mut Redis, Id, &Words) -> Outcome,
}

const fn row(
    name: &'static str,
    arity: isize,
    run: fn(&mut Redis, Id, &Words) -> Outcome,
) -> Command {
    Command { name, arity, run }
}

const COMMANDS: &[Command] = &[
    row("publish", 3, pubsub::publish),
    row("spublish", 3, pubsub::publish),
    row("subscribe", -2, pubsub::subscribe),
    row("psubscribe", -2, pubsub::subscribe),
    row("ssubscribe", -2, pubsub::subscribe),
    row("unsubscribe", -2, pubsub::unsubscribe),
    row("punsubscribe", -2, pubsub::unsubscribe),
    row("sunsubscribe", -2, pubsub::unsubscribe),
    row("pubsub|numsub", -2, pubsub::numsub),
    row("pubsub|shardnumsub", -2, pubsub::numsub),
    row("eval", -3, |redis, id, words| match &words[2][..] {
        b"0" => pubsub::eval(redis, id, words),
        _ => store::eval(redis, id, words),
    }),
    row("pubsub|channels", -2, pubsub::channels),
    row("pubsub|shardchannels", -2, pubsub::channels),
    row("ping", -1, connection::ping),
    row("echo", 2, connection::echo),
    row("hello", -1, connection::hello),
    row("auth", 3, connection::auth),
    row("select", 2, connection::select),
    row("reset", 1, connection::reset),
    row("quit", -1, connection::quit),
    row("client|id", 2, connection::client_id),
    row("client|setname", 3, connection::set_name),
    row("client|tracking", 3, connection::tracking),
    row("config|get", 3, connection::config_get),
    row("info", -1, connection::info),
    row("multi", 1, connection::multi),
    row("exec", 1, connection::exec),
    row("discard", 1, connection::discard),
    row("watch", -2, keys::watch),
    row("unwatch", 1, keys::unwatch),
    row("mget", -2, keys::mget),
    row("set", -3, keys::set),
    row("rpush", 3, keys::rpush),
    row("blpop", -3, keys::blpop),
    row("cluster|slots", 2, topology::slots),
    row("cluster|nodes", 2, topology::nodes),
    row(
        "sentinel|get-master-addr-by-name",
        3,
        topology::master_address,
    ),
];

impl Command {
    pub fn is_never_queued(&self) -> bool {
        matches!(
            self.name,
            "exec" | "discard" | "multi" | "watch" | "quit" | "reset"
        )
    }

    /// Whether a subscriber may send it in RESP2.
    pub fn suits_a_subscriber(&self) -> bool {
        self.name.ends_with("subscribe") || matches!(self.name, "ping" | "quit" | "reset")
    }
}

/// The row of a request, if it has the right number of words.
pub fn find(words: &Words) -> Result<&'static Command, String> {
    let mut name = text(&words[0]).to_lowercase();
    if let ("client" | "cluster" | "config" | "pubsub" | "sentinel", [_, child, ..]) =
        (name.as_str(), &words[..])
    {
        name = format!("{name}|{}", text(child).to_lowercase());
    }
    let Some(command) = COMMANDS.iter().find(|command| command.name == name) else {
        // A relay that is told "unknown" may quietly do without, and then is not put to the test.
        assert_eq!(name, "x", "the model of Redis has yet to learn a command");
        return Err("ERR unknown command 'X'".into());
    };
    let least = command.arity.unsigned_abs();
    if words.len() < least || (command.arity > 0 && words.len() > least) {
        return Err(format!(
            "ERR wrong number of arguments for '{name}' command"
        ));
    }
    Ok(command)
}
