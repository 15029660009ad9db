//! The server's part in history and queue groups: their settings, and the turns of a catch-up.

use log::info;

use super::Server;
use crate::client::{Client, ClientId, Kind, Wait};
use crate::pubsub::Prefixes;
use crate::work::Work;

/// A turn sends this many readers a portion. Writing those takes about a slice, and so that is
/// how long a crowd that is catching up makes a live message wait.
const PORTIONS_PER_TURN: usize = 32;

impl Server {
    pub(super) fn apply_view_settings(&mut self) {
        let rules = self.config.history.list();
        let prefixes = Prefixes {
            history: !rules.is_empty(),
            groups: self.config.queue_groups,
        };
        let history = &mut self.pubsub.history;
        history.configure(rules, self.config.history_memory);
        self.pubsub.members.put_all_back();
        if prefixes != self.pubsub.prefixes() {
            self.change_prefixes(prefixes);
        }
    }

    /// Turns a feature on or off. Those who subscribed to one of its names would from now on get
    /// something other than they asked for, or nothing. They are closed, so that they notice.
    fn change_prefixes(&mut self, prefixes: Prefixes) {
        let changed = self.pubsub.subscriptions_changed_by(prefixes);
        let mut to_close = self.clients.select(|it| self.is_misled(it, prefixes));
        to_close.extend(changed.iter().map(|(id, ..)| id));
        for (id, kind, name) in &changed {
            self.reviews.abandon(&mut self.clients, *id);
            self.pubsub.unsubscribe(&mut self.clients, *id, *kind, name);
        }
        self.pubsub.set_prefixes(prefixes);
        self.reviews.long_checks.clear();
        for id in to_close {
            if self.clients[id].is_open() {
                self.close_after_reply(id);
            }
        }
        if !changed.is_empty() {
            info!(
                "Closed the clients of {} subscriptions whose names have changed their meaning",
                changed.len()
            );
        }
    }

    /// Whether a client's suspended SUBSCRIBE has yet to add a name that it had checked under
    /// another meaning.
    fn is_misled(&self, client: &Client, new: Prefixes) -> bool {
        let old = self.pubsub.prefixes();
        let mut names = (0..).map_while(|ahead| self.unfinished_subscription(client, ahead));
        names.any(|(kind, name)| kind != Kind::Shard && !old.agree_on(new, name))
    }

    /// Sends the first portion straight behind the confirmations of the client's SUBSCRIBE.
    /// After a transaction it comes with the others, as it must not land inside the reply.
    #[inline]
    pub fn begin_catch_up(&mut self, id: ClientId) {
        let client = &self.clients[id];
        if client.is_catching_up() && !client.phase.is_executing() {
            let work = self.queue_portion(id);
            self.note_work(work);
        }
    }

    pub(super) fn has_history_work(&self) -> bool {
        self.clients.portions_due() > 0 || self.pubsub.needs_tidying()
    }

    /// Sends portions to the readers who have taken their last, and frees old messages.
    pub(super) fn continue_history(&mut self) {
        for _ in 0..self.clients.portions_due().min(PORTIONS_PER_TURN) {
            if let Some(id) = self.clients.next_due_portion() {
                self.send_portion(id);
            }
            if self.is_past_deadline() || self.clients.needs_writes() {
                break;
            }
        }
        while self.pubsub.needs_tidying() {
            let work = self.pubsub.tidy_history(&mut self.clients);
            if self.charge(work) {
                break;
            }
        }
    }

    fn send_portion(&mut self, id: ClientId) {
        // Libraries listen to a long SUBSCRIBE's names only once all are confirmed.
        let phase = &self.clients[id].phase;
        if phase.unfinished().is_some() && matches!(phase.waits_for(), None | Some(Wait::Turn)) {
            return self.clients.ask_for_portion(id);
        }
        let work = self.queue_portion(id);
        self.clients.schedule_write(id, true);
        self.charge(work);
    }

    fn queue_portion(&mut self, id: ClientId) -> Work {
        let delegated = self.ask_extensions(|hooks, server| hooks.send_portion(server, id));
        delegated.unwrap_or_else(|| self.pubsub.send_portion(&mut self.clients, id))
    }
}
