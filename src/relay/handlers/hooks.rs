//! What a relay does when the core calls on its extension.

use super::state::{Session, State};
use super::subscribe::release_reservation;
use super::{history, prefetch, publish};
use crate::client::{ClientId, Kind, Wait};
use crate::config::Config;
use crate::relay::{Relay, passthrough};
use crate::resp::{Argv, Repeat};
use crate::server::{EVENT_PREFIX, Hooks, InfoSection, Progress, Server};
use crate::work::Work;

/// The queue of vacated topics keeps room for this many when it is empty.
const IDLE_ROOM: usize = 1024;

pub struct RelayHooks;

impl Hooks for RelayHooks {
    fn unknown_command(&self, server: &mut Server, id: ClientId, argv: &Argv) -> Option<Progress> {
        server.as_passthrough()?;
        passthrough::take_unknown(server, id, argv)
    }

    fn pass_batch(&self, server: &mut Server, id: ClientId, requests: &[u8], count: usize) -> bool {
        passthrough::pass_batch(server, id, requests, count)
    }

    fn publish_batch(
        &self,
        server: &mut Server,
        id: ClientId,
        kind: Kind,
        batch: &[Repeat],
    ) -> usize {
        if passthrough::owes(server, id) {
            return 0;
        }
        publish::publish_batch(server, id, kind, batch)
    }

    /// The client is then parked, so that errors cannot pile up.
    fn defer_error(&self, server: &mut Server, id: ClientId, text: &[u8]) {
        if passthrough::owes(server, id) {
            return passthrough::defer_error(server, id, text);
        }
        let ticket = server.issue_ticket(id);
        server.clients[id].phase.park(Wait::Extension, None);
        server.answer(ticket, 1, Err(text.into()));
    }

    /// Only a conduit can owe replies to a client that is in a transaction.
    fn defer_status(&self, server: &mut Server, id: ClientId, text: &str) {
        passthrough::defer_status(server, id, text);
    }

    fn client_stopped(&self, server: &mut Server, id: ClientId) {
        release_reservation(server, id);
        if server.as_passthrough().is_some() {
            passthrough::client_stopped(server, id);
        }
    }

    fn client_freed(&self, server: &mut Server, id: ClientId) {
        release_reservation(server, id);
        *server.session(id) = Session::default();
        if server.as_passthrough().is_some() {
            server.passthrough().forget(id);
        }
    }

    fn has_work(&self, server: &Server) -> bool {
        let state = server.extension.state.downcast_ref::<State>();
        let vacated = server.pubsub.vacated.as_ref();
        state.is_some_and(State::has_work) || vacated.is_some_and(|topics| !topics.is_empty())
    }

    fn before_sleep(&self, server: &mut Server) {
        prefetch::run(server);
        history::follow_rules(server);
        drop_unneeded_subscriptions(server);
        reconcile_subscriptions(server);
        server.relay().advance();
        server.act_on_relay_events();
        passthrough::follow_master(server);
    }

    fn cron(&self, server: &mut Server) {
        prefetch::release_used(server);
        let now = server.now();
        server.relay().tick(now);
        server.act_on_relay_events();
        if server.as_passthrough().is_some() {
            passthrough::cron(server);
        }
    }

    fn settings_changed(&self, server: &mut Server, old: &Config) {
        if old.history != server.config.history {
            history::hold_rules(server);
        }
        let relay = &mut State::of(&mut server.extension).relay;
        relay.reconfigure(server.config.upstream.clone());
        if old.notify_pubsub_events && !server.config.notify_pubsub_events {
            // These are ordinary channels from now on, whose messages come from the upstream.
            for entry in server.pubsub.real_topics(Kind::Channel) {
                if entry.key().starts_with(EVENT_PREFIX) {
                    relay.want(Kind::Channel, entry.key());
                }
            }
        }
    }

    fn info_section(&self, server: &Server) -> Option<InfoSection> {
        let connections = server.as_passthrough().map_or(0, |it| it.connections());
        let connections = ("passthrough_connections", connections.to_string());
        let status = server.as_relay()?.status().into_iter().chain([connections]);
        let fields = status.map(|(name, value)| (format!("upstream_{name}"), value));
        Some(InfoSection {
            title: "Upstream",
            fields: fields.collect(),
        })
    }

    fn reset_statistics(&self, server: &mut Server) {
        server.relay().reset_counters();
    }

    fn begin_shutdown(&self, server: &mut Server) {
        server.relay().wind_down();
        if server.as_passthrough().is_some() {
            passthrough::begin_shutdown(server);
        }
    }

    fn is_settled(&self, server: &Server) -> bool {
        server.as_relay().is_none_or(Relay::is_settled) && passthrough::is_settled(server)
    }
}

/// Leaves, upstream, the topics that no client has and no command is about to have.
fn drop_unneeded_subscriptions(server: &mut Server) {
    while let Some(vacated) = &mut server.pubsub.vacated {
        let next = vacated.pop_front();
        if next.is_none() {
            vacated.shrink_to(IDLE_ROOM);
        }
        let state = State::of(&mut server.extension);
        let has_subscribers = |kind, name: &[u8]| server.pubsub.topic(kind, name).is_some();
        match next {
            Some((kind, name)) if has_subscribers(kind, name.as_ref()) => {}
            Some((kind, name)) => {
                history::note_leaving(state, kind, name.as_ref());
                state.relay.vacated(kind, name.as_ref());
            }
            None if !state.relay.has_released_reservations() => break,
            None => {}
        }
        state.relay.tidy_reservation(has_subscribers);
        if server.charge(Work::SUBSCRIPTION) {
            break;
        }
    }
}

/// Goes on with the work that a lost link or a change of covers has left.
fn reconcile_subscriptions(server: &mut Server) {
    /// So many run however late it is, so that the other chores cannot starve them.
    const STEPS: usize = 32;
    while server.relay().is_reconciling() {
        (0..STEPS).for_each(|_| server.relay().reconcile_next());
        server.act_on_relay_events();
        if server.charge(Work::SUBSCRIPTION * STEPS) {
            break;
        }
    }
}
