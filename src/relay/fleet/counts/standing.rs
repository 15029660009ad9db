//! What the upstream lets a relay do for the counts, and what the log and INFO say of it.

use log::warn;

use crate::time::{Nanos, SECOND};

/// Each refusal is a line in the upstream's ACL LOG, so a relay tries seldom, unless a client asks.
const BETWEEN_TRIES: Nanos = 60 * SECOND;
const BETWEEN_TRIES_FOR_A_CLIENT: Nanos = SECOND;

#[derive(Default)]
pub struct Standing {
    /// The upstream has confirmed the relay's subscriptions, on the link that is open now.
    pub has_joined: bool,
    /// When it last refused a part of the exchange, unless it has allowed all of it since.
    refused_at: Option<Nanos>,
    /// It has refused the last PUBSUB.
    hides_counts: bool,
    has_warned: bool,
}

impl Standing {
    pub fn was_refused(&self) -> bool {
        self.refused_at.is_some()
    }

    pub fn may_try(&self, now: Nanos, for_a_client: bool) -> bool {
        let pause = match for_a_client {
            true => BETWEEN_TRIES_FOR_A_CLIENT,
            false => BETWEEN_TRIES,
        };
        self.refused_at.is_none_or(|then| now - then >= pause)
    }

    pub fn joined(&mut self) {
        self.has_joined = true;
        self.refused_at = None;
    }

    pub fn exchange_refused(&mut self, error: &[u8], now: Nanos) {
        self.has_joined = false;
        self.refused_at = Some(now);
        let loss = "another relay counts as one subscriber";
        let needs = "SSUBSCRIBE and SPUBLISH on the shard channels __aecast__:*";
        self.warn(loss, needs, error);
    }

    /// Takes the upstream's verdict on a PUBSUB.
    pub fn counts_answered(&mut self, error: Option<&[u8]>) {
        self.hides_counts = error.is_some();
        if let Some(error) = error {
            let loss = "the upstream's own clients and other relays' channels are left out";
            self.warn(loss, "PUBSUB", error);
        }
    }

    fn warn(&mut self, loss: &str, needs: &str, error: &[u8]) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!(
                "In PUBSUB's answers, {loss}. The relay needs {needs}, and the upstream says: {:.200}",
                error.escape_ascii().to_string()
            );
        }
    }

    /// For INFO.
    pub fn state(&self) -> &'static str {
        match self.has_joined && !self.hides_counts {
            true => "exact",
            false => "partial",
        }
    }
}
