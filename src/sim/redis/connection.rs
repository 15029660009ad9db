//! Logins, the state of a connection, and transactions.

use super::{Connection, Id, Outcome, Redis, Reply, text};
use crate::sim::model::{Transaction, Words};

/// That of every user but the default one, who needs none.
pub const PASSWORD: &str = "pw";
const USERS: [&str; 3] = ["relay", "app", "narrow"];
/// All that the user `narrow` may run.
pub const NARROW_COMMANDS: [&str; 4] = ["mget", "set", "multi", "exec"];
const OPEN_TO_ALL: [&str; 4] = ["auth", "hello", "quit", "reset"];

pub fn check_rights(connection: &Connection, name: &str) -> Outcome {
    let is_allowed = NARROW_COMMANDS.contains(&name) || OPEN_TO_ALL.contains(&name);
    if connection.user == b"narrow" && !is_allowed {
        return Err(format!(
            "NOPERM User narrow has no permissions to run the '{name}' command"
        ));
    }
    Ok(())
}

fn log_in(connection: &mut Connection, user: &[u8], password: &[u8]) -> Outcome {
    let is_known = USERS.contains(&text(user).as_str()) && password == PASSWORD.as_bytes();
    if !is_known && user != b"default" {
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    connection.user = user.into();
    Ok(())
}

pub fn auth(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    log_in(&mut redis.connections[id], &words[1], &words[2])?;
    redis.answer(id, Reply::OK)
}

pub fn hello(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let connection = &mut redis.connections[id];
    let option = |name: &[u8]| words.iter().position(|it| it.eq_ignore_ascii_case(name));
    if let Some(at) = option(b"auth") {
        log_in(connection, &words[at + 1], &words[at + 2])?;
    }
    if let Some(at) = option(b"setname") {
        connection.name = words[at + 1].clone();
    }
    if let Some(version) = words.get(1) {
        connection.resp3 = version == b"3";
    }
    let fields = [
        ("server", Reply::bulk("redis")),
        ("version", Reply::bulk("8.8.0")),
        ("proto", Reply::Integer(2 + usize::from(connection.resp3))),
        ("id", Reply::Integer(id + 1)),
        ("mode", Reply::bulk(redis.topology.mode(&connection.host))),
        ("role", Reply::bulk(redis.topology.role(&connection.host))),
        ("modules", Reply::Array(Vec::new())),
    ];
    let items = fields.map(|(name, value)| [Reply::bulk(name), value]);
    redis.answer(id, Reply::Map(items.concat()).own())
}

pub fn ping(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let connection = &redis.connections[id];
    let reply = match words.get(1) {
        word if connection.is_subscribed() && !connection.resp3 => {
            let word = word.cloned().unwrap_or_default();
            Reply::Array(vec![Reply::bulk("pong"), Reply::Bulk(word)])
        }
        Some(word) => Reply::bulk(word),
        None => Reply::Status("PONG"),
    };
    redis.answer(id, reply)
}

pub fn echo(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    redis.answer(id, Reply::bulk(&words[1]))
}

pub fn select(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    redis.connections[id].db = text(&words[1]).parse().unwrap();
    redis.answer(id, Reply::OK)
}

pub fn reset(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let connection = &mut redis.connections[id];
    connection.end_transaction();
    connection.subscriptions = Default::default();
    connection.name.clear();
    connection.user = b"default".into();
    connection.db = 0;
    connection.resp3 = false;
    connection.is_tracking = false;
    redis.answer(id, Reply::Status("RESET"))
}

pub fn quit(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    redis.close(id);
    redis.answer(id, Reply::OK)
}

pub fn client_id(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    redis.answer(id, Reply::Integer(id + 1).own())
}

pub fn set_name(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    redis.connections[id].name = words[2].clone();
    redis.answer(id, Reply::OK)
}

pub fn tracking(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    redis.connections[id].is_tracking = words[2].eq_ignore_ascii_case(b"on");
    redis.answer(id, Reply::OK)
}

pub fn config_get(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let limit = redis.output_limit.unwrap_or(0);
    let value = match text(&words[2]).as_str() {
        "proto-max-bulk-len" => "536870912".into(),
        "client-query-buffer-limit" => "1073741824".into(),
        "client-output-buffer-limit" => format!("normal 0 0 0 slave 0 0 0 pubsub {limit} 0 0"),
        "timeout" => "0".into(),
        _ => return redis.answer(id, Reply::Map(Vec::new())),
    };
    let items = vec![Reply::bulk(&words[2]), Reply::bulk(value)];
    redis.answer(id, Reply::Map(items))
}

pub fn info(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let text = "# Server\r\nredis_version:8.8.0\r\n\r\n# Keyspace\r\n";
    redis.answer(id, Reply::bulk(text).own())
}

impl Connection {
    pub(super) fn end_transaction(&mut self) -> Option<Transaction> {
        self.unwatch();
        self.transaction.take()
    }

    pub(super) fn unwatch(&mut self) {
        self.watched.clear();
        self.has_lost_watch = false;
    }
}

pub fn multi(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let connection = &mut redis.connections[id];
    if connection.is_in_transaction() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    connection.transaction = Some(Transaction::default());
    redis.answer(id, Reply::OK)
}

pub fn discard(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let connection = &mut redis.connections[id];
    if !connection.is_in_transaction() {
        return Err("ERR DISCARD without MULTI".into());
    }
    connection.end_transaction();
    redis.answer(id, Reply::OK)
}

pub fn exec(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    let connection = &mut redis.connections[id];
    if !connection.is_in_transaction() {
        return Err("ERR EXEC without MULTI".into());
    }
    let is_aborted = connection.has_lost_watch;
    let transaction = connection.end_transaction().unwrap();
    if transaction.spoilt {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    // A slot may have moved since its command was queued.
    for words in &transaction.queued {
        redis.check_slot(id, words)?;
    }
    redis.steps.last_mut().unwrap().commands = transaction.queued.clone();
    if is_aborted {
        return redis.answer(id, Reply::NullArray);
    }
    let earlier = redis.connections[id].sent.len();
    redis.moment.part = 0;
    for words in &transaction.queued {
        redis.call(id, words);
    }
    let items = redis.connections[id].sent.drain(earlier..);
    let items = items.map(|sent| sent.reply).collect();
    redis.answer(id, Reply::Array(items))
}
