//! RESP2, from the client's side.

use super::{Envelope, Parsed, Reply, parse_length, printable, refusal, split_counted, split_line};
use crate::workload::Topic;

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
    } else {
        "SUBSCRIBE"
    };
    array(&[command.as_bytes(), topic.subscription().as_bytes()])
}

pub fn publish(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    array(&[b"PUBLISH", topic.channel.as_bytes(), payload])
}

pub fn delivery(topic: &Topic, payload: &[u8]) -> Vec<u8> {
    match &topic.pattern {
        Some(pattern) => array(&[
            b"pmessage",
            pattern.as_bytes(),
            topic.channel.as_bytes(),
            payload,
        ]),
        None => array(&[b"message", topic.channel.as_bytes(), payload]),
    }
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
        [b'*', count @ ..] => {
            let push = parse_push(rest, parse_length(count)?)?;
            return Ok(push.map(|(reply, bytes)| (reply, line_bytes + bytes)));
        }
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

/// Reads the items of an array sent to a subscriber, the first of which says what it is.
fn parse_push(input: &[u8], items: usize) -> Parsed {
    let (mut kind, mut rest) = (None, input);
    for _ in 0..items {
        let item = match split_line(rest) {
            Some(([b'$', length @ ..], after)) => split_counted(after, parse_length(length)?),
            line => line,
        };
        let Some((item, after)) = item else {
            return Ok(None);
        };
        kind.get_or_insert(item);
        rest = after;
    }
    let reply = match kind.unwrap_or_default() {
        b"message" | b"pmessage" => Reply::Message,
        b"subscribe" | b"psubscribe" => Reply::Subscribed,
        b"pong" => Reply::Pong,
        other => {
            return Err(format!("the server sent an unexpected '{}'", printable(other)).into());
        }
    };
    Ok(Some((reply, input.len() - rest.len())))
}
