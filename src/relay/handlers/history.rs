//! History and queue groups in a relay.
//!
//! A relay keeps and numbers what it hears, like any server. To hear all that its rules name, it
//! holds their globs upstream, whether or not a client listens.

use super::state::Handlers;
use crate::client::Kind;
use crate::pubsub::Form;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// Holds the globs of the present rules, in place of any earlier ones.
pub fn hold_rules(server: &mut Server) {
    let handlers = Handlers::of(&mut server.extensions);
    let rules = server.config.history.list();
    let globs = rules.iter().map(|rule| &rule.glob[..]);
    handlers.held_rules.replace(&mut handlers.relay, globs);
}

/// Acts on what the upstream has answered for the globs.
pub fn follow_rules(server: &mut Server) {
    let handlers = Handlers::of(&mut server.extensions);
    if handlers.held_rules.follow(&mut handlers.relay) {
        server.pubsub.history.begin_new_epochs();
    }
}

/// The glob that has to be live upstream before a subscription to `name` can be promised its
/// history.
pub fn glob_for(server: &mut Server, kind: Kind, name: &[u8]) -> Option<Vec<u8>> {
    let view = server.pubsub.view_name(kind, name)?;
    let rule = server.pubsub.history.rule_for(view.channel)?;
    Some(rule.glob.clone())
}

pub fn refuse_groups(server: &Server, argv: &Argv, kind: Kind) -> Outcome {
    let prefixes = server.pubsub.prefixes();
    let is_group = |name| matches!(prefixes.strip(name), Some((Form::Group, _)));
    if prefixes.groups && kind == Kind::Channel && argv.from(1).any(is_group) {
        return Err(
            "ERR A relay has no queue groups, as each relay would deliver its own copy".into(),
        );
    }
    Ok(())
}
