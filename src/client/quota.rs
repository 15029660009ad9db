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
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            queued_ceiling: u64::MAX,
            memory_ceiling: usize::MAX,
            memory_room: None,
            has_large_backlog: false,
        }
    }
}
