//! How a TLS handshake ends: with a client that may be logged in by its certificate, or with a
//! failure that an operator can see.

use std::fmt::Display;

use log::{Level, log};

use crate::client::ClientId;
use crate::commands::log_in_by_certificate;
use crate::reactor::transport::Transport;
use crate::server::Server;
use crate::time::{Nanos, SECOND};

/// So many failures in one period are warnings. The rest are logged only at the verbose level.
const WARNINGS_PER_PERIOD: u32 = 5;
const PERIOD: Nanos = 10 * SECOND;

#[derive(Default)]
pub struct Handshakes {
    period_start: Nanos,
    warnings: u32,
    /// The failures since the last warning.
    passed_over: u64,
}

impl Handshakes {
    /// To be called before the client's first request runs.
    pub fn succeeded(server: &mut Server, id: ClientId, transport: &impl Transport) {
        if server.config.tls.auth_clients_user
            && let Some(name) = transport.certified_name()
        {
            log_in_by_certificate(server, id, &name);
        }
    }

    /// Counts the failure, logs it, and closes the client.
    pub fn failed(&mut self, server: &mut Server, id: ClientId, reason: impl Display) {
        server.stats.tls_handshakes_failed += 1;
        let mut level = Level::Debug;
        let mut others = String::new();
        if self.may_warn(server.now()) {
            level = Level::Warn;
            if let count @ 1.. = std::mem::take(&mut self.passed_over) {
                others = format!(" ({count} more have failed since the last such warning)");
            }
        } else {
            self.passed_over += 1;
        }
        let peer = &server.clients[id].peer.remote;
        log!(level, "TLS handshake with {peer} failed: {reason}{others}");
        server.kill(id);
    }

    fn may_warn(&mut self, now: Nanos) -> bool {
        if self.warnings == 0 || now - self.period_start >= PERIOD {
            self.period_start = now;
            self.warnings = 0;
        }
        self.warnings = self.warnings.saturating_add(1);
        self.warnings <= WARNINGS_PER_PERIOD
    }
}
