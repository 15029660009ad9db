//! Tests of users and rules through [`Acl`], on a small command table.

mod files;
mod properties;
mod rules;

use super::*;
use crate::split_args::split_args;

const COMMANDS: [(&str, &[&str]); 9] = [
    ("publish", &["pubsub", "fast"]),
    ("subscribe", &["pubsub", "slow"]),
    ("psubscribe", &["pubsub", "slow"]),
    ("select", &["connection", "fast"]),
    ("client", &["slow"]),
    ("client|id", &["connection", "slow"]),
    ("client|kill", &["admin", "connection", "dangerous", "slow"]),
    ("pubsub", &["slow"]),
    ("pubsub|subscribers", &["admin", "dangerous", "slow"]),
];

fn new_acl() -> Acl {
    let facts = |(name, categories): (_, &[&str])| CommandFacts {
        name,
        categories: categories
            .iter()
            .filter_map(|it| Categories::named(it.as_bytes()))
            .collect(),
    };
    Acl::new(COMMANDS.map(facts).into())
}

fn words(line: impl AsRef<[u8]>) -> Vec<Vec<u8>> {
    split_args(line.as_ref()).unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn set_user(acl: &mut Acl, name: &str, rules: &str) -> Result<(), SetUserError> {
    acl.set_user(
        name.as_bytes(),
        &Vec::from_iter(words(rules).iter().map(Vec::as_slice)),
    )
}

/// An `Acl` with one more user, `u`.
fn with_user(rules: &str) -> (Acl, UserId) {
    let mut acl = new_acl();
    set_user(&mut acl, "u", rules).unwrap();
    let user = acl.find(b"u").unwrap();
    (acl, user)
}

/// Checks a request such as `subscribe a b`. Only subscribing and publishing have channels.
fn check(acl: &Acl, user: UserId, request: &str) -> Result<(), Denial> {
    let request = words(request);
    let command = COMMANDS
        .iter()
        .position(|(name, _)| name.as_bytes() == request[0])
        .unwrap();
    let args = request[1..].iter().map(Vec::as_slice);
    let channels = match COMMANDS[command].0 {
        "publish" | "subscribe" => Channels::Names(args),
        "psubscribe" => Channels::Patterns(args),
        _ => Channels::None,
    };
    acl.check(user, command, request.get(1).map(Vec::as_slice), channels)
}
