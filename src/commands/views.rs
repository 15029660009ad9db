//! Which names of history and of queue groups SUBSCRIBE takes, and why it refuses the others.

use crate::pubsub::{Form, Seen};
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// As much of a name is quoted in an error.
const QUOTED_BYTES: usize = 128;

/// Refuses a SUBSCRIBE whole if one of its names is a view that cannot be had.
#[inline]
pub fn check_views(server: &mut Server, argv: &Argv) -> Outcome {
    if server.pubsub.prefixes().any() {
        argv.from(1).try_for_each(|name| check_view(server, name))?;
    }
    Ok(())
}

fn check_view(server: &mut Server, name: &[u8]) -> Outcome {
    let Some(reason) = fault(server, name) else {
        return Ok(());
    };
    let quoted = name[..name.len().min(QUOTED_BYTES)].escape_ascii();
    Err(format!("ERR Can't subscribe to '{quoted}': {reason}").into())
}

fn fault(server: &mut Server, name: &[u8]) -> Option<&'static str> {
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
            _ => "malformed ID: write __since__:ID:CHANNEL, where ID is 0 or EPOCH-N",
        });
    };
    if prefixes.reserve(view.channel) {
        return Some("__last__, __since__ and __group__ cannot be combined");
    }
    let lacks_rule = form != Form::Group && server.pubsub.history.rule_for(view.channel).is_none();
    lacks_rule.then_some("no history rule matches the channel")
}
