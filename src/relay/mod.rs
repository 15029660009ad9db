//! The relay to an upstream Redis.
