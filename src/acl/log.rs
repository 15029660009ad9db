//! The recent refusals that ACL LOG shows (Redis: `addACLLogEntry`).

use std::collections::VecDeque;

/// A refusal is counted as a repeat of one among this many newest entries...
const REPEAT_SEARCH_ENTRIES: usize = 10;
/// ...that was last seen at most this long ago.
const REPEAT_WINDOW_MS: u64 = 60_000;
/// Clients choose the names in an entry, so each is cut to this length.
const MAX_NAME_BYTES: usize = 4096;

/// What was refused, and to whom.
#[derive(PartialEq, Eq)]
pub struct Refusal {
    /// `command`, `channel`, `auth` or `tls-cert`.
    pub reason: &'static str,
    /// `toplevel` or `multi`.
    pub context: &'static str,
    /// The name of the command or channel.
    pub object: Vec<u8>,
    pub username: Vec<u8>,
}

impl Refusal {
    pub fn new(reason: &'static str, in_multi: bool, object: &[u8], username: &[u8]) -> Self {
        let cut = |name: &[u8]| name[..name.len().min(MAX_NAME_BYTES)].to_vec();
        let context = if in_multi { "multi" } else { "toplevel" };
        Self {
            reason,
            context,
            object: cut(object),
            username: cut(username),
        }
    }
}

pub struct LogEntry {
    pub id: u64,
    pub refusal: Refusal,
    pub count: u64,
    /// The CLIENT LIST line of the client that was refused last.
    pub client_info: Vec<u8>,
    pub created_ms: u64,
    pub updated_ms: u64,
}

#[derive(Default)]
pub struct AclLog {
    /// Newest first.
    entries: VecDeque<LogEntry>,
    next_id: u64,
}

impl AclLog {
    /// Records a refusal at `now_ms`, in Unix time, and keeps at most `max_len` entries.
    pub fn record(&mut self, refusal: Refusal, client_info: Vec<u8>, now_ms: u64, max_len: usize) {
        let repeated = self
            .entries
            .iter()
            .take(REPEAT_SEARCH_ENTRIES)
            .position(|entry| {
                entry.refusal == refusal && entry.updated_ms.abs_diff(now_ms) <= REPEAT_WINDOW_MS
            });
        let (id, count, created_ms) = match repeated.and_then(|at| self.entries.remove(at)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created_ms),
            None => {
                let id = self.next_id;
                self.next_id += u64::from(max_len > 0);
                (id, 1, now_ms)
            }
        };
        let entry = LogEntry {
            id,
            refusal,
            count,
            client_info,
            created_ms,
            updated_ms: now_ms,
        };
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
    }

    /// Newest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &LogEntry> {
        self.entries.iter()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
