//! `history-store upstream`, where it meets the server. The work is [`SharedHistory`]'s.

use super::state::{Handlers, wake};
use crate::client::{ClientId, Kind};
use crate::config::{Config, HistoryStore, Retention};
use crate::pubsub::{Form, Summary};
use crate::relay::fleet::history::{Parts, SharedHistory, VisitStatus};
use crate::relay::{Keys, Readiness, Relay, ReservationId};
use crate::server::{Hooks, InfoSection, Server, Stop};
use crate::work::Work;

pub fn install(server: &mut Server) {
    if is_on(server) {
        let handlers = Handlers::of(&mut server.extensions);
        let store = SharedHistory::new(&mut handlers.relay, &mut server.pubsub, &server.run_id);
        handlers.store = Some(store);
    }
    server.extensions.add(&StoreHooks, ());
}

#[inline]
pub fn is_on(server: &Server) -> bool {
    server.config.history_store == HistoryStore::Upstream
}

/// Calls `act` if there is a store, and then wakes and closes the clients that it has named.
#[inline]
pub fn with_store<T>(
    server: &mut Server,
    act: impl FnOnce(&mut SharedHistory, &mut Parts) -> T,
) -> Option<T> {
    if !is_on(server) {
        return None;
    }
    let handlers = Handlers::of(&mut server.extensions);
    let store = handlers.store.as_mut()?;
    let mut parts = Parts {
        relay: &mut handlers.relay,
        pubsub: &mut server.pubsub,
        clients: &mut server.clients,
    };
    store.readers.most_memory = server.config.history_memory;
    store.follow_views(&mut parts);
    let result = act(store, &mut parts);
    if let Some(delegate) = &mut server.pubsub.history.delegate {
        delegate.memory = store.readers.memory();
        delegate.catching_up = store.readers.catching_up();
    }
    let to_close = std::mem::take(&mut store.to_close);
    for id in std::mem::take(&mut store.to_wake) {
        wake(server, id);
    }
    for id in to_close {
        if server.clients[id].is_open() {
            server.close_after_reply(id);
        }
    }
    Some(result)
}

/// The rule by which the upstream is to keep a publish.
#[inline]
pub fn rule_for(server: &mut Server, kind: Kind, channel: &[u8]) -> Option<Retention> {
    if !is_on(server) || kind != Kind::Channel {
        return None;
    }
    Some(server.pubsub.history.rule_for(channel)?.retention)
}

/// Whether a publish can go up now. In a Cluster, one that is kept goes to the master of its keys.
#[inline]
pub fn readiness(server: &mut Server, kind: Kind, channel: &[u8]) -> Readiness {
    if rule_for(server, kind, channel).is_none() {
        return Relay::of(server).readiness(kind, channel);
    }
    // A gap belongs before the messages that are published after it was noticed.
    with_store(server, |store, parts| while store.ask_for_gap(parts) {});
    Relay::of(server).readiness(Kind::Shard, &Keys::of(channel).stream)
}

/// Has a client's command wait for the store too, if `name` is a view of a channel with a rule.
pub fn reserve_view(server: &mut Server, id: ClientId, reservation: ReservationId, name: &[u8]) {
    if let Some(view) = server.pubsub.view_name(Kind::Channel, name) {
        let group = (view.form == Form::Group).then_some(view.argument);
        with_store(server, |store, parts| {
            store.add_to_visit(parts, id, reservation, view.channel, group);
        });
    }
}

/// What the store has said for a client's command. `None` while that has to wait.
pub fn answer_for(server: &mut Server, id: ClientId) -> Result<Option<Summary>, Stop> {
    let answer = with_store(server, |store, _| match store.continue_visit(id) {
        VisitStatus::Waiting => Ok(None),
        VisitStatus::Done(summary) => Ok(Some(summary)),
        VisitStatus::Refused(error) => Err(error.to_vec().into()),
    });
    answer.unwrap_or(Ok(Some(Summary::default())))
}

/// Shows the store a channel's messages that have just come down the link.
#[inline]
pub fn hear<'a>(
    server: &mut Server,
    kind: Kind,
    channel: &[u8],
    payloads: impl ExactSizeIterator<Item = &'a [u8]>,
) {
    if kind == Kind::Channel {
        let work = with_store(server, |store, parts| store.hear(parts, channel, payloads));
        server.note_work(work.unwrap_or_default());
    }
}

/// The same for one that a transaction has delivered already. If the store has announced it, it is no
/// longer due.
pub fn hear_echo(server: &mut Server, kind: Kind, channel: &[u8]) {
    if rule_for(server, kind, channel).is_some() {
        with_store(server, |store, _| store.tally.hear(channel, 1));
    }
}

fn find(server: &Server) -> Option<&SharedHistory> {
    let handlers = is_on(server).then(|| server.extensions.get::<Handlers>());
    handlers.flatten()?.store.as_ref()
}

struct StoreHooks;

impl Hooks for StoreHooks {
    fn send_portion(&self, server: &mut Server, id: ClientId) -> Option<Work> {
        with_store(server, |store, parts| {
            store.readers.send_portion(parts.pubsub, parts.clients, id)
        })
    }

    fn has_work(&self, server: &Server) -> bool {
        find(server).is_some_and(|store| store.has_work(&server.pubsub, server.now()))
    }

    fn before_sleep(&self, server: &mut Server) {
        with_store(server, |store, parts| store.follow_link(parts));
        while self.has_work(server) {
            let work = with_store(server, |store, parts| store.advance(parts));
            if server.charge(work.unwrap_or_default()) {
                break;
            }
        }
    }

    fn cron(&self, server: &mut Server) {
        with_store(server, |store, parts| store.tick(parts));
    }

    fn settings_changed(&self, server: &mut Server, old: &Config) {
        if old.history != server.config.history {
            with_store(server, |store, _| store.doubt_all());
        }
    }

    fn add_to_info(&self, server: &Server, sections: &mut Vec<InfoSection>) {
        let store = find(server);
        let state = store.map_or("off", SharedHistory::state);
        let channels = store.map_or(0, SharedHistory::channel_count);
        let upstream = sections.iter_mut().find(|it| it.title == "Upstream");
        upstream.expect("the relay has added it").fields.extend([
            ("upstream_history_store".into(), state.into()),
            ("upstream_history_channels".into(), channels.to_string()),
        ]);
    }

    fn begin_shutdown(&self, server: &mut Server) {
        with_store(server, |store, _| store.wind_down());
    }

    fn is_settled(&self, server: &Server) -> bool {
        find(server).is_none_or(SharedHistory::is_settled)
    }
}
