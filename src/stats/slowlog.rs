//! The latest commands that ran for long (Redis: `slowlog.c`).

use std::collections::VecDeque;

use crate::client::Client;

const ARGUMENTS_KEPT: usize = 32;
const BYTES_KEPT: usize = 128;

pub struct Entry {
    pub id: u64,
    pub unix_seconds: u64,
    pub microseconds: u64,
    pub arguments: Vec<Vec<u8>>,
    pub address: String,
    pub name: Vec<u8>,
}

#[derive(Default)]
pub struct Slowlog {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    next_id: u64,
}

impl Slowlog {
    pub fn push<'a>(
        &mut self,
        client: &Client,
        arguments: impl ExactSizeIterator<Item = &'a [u8]>,
        unix_seconds: u64,
        microseconds: u64,
    ) {
        let count = arguments.len();
        let kept = if count > ARGUMENTS_KEPT {
            ARGUMENTS_KEPT - 1
        } else {
            count
        };
        let mut arguments: Vec<_> = arguments.take(kept).map(shortened).collect();
        if kept < count {
            arguments.push(format!("... ({} more arguments)", count - kept).into_bytes());
        }
        let address = client.peer.remote.to_string();
        let name = shortened(&client.name);
        let id = self.next_id;
        self.entries.push_front(Entry {
            id,
            unix_seconds,
            microseconds,
            arguments,
            address,
            name,
        });
        self.next_id += 1;
    }
}

fn shortened(bytes: &[u8]) -> Vec<u8> {
    match bytes.split_at_checked(BYTES_KEPT) {
        Some((kept, rest)) if !rest.is_empty() => {
            [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => bytes.to_vec(),
    }
}
