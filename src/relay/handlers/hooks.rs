//! What a relay does when the core calls on its extension.

use super::intake::{act_on_events, answer, issue_ticket};
use super::names::topics_fed_by;
use super::order;
use super::state::{Handlers, Session, link_owes, session};
use super::subscribe::{count_memory, release_reservation};
use super::{counts, history, outage, prefetch, publish};
use crate::client::{ClientId, Kind, Wait};
use crate::command_table::CommandId;
use crate::config::Config;
use crate::relay::Relay;
use crate::resp::{Argv, Repeat};
use crate::server::{EVENT_PREFIX, Hooks, InfoSection, Server};
use crate::work::Work;

/// The queue of vacated topics keeps room for this many when it is empty.
const IDLE_ROOM: usize = 1024;

pub const CONDUITS_FIELD: &str = "upstream_passthrough_connections";

pub struct RelayHooks;

impl Hooks for RelayHooks {
    fn publish_batch(
        &self,
        server: &mut Server,
        id: ClientId,
        kind: Kind,
        batch: &[Repeat],
    ) -> Option<usize> {
        Some(publish::publish_batch(server, id, kind, batch))
    }

    fn keeps_waiting(
        &self,
        server: &mut Server,
        id: ClientId,
        row: Option<CommandId>,
        argv: &Argv,
    ) -> bool {
        publish::is_held_by_pause(server, id, row) || order::keeps_waiting(server, id, row, argv)
    }

    fn owes_replies(&self, server: &Server, id: ClientId) -> bool {
        link_owes(server, id)
    }

    /// The client is then parked, so that errors cannot pile up.
    fn defer_error(&self, server: &mut Server, id: ClientId, text: &[u8]) {
        let ticket = issue_ticket(server, id);
        server.clients[id].phase.park(Wait::Extension, None);
        answer(server, ticket, 1, Err(text.into()));
    }

    fn client_stopped(&self, server: &mut Server, id: ClientId) {
        release_reservation(server, id);
        Relay::of(server).withdraw(id);
    }

    fn client_freed(&self, server: &mut Server, id: ClientId) {
        release_reservation(server, id);
        counts::finish(server, id);
        *session(server, id) = Session::default();
    }

    fn has_work(&self, server: &Server) -> bool {
        let handlers = server.extensions.get::<Handlers>();
        let vacated = server.pubsub.vacated.as_ref();
        handlers.is_some_and(Handlers::has_work) || vacated.is_some_and(|topics| !topics.is_empty())
    }

    fn before_sleep(&self, server: &mut Server) {
        prefetch::run(server);
        history::follow_rules(server);
        let is_counting = Relay::of(server).is_counting();
        if is_counting {
            // No count may include a topic that is held for no reason any more.
            prefetch::release_used(server);
        }
        drop_unneeded_subscriptions(server);
        reconcile_subscriptions(server);
        if is_counting {
            counts::advance(server);
        }
        count_memory(server);
        Relay::of(server).advance();
        act_on_events(server);
        outage::follow_link(server);
    }

    fn cron(&self, server: &mut Server) {
        prefetch::release_used(server);
        let now = server.now();
        Relay::of(server).tick(now);
        act_on_events(server);
        outage::cron(server);
    }

    fn settings_changed(&self, server: &mut Server, old: &Config) {
        if old.history != server.config.history {
            history::hold_rules(server);
        }
        let relay = &mut Handlers::of(&mut server.extensions).relay;
        relay.reconfigure(server.config.upstream.clone());
        if old.notify_pubsub_events && !server.config.notify_pubsub_events {
            // These are ordinary channels from now on, whose messages come from the upstream.
            for entry in server.pubsub.real_topics(Kind::Channel) {
                if entry.key().starts_with(EVENT_PREFIX) {
                    relay.subscriptions.want(Kind::Channel, entry.key());
                }
            }
        }
    }

    fn add_to_info(&self, server: &Server, sections: &mut Vec<InfoSection>) {
        let status = Relay::find(server).into_iter().flat_map(Relay::status);
        let mut fields =
            Vec::from_iter(status.map(|(name, value)| (format!("upstream_{name}"), value)));
        let closed = outage::clients_closed(server).to_string();
        fields.push(("upstream_clients_closed".into(), closed));
        // Every relay has the same fields, so that one dashboard fits them all.
        if !server.config.upstream.passthrough {
            fields.push((CONDUITS_FIELD.into(), "0".into()));
        }
        sections.push(InfoSection {
            title: "Upstream",
            fields,
        });
    }

    fn reset_statistics(&self, server: &mut Server) {
        Relay::of(server).reset_counters();
    }

    fn begin_shutdown(&self, server: &mut Server) {
        Relay::of(server).wind_down();
        outage::retry_all(server);
    }

    fn is_settled(&self, server: &Server) -> bool {
        Relay::find(server).is_none_or(Relay::is_settled)
    }
}

/// Leaves, upstream, the topics that no client has and no command is about to have.
fn drop_unneeded_subscriptions(server: &mut Server) {
    while let Some(vacated) = &mut server.pubsub.vacated {
        let next = vacated.pop_front();
        if next.is_none() {
            vacated.shrink_to(IDLE_ROOM);
        }
        let handlers = Handlers::of(&mut server.extensions);
        let has_subscribers =
            |kind, name: &[u8]| topics_fed_by(&server.pubsub, kind, name).next().is_some();
        match next {
            Some((kind, name)) if has_subscribers(kind, name.as_ref()) => {}
            Some((kind, name)) => {
                handlers
                    .held_rules
                    .note_leaving(&mut handlers.relay, kind, name.as_ref());
                handlers.relay.subscriptions.vacated(kind, name.as_ref());
            }
            None if !handlers.relay.subscriptions.has_released_reservations() => break,
            None => {}
        }
        handlers
            .relay
            .subscriptions
            .tidy_reservation(has_subscribers);
        if server.charge(Work::SUBSCRIPTION) {
            break;
        }
    }
}

/// Goes on with the work that a lost link or a change of covers has left.
fn reconcile_subscriptions(server: &mut Server) {
    /// So many run however late it is, so that the other chores cannot starve them.
    const STEPS: usize = 32;
    while Relay::of(server).subscriptions.is_reconciling() {
        (0..STEPS).for_each(|_| Relay::of(server).subscriptions.reconcile_next());
        act_on_events(server);
        if server.charge(Work::SUBSCRIPTION * STEPS) {
            break;
        }
    }
}
