//! Quicker ways to the bytes that [`subscribe`](super::subscribe) and [`publish`](super::publish)
//! give. Each file begins with what it replaces, what it gains, and the test that holds it to them.

mod batch;
mod finder;
pub mod frames;
mod matcher;
mod pattern_index;
mod subscribe;
mod views;

pub use batch::{BATCH_MESSAGES, Lookahead};
pub use finder::Finder;
pub use matcher::Matcher;
pub use pattern_index::PatternIndex;
