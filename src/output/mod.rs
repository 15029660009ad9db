//! What a client has yet to be sent (Redis: `c->buf` and `c->reply`).

mod blocks;
mod queue;

pub use blocks::{BLOCK_BYTES, Bin, Blocks, Span, WeakSpan};
pub use queue::Output;
