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

/// Whose certificates are to be read again, even if their paths are the same.
#[derive(Clone, Copy)]
pub struct Reload {
    pub tls: bool,
    pub upstream_tls: bool,
}

pub trait Host {
    /// The monotonic clock.
    fn now(&self) -> Nanos;

    /// The time since 1970.
    fn unix_time(&self) -> Duration;

    /// The bytes that are allocated. Cheap enough to ask for every SUBSCRIBE.
    fn used_memory(&self) -> usize;

    /// The most that the process may use, or 0 if that is not known.
    fn available_memory(&self) -> usize {
        0
    }

    fn usage(&self) -> Usage;

    /// Carries out CONFIG SET outside the core: listeners, certificates, the log. All or nothing.
    fn reconfigure(&mut self, old: &Config, new: &Config, reload: Reload) -> Result<(), Refusal>;
}
