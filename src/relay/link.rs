//! One connection to an upstream server: the bytes to send, and what each reply will mean.
//!
//! It speaks RESP3, so that replies and messages share one stream and their order is known.

use std::collections::{BTreeSet, VecDeque};

use super::repair::Repairer;
use super::request::{Expect, Key, Transaction};
use crate::config::Endpoint;
use crate::resp::{push_bulk, push_header};
use crate::time::Nanos;

/// An empty output buffer keeps this much room from one tick to the next.
const IDLE_BYTES: usize = 64 * 1024;

/// Never reused, so news of a connection that was given up finds no link.
pub type LinkId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Carries everything, but for a Cluster's shard channels.
    Main,
    /// Carries the shard channels of one Cluster master.
    Shard,
    /// Asks a Sentinel or a Cluster node where the masters are. Losing it loses no message.
    Discovery,
}

pub struct Link {
    pub role: Role,
    pub endpoint: Endpoint,
    /// Since when the greeting has been accepted.
    pub up_since: Option<Nanos>,
    /// Since when it has owed an answer and shown no sign of life.
    pub silent_since: Option<Nanos>,
    pub next_heartbeat: Nanos,
    /// Subscriptions that wait for room in the queue.
    pub unsent: BTreeSet<Key>,
    pub transaction: Option<Transaction>,
    pub repairer: Option<Repairer>,
    /// The publishes that have no answer yet.
    pub publishes: usize,
    /// It has lost a slot, so some of those may come back to be sent elsewhere.
    pub redirecting: bool,
    /// It is being asked which slots it still has, and gets no new subscription meanwhile.
    pub is_in_doubt: bool,

    output: Vec<u8>,
    written: usize,
    /// Each with the length of its request.
    expected: VecDeque<(Expect, usize)>,
    queued_bytes: usize,
}

impl Link {
    pub fn new(role: Role, endpoint: Endpoint) -> Self {
        Self {
            role,
            endpoint,
            up_since: None,
            silent_since: None,
            next_heartbeat: 0,
            unsent: BTreeSet::new(),
            transaction: None,
            repairer: None,
            publishes: 0,
            redirecting: false,
            is_in_doubt: false,
            output: Vec::new(),
            written: 0,
            expected: VecDeque::new(),
            queued_bytes: 0,
        }
    }

    pub fn is_up(&self) -> bool {
        self.up_since.is_some()
    }

    pub fn send(&mut self, words: &[&[u8]], expect: Expect) {
        let length = self.encode(words);
        self.expected.push_back((expect, length));
        self.queued_bytes += length;
    }

    /// Sends a request without expecting a reply of its own. Returns its length.
    pub fn encode(&mut self, words: &[&[u8]]) -> usize {
        let start = self.output.len();
        push_header(&mut self.output, b'*', words.len());
        words
            .iter()
            .for_each(|word| push_bulk(&mut self.output, word));
        self.output.len() - start
    }

    pub fn next_expected(&self) -> Option<&Expect> {
        self.expected.front().map(|(expect, _)| expect)
    }

    pub fn take_expected(&mut self) -> Option<Expect> {
        let (expect, length) = self.expected.pop_front()?;
        self.queued_bytes -= length;
        Some(expect)
    }

    /// Expects one more reply, ahead of all others.
    pub fn expect_first(&mut self, expect: Expect) {
        self.expected.push_front((expect, 0));
    }

    /// The length of the requests that have no answer yet, whether or not they are written.
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn output(&self) -> &[u8] {
        &self.output[self.written..]
    }

    pub fn consume_output(&mut self, length: usize) {
        self.written += length;
        // Moving the rest only when it is the smaller half keeps the cost linear.
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
    }

    pub fn shrink_if_idle(&mut self) {
        if self.expected.is_empty() {
            self.output.shrink_to(IDLE_BYTES);
            self.expected.shrink_to(IDLE_BYTES / size_of::<Expect>());
        }
    }
}
