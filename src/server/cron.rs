//! What has to happen as time passes, whether or not clients act (Redis: `serverCron`).

use std::time::Duration;

use log::debug;

use super::Server;
use crate::client::{ClientId, Wait};
use crate::time::SECOND;

/// Runs a second.
pub const HZ: usize = 10;
/// A run visits this many clients, or more if it takes that to visit each once a second.
const CLIENTS_PER_RUN: usize = 1000;

#[derive(Default)]
pub(super) struct Cron {
    runs: usize,
    /// The number of the client to visit next.
    next_client: u64,
}

impl Server {
    pub const CRON_PERIOD: Duration = Duration::from_millis(1000 / HZ as u64);

    pub fn cron(&mut self) {
        self.stats.sample_rates(self.now());
        self.stats.peak_memory = self.stats.peak_memory.max(self.host.used_memory());
        self.end_pause_if_due();
        self.clients_cron();
        self.throttle_cron();
        self.reset_memory_ceiling();
        self.limit_clients_memory();
        self.pubsub.cron();
        self.tell_extensions(|hooks, server| hooks.cron(server));
        self.cron.runs += 1;
        if self.cron.runs.is_multiple_of(HZ / 2) {
            self.clients.blocks.drop_unused_spares();
        }
    }

    /// Redis: `clientsCron`.
    fn clients_cron(&mut self) {
        let share = self.clients.len().div_ceil(HZ).max(CLIENTS_PER_RUN);
        let mut next = self.clients.iter_from(self.cron.next_client);
        let visits: Vec<ClientId> = next.by_ref().take(share).map(|(id, _)| id).collect();
        self.cron.next_client = next.map(|(_, client)| client.number).next().unwrap_or(0);
        for id in visits {
            self.visit_client(id);
        }
    }

    fn visit_client(&mut self, id: ClientId) {
        let idle_seconds = (self.now() - self.clients[id].last_interaction) / SECOND;
        let client = &self.clients[id];
        let wait = client.phase.waits_for();
        let waits_for_us = self.is_owed_replies(id)
            || matches!(wait, Some(Wait::Unpause | Wait::Memory | Wait::Extension));
        let timeout = u64::from(self.config.timeout);
        if timeout > 0 && idle_seconds > timeout && !client.is_listening() && !waits_for_us {
            debug!("Closing idle client {client}");
            return self.kill(id);
        }
        if idle_seconds > 0 {
            self.clients.shrink(id);
        }

        // A soft limit runs out even if nothing more is published.
        self.clients.check_output_limits(id);
    }
}
