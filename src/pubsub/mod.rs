//! Channels, patterns and delivery (Redis: `pubsub.c`).

mod message;
mod pattern_index;
mod publish;
mod registry;
mod snapshot;

#[cfg(any(test, fuzzing))]
pub use pattern_index::PatternIndex;
pub use registry::{Change, PubSub, Topic};
pub use snapshot::Snapshot;
