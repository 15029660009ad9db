//! History and queue groups in a relay.
//!
//! A relay keeps and numbers what it hears, like any server. To hear all that its rules name, it
//! holds their globs upstream, whether or not a client listens. With a [store](super::store) it
//! holds them too, to notice a message that was not kept.

use super::names::is_local;
use super::state::Handlers;
use super::store::{is_on, with_store};
use crate::client::{ClientId, Kind};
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

/// Refuses the views that a server alone would serve, and this relay cannot.
pub fn refuse_views(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if !server.pubsub.prefixes().any() {
        return Ok(());
    }
    for name in argv.from(1) {
        let Some(view) = server.pubsub.view_name(kind, name) else {
            continue;
        };
        if !is_on(server) && view.form == Form::Group {
            return Err("ERR Queue groups in a relay need history-store upstream, or each relay would deliver its own copy".into());
        }
        if is_on(server) && is_local(server, kind, view.channel) {
            return Err("ERR The upstream keeps none of this server's own channels".into());
        }
        // A transaction asks the store before it runs, and may then have added the rule itself.
        let is_executing = server.clients[id].phase.is_executing();
        if is_executing && with_store(server, |store, _| store.follows(view.channel)) == Some(false)
        {
            return Err("ERR The upstream has not confirmed the subscription".into());
        }
    }
    Ok(())
}
