//! What the server measures about itself, for INFO, SLOWLOG and LATENCY.

mod counters;
mod latency;
mod recent_max;
mod slowlog;

pub use counters::Stats;
pub use latency::LatencyMonitor;
pub use slowlog::Slowlog;
