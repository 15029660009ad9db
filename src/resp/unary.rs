//! A short cut through the parser, for a request with one argument.
//!
//! Like a [`Repeat`](super::Repeat), it is only ever a whole request in the form that client
//! libraries write.

use std::ops::Range;

use super::argv::Argv;
use super::repeat::bulk;

/// A request such as `SUBSCRIBE channel`, with an argument of under 1000 bytes.
pub struct Unary<'a> {
    bytes: &'a [u8],
    ranges: [Range<u32>; 2],
}

impl<'a> Unary<'a> {
    pub const EMPTY: Self = Self {
        bytes: &[],
        ranges: [0..0, 0..0],
    };

    /// The request at the start of `input`, whatever its command.
    #[inline(always)]
    pub fn first(input: &'a [u8]) -> Option<Self> {
        let name = bulk(input, input.starts_with(b"*2\r\n").then_some(4)?)?;
        let argument = bulk(input, name.end as usize + 2)?;
        Some(Self {
            bytes: &input[..argument.end as usize + 2],
            ranges: [name, argument],
        })
    }

    /// The length of the whole request.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn argv(&self) -> Argv<'_> {
        Argv::new(self.bytes, &self.ranges)
    }

    /// The command's name.
    #[inline]
    pub fn name(&self) -> &'a [u8] {
        &self.bytes[self.ranges[0].start as usize..self.ranges[0].end as usize]
    }

    #[inline]
    pub fn argument(&self) -> &'a [u8] {
        &self.bytes[self.ranges[1].start as usize..self.ranges[1].end as usize]
    }
}
