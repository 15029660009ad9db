//! Channels, patterns and delivery (Redis: `pubsub.c`).

mod batch;
mod message;
mod pattern_index;
mod publish;
mod registry;
mod snapshot;

pub use batch::BATCH_MESSAGES;
#[cfg(any(test, fuzzing))]
pub use pattern_index::PatternIndex;
pub use registry::{Change, PubSub, Topic};
pub use snapshot::Snapshot;
