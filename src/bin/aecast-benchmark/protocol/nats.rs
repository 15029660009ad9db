//! The NATS client protocol.

use serde_json::json;

use super::{Parsed, Reply, parse_length, printable, refusal, split_counted, split_line};
use crate::workload::Topic;

pub fn login(user: Option<&str>, password: Option<&str>) -> Vec<u8> {
    // As NATS's own clients do: no +OK after each command and no extra checks of subjects.
    let mut settings = json!({ "verbose": false, "pedantic": false, "user": user });
    settings[if user.is_some() { "pass" } else { "auth_token" }] = json!(password);
    format!("CONNECT {settings}\r\n").into_bytes()
}

/// The channel's number serves as the subscription's id.
pub fn subscribe(topic: &Topic) -> Vec<u8> {
    format!("SUB {} {}\r\n", topic.subscription(), topic.number).into_bytes()
}

pub fn publish(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    [
        format!("PUB {} {}\r\n", topic.channel, payload.len()).as_bytes(),
        payload,
        b"\r\n",
    ]
    .concat()
}

pub fn delivery(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    [
        format!(
            "MSG {} {} {}\r\n",
            topic.channel,
            topic.number,
            payload.len()
        )
        .as_bytes(),
        payload,
        b"\r\n",
    ]
    .concat()
}

pub fn parse(input: &[u8]) -> Parsed {
    let Some((line, mut rest)) = split_line(input) else {
        return Ok(None);
    };
    let mut words = line.split(|&byte| byte == b' ');
    let reply = match words.next().unwrap_or_default() {
        b"MSG" => {
            let length = parse_length(words.next_back().unwrap_or_default())?;
            let Some((_, after)) = split_counted(rest, length) else {
                return Ok(None);
            };
            rest = after;
            Reply::Message
        }
        b"PING" => Reply::Ping,
        b"PONG" => Reply::Pong,
        b"INFO" | b"+OK" => Reply::Notice,
        [b'-', ..] => return refusal(&line[1..]),
        _ => {
            return Err(format!(
                "the server does not speak NATS (see --protocol): {}",
                printable(line)
            )
            .into());
        }
    };
    Ok(Some((reply, input.len() - rest.len())))
}
