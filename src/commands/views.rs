//! Which names of history and of queue groups SUBSCRIBE and PSUBSCRIBE take, and why they
//! refuse the others.
//!
//! A name that only looked like a view would be confirmed, and then never get a message. So each
//! is refused with its reason, and none is taken for an ordinary channel.

use crate::client::Kind;
use crate::config::RELAY_NAME_PREFIX;
use crate::pubsub::{Form, Seen};
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// As much of a name is quoted in an error.
const QUOTED_BYTES: usize = 128;
const COMBINED: &str = "__last__, __since__ and __group__ cannot be combined";

/// Refuses a command whole if one of its names is a view that cannot be had.
#[inline]
pub fn check_views(server: &mut Server, argv: &Argv, kind: Kind) -> Outcome {
    if server.pubsub.prefixes().any() {
        argv.from(1)
            .try_for_each(|name| check_view(server, kind, name))?;
    }
    Ok(())
}

fn check_view(server: &mut Server, kind: Kind, name: &[u8]) -> Outcome {
    let fault = match kind {
        Kind::Channel => fault_of_channel(server, name),
        Kind::Pattern => fault_of_pattern(server, name),
        Kind::Shard => None,
    };
    let Some(reason) = fault.or_else(|| fault_of_subscriber(server, kind, name)) else {
        return Ok(());
    };
    let quoted = name[..name.len().min(QUOTED_BYTES)].escape_ascii();
    Err(format!("ERR Can't subscribe to '{quoted}': {reason}").into())
}

/// A relay that takes a view for a plain channel subscribes once for all its clients. Each member
/// there would get every job, and only the first reader a catch-up.
fn fault_of_subscriber(server: &Server, kind: Kind, name: &[u8]) -> Option<&'static str> {
    let client = &server.clients[server.clients.current?];
    let is_view = kind != Kind::Shard && server.pubsub.prefixes().reserve(name);
    (is_view && client.name.starts_with(RELAY_NAME_PREFIX.as_bytes())).then_some(
        "a relay cannot share this name among its clients: connect to its upstream, or give the \
         relay history rules of its own",
    )
}

/// Of all the views only `__last__` can be had by a pattern.
fn fault_of_pattern(server: &Server, name: &[u8]) -> Option<&'static str> {
    let prefixes = server.pubsub.prefixes();
    match prefixes.strip(name)? {
        (Form::Last, _) if server.pubsub.history.delegate.is_some() => {
            Some("with history-store upstream there is no list of channels to search")
        }
        (Form::Last, glob) => prefixes.reserve(glob).then_some(COMBINED),
        (Form::Since, _) => Some("an ID belongs to one channel, so __since__ is for SUBSCRIBE"),
        (Form::Group, _) => Some("a queue group has one channel, so __group__ is for SUBSCRIBE"),
    }
}

/// `None` for a view that can be had, and for an ordinary channel.
fn fault_of_channel(server: &mut Server, name: &[u8]) -> Option<&'static str> {
    let prefixes = server.pubsub.prefixes();
    let (form, _) = prefixes.strip(name)?;
    let is_well_formed = |argument: &[u8]| match form {
        Form::Last => true,
        Form::Since => Seen::parse(argument).is_some(),
        Form::Group => !argument.is_empty(),
    };
    let Some(view) = prefixes
        .parse(name)
        .filter(|it| is_well_formed(it.argument))
    else {
        return Some(match form {
            Form::Group => "a queue group is __group__:NAME:CHANNEL",
            _ => "malformed ID: write __since__:ID:CHANNEL, where ID is 0, $ or EPOCH-N",
        });
    };
    if prefixes.reserve(view.channel) {
        return Some(COMBINED);
    }
    // Only a store can share a group among servers, and it knows only the channels that it keeps.
    let needs_rule = form != Form::Group || server.pubsub.history.delegate.is_some();
    let lacks_rule = needs_rule && server.pubsub.history.rule_for(view.channel).is_none();
    lacks_rule.then_some("no history rule matches the channel")
}
