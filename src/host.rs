//! All that the server's core needs from the machine. A simulation supplies its own.

use std::time::Duration;

use crate::config::Config;
use crate::time::Nanos;

/// What the process uses, for INFO.
#[derive(Default)]
pub struct Usage {
    pub resident_bytes: usize,
    pub system_memory_bytes: usize,
    pub user_cpu: Duration,
    pub system_cpu: Duration,
}

/// A setting that could not be put into effect, and why.
pub type Refusal = (&'static str, String);

pub trait Host {
    /// The monotonic clock.
    fn now(&self) -> Nanos;

    /// The time since 1970.
    fn unix_time(&self) -> Duration;

    /// The bytes that are allocated. Cheap enough to ask for every SUBSCRIBE.
    fn used_memory(&self) -> usize;

    fn usage(&self) -> Usage;

    /// Carries out CONFIG SET outside the core: listeners, certificates, the log. All or nothing.
    /// `reload_tls` asks to read the certificates again even if their paths are the same.
    fn reconfigure(&mut self, old: &Config, new: &Config, reload_tls: bool) -> Result<(), Refusal>;
}
