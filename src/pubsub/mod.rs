//! Channels, patterns and delivery (Redis: `pubsub.c`).

mod pattern_index;
