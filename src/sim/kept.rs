//! The model's kept messages.

use std::collections::VecDeque;

pub struct Kept {
    pub payload: Vec<u8>,
    pub era: u64,
    /// Its place among the messages of all channels.
    pub serial: u64,
}

pub struct Log {
    pub epoch: String,
    pub messages: VecDeque<Kept>,
    /// How many messages the channel has had in this epoch.
    pub end: u64,
}

impl Log {
    pub fn start(&self) -> u64 {
        self.end - self.messages.len() as u64
    }

    pub fn get(&self, position: u64) -> Option<&Kept> {
        let at = position.checked_sub(self.start())?;
        self.messages.get(at as usize)
    }

    pub fn with_id(&self, position: u64, payload: &[u8]) -> Vec<u8> {
        let id = format!("{}-{} ", self.epoch, position + 1);
        [id.as_bytes(), payload].concat()
    }
}

/// What a subscription is owed before it gets live messages.
pub struct Debt {
    pub next: u64,
    /// The log's end when it subscribed.
    pub live_from: u64,
}
