//! RESP2 and RESP3, from the client's side.

use super::{Envelope, Parsed, Reply, parse_length, printable, refusal, split_counted, split_line};
use crate::error::Result;
use crate::workload::Topic;

pub const INFO: &[u8] = b"*2\r\n$4\r\nINFO\r\n$6\r\nserver\r\n";
pub const HELLO: &[u8] = b"*2\r\n$5\r\nHELLO\r\n$1\r\n2\r\n";
pub const HELLO_3: &[u8] = b"*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n";
pub const TRANSACTION: Envelope = Envelope {
    header: b"*1\r\n$5\r\nMULTI\r\n",
    trailer: b"*1\r\n$4\r\nEXEC\r\n",
};

pub fn login(user: Option<&str>, password: Option<&str>) -> Vec<u8> {
    match (user, password) {
        (Some(user), Some(password)) => array(&[b"AUTH", user.as_bytes(), password.as_bytes()]),
        (None, Some(password)) => array(&[b"AUTH", password.as_bytes()]),
        (_, None) => Vec::new(),
    }
}

pub fn subscribe(topic: &Topic) -> Vec<u8> {
    let command = if topic.pattern.is_some() {
        "PSUBSCRIBE"
    } else if topic.shard {
        "SSUBSCRIBE"
    } else {
        "SUBSCRIBE"
    };
    array(&[command.as_bytes(), topic.subscription().as_bytes()])
}

pub fn publish(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    let command = if topic.shard { "SPUBLISH" } else { "PUBLISH" };
    array(&[command.as_bytes(), topic.channel.as_bytes(), payload])
}

pub fn delivery(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    match &topic.pattern {
        Some(pattern) => array(&[
            b"pmessage",
            pattern.as_bytes(),
            topic.channel.as_bytes(),
            payload,
        ]),
        None if topic.shard => array(&[b"smessage", topic.channel.as_bytes(), payload]),
        None => array(&[b"message", topic.channel.as_bytes(), payload]),
    }
}

/// RESP3 marks what the server sends unasked.
pub fn as_push(mut array: Vec<u8>) -> Vec<u8> {
    array[0] = b'>';
    array
}

fn array(strings: &[&[u8]]) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", strings.len()).into_bytes();
    for string in strings {
        frame.extend_from_slice(format!("${}\r\n", string.len()).as_bytes());
        frame.extend_from_slice(string);
        frame.extend_from_slice(b"\r\n");
    }
    frame
}

pub fn parse(input: &[u8]) -> Parsed {
    let Some((line, rest)) = split_line(input) else {
        return Ok(None);
    };
    let line_bytes = input.len() - rest.len();
    let reply = match line {
        [b':', ..] => Reply::Published,
        b"+PONG" => Reply::Pong,
        [b'+', ..] => Reply::Notice,
        [b'-', error @ ..] => return refusal(error),
        // The items of the answer to EXEC are read one by one, as if there were no transaction.
        [b'*', ..] if matches!(rest, [b':' | b'-', ..]) => Reply::Notice,
        [b'*' | b'>', ..] => return parse_push(input),
        [b'%', ..] => return Ok(split_value(input)?.map(|map| (Reply::Notice, map.bytes))),
        _ => {
            return Err(format!(
                "the server does not speak RESP (see --protocol): {}",
                printable(line)
            )
            .into());
        }
    };
    Ok(Some((reply, line_bytes)))
}

/// Reads what is sent to a subscriber, whose first item says what it is.
fn parse_push(input: &[u8]) -> Parsed {
    let Some(push) = split_value(input)? else {
        return Ok(None);
    };
    let reply = match push.items.first().copied().unwrap_or_default() {
        b"message" | b"pmessage" | b"smessage" => Reply::Message,
        b"subscribe" | b"psubscribe" | b"ssubscribe" => Reply::Subscribed,
        b"pong" => Reply::Pong,
        other => {
            return Err(format!("the server sent an unexpected '{}'", printable(other)).into());
        }
    };
    Ok(Some((reply, push.bytes)))
}

/// A whole value, without its nesting.
pub struct Flattened<'a> {
    /// The contents of its bulk strings, and the lines of its other simple values.
    pub items: Vec<&'a [u8]>,
    pub bytes: usize,
}

/// Reads the value that `input` begins with, or `None` while it is incomplete.
pub fn split_value(input: &[u8]) -> Result<Option<Flattened<'_>>> {
    let mut items = Vec::new();
    let mut rest = input;
    let mut awaited: usize = 1;
    while awaited > 0 {
        awaited -= 1;
        let Some((line, after)) = split_line(rest) else {
            return Ok(None);
        };
        rest = after;
        match line {
            [b'*' | b'>' | b'~', count @ ..] => {
                awaited = awaited.saturating_add(parse_length(count)?)
            }
            [b'%', pairs @ ..] => {
                awaited = awaited.saturating_add(parse_length(pairs)?.saturating_mul(2))
            }
            [b'$' | b'=', length @ ..] => {
                let Some((string, after)) = split_counted(rest, parse_length(length)?) else {
                    return Ok(None);
                };
                items.push(string);
                rest = after;
            }
            _ => items.push(line),
        }
    }
    Ok(Some(Flattened {
        items,
        bytes: input.len() - rest.len(),
    }))
}
