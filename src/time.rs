//! Time as the server's core sees it: a number that is handed in, so that tests can choose it.

/// Nanoseconds: a duration, or a moment on the monotonic clock, which starts with the server.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
