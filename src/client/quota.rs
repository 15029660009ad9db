//! How much more may be queued before the clients have to be written to.
//!
//! One small request can fan out to gigabytes, so publishers are stopped by what they cause and not
//! by what they send. The reactor renews the quota with each round of writes.

pub struct Quota {
    /// The count of all bytes ever queued at which this round has had enough.
    pub(super) queued_ceiling: u64,
    /// The memory at which `maxmemory-clients` has to be looked into.
    pub memory_ceiling: usize,
    /// How far under the ceiling the memory was at the last look, if that raised the ceiling.
    pub memory_room: Option<usize>,
    /// A client that has yet to be offered its output is on the way to its limit.
    pub(super) has_large_backlog: bool,
    #[cfg(test)]
    pub looks_in_exec: Vec<LookInExec>,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            queued_ceiling: u64::MAX,
            memory_ceiling: usize::MAX,
            memory_room: None,
            has_large_backlog: false,
            #[cfg(test)]
            looks_in_exec: Vec::new(),
        }
    }
}

/// What the simulation is told of `maxmemory-clients` inside a transaction, where it cannot look.
#[cfg(test)]
pub struct LookInExec {
    /// The position of the command that comes next.
    pub at: usize,
    /// All who have been cut by then, for any reason, and are not freed yet.
    pub closing: Vec<super::ClientId>,
    /// The memory of the others: each one's added up, and with shared bytes counted once.
    pub charged: usize,
    pub total: usize,
}

#[cfg(test)]
impl super::Clients {
    pub fn note_look_in_exec(&mut self, at: usize) {
        let look = LookInExec {
            at,
            closing: self.to_close.iter().copied().collect(),
            charged: self.iter().map(|(_, client)| client.memory()).sum(),
            total: self.memory(),
        };
        self.quota.looks_in_exec.push(look);
    }
}
