//! Input that could not be run when it was read (Redis: `c->querybuf`).
//!
//! Requests normally run straight from the server's one read buffer. A client keeps only what is
//! left over: an unfinished request, or commands that have to wait.

use crate::resp::Parser;
use crate::resp::buffer::{drop_front, reserve_gently};

#[derive(Default)]
pub struct Query {
    bytes: Vec<u8>,
    /// The bytes before this have run.
    start: usize,
    /// How far the first request is parsed.
    pub parser: Parser,
}

impl Query {
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn parser_and_pending(&mut self) -> (&mut Parser, &[u8]) {
        (&mut self.parser, &self.bytes[self.start..])
    }

    /// The bytes in use.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.parser.capacity()
    }

    /// The bytes reserved.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.parser.capacity()
    }

    pub fn append(&mut self, more: &[u8]) {
        reserve_gently(&mut self.bytes, more.len());
        self.bytes.extend_from_slice(more);
    }

    /// Drops the first `length` pending bytes.
    pub fn consume(&mut self, length: usize) {
        self.start += length;
        // Moving the rest only when it is the smaller half keeps the cost linear.
        if self.start > self.bytes.len() / 2 {
            drop_front(&mut self.bytes, std::mem::take(&mut self.start));
        }
    }
}
