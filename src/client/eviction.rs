//! The record of clients that were cut, mostly for holding too much: a log line, a count, and the latest.

use std::collections::{BTreeMap, VecDeque};

use super::state::{Address, Client};
use crate::time::Nanos;

const KEPT: usize = 128;
const NAME_BYTES_KEPT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    HardLimit,
    SoftLimit,
    QueryLimit,
    ClientsMemory,
    Subscriptions,
    /// An extension could not answer it, for the reason of this name.
    Unanswered(&'static str),
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::HardLimit => "hard-limit",
            Self::SoftLimit => "soft-limit",
            Self::QueryLimit => "query-buffer-limit",
            Self::ClientsMemory => "maxmemory-clients",
            Self::Subscriptions => "subscription-memory",
            Self::Unanswered(name) => name,
        }
    }
}

/// A client as it was when it was cut.
#[derive(Clone)]
pub struct Eviction {
    pub at: Nanos,
    pub reason: Reason,
    pub number: u64,
    pub address: Address,
    pub name: Box<[u8]>,
    pub backlog: usize,
    pub limit: usize,
}

#[derive(Default)]
pub struct Evictions {
    /// Subscribers, and clients that were left unanswered. The newest is first.
    pub latest: VecDeque<Eviction>,
    /// All clients, by [`Reason`].
    counts: BTreeMap<Reason, u64>,
    /// One message may cut thousands, and a line costs a system call. So each line waits until a
    /// client is freed, which is done a slice at a time.
    unlogged: VecDeque<String>,
}

impl Evictions {
    pub fn count(&self, reason: Reason) -> u64 {
        self.counts.get(&reason).copied().unwrap_or(0)
    }

    pub fn reset_counts(&mut self) {
        self.counts = Default::default();
    }

    pub fn log_next(&mut self) {
        if let Some(line) = self.unlogged.pop_front() {
            log::warn!("{line}");
        }
    }

    pub(super) fn record(&mut self, client: &Client, reason: Reason, limit: usize, at: Nanos) {
        let backlog = client.backlog();
        let why = reason.name();
        self.unlogged.push_back(format!(
            "Closing client {client} backlog={backlog} limit={limit} ({why})"
        ));
        *self.counts.entry(reason).or_default() += 1;
        if client.is_subscribed() || matches!(reason, Reason::Unanswered(_)) {
            let name = client.name[..client.name.len().min(NAME_BYTES_KEPT)].into();
            self.latest.truncate(KEPT - 1);
            self.latest.push_front(Eviction {
                at,
                reason,
                number: client.number,
                address: client.peer.remote.clone(),
                name,
                backlog,
                limit,
            });
        }
    }
}
