//! A short cut through the parser, for a pipeline that repeats one command with two arguments.
//!
//! It takes only whole requests in the form that client libraries write. Anything else, errors
//! included, is left to the [`Parser`](super::Parser).

use std::ops::Range;

use super::argv::Argv;
use super::integer::parse_integer;
use super::parser::short_header;
use crate::name::is_same;

/// A request such as `PUBLISH channel message`, with a channel of under 1000 bytes and a
/// message of under 10,000.
pub struct Repeat<'a> {
    bytes: &'a [u8],
    ranges: [Range<u32>; 3],
}

impl<'a> Repeat<'a> {
    pub const EMPTY: Self = Self {
        bytes: &[],
        ranges: [0..0, 0..0, 0..0],
    };

    /// The request at the start of `input`, whatever its command.
    pub fn first(input: &'a [u8]) -> Option<Self> {
        let name = bulk(input, input.starts_with(b"*3\r\n").then_some(4)?)?;
        Self::after_name(input, name)
    }

    /// The RESP3 message at the start of `input`, which has the same form. That of a pattern has
    /// the pattern in the place of the command's name.
    pub fn first_push(input: &'a [u8]) -> Option<Self> {
        const BY_PATTERN: &[u8] = b">4\r\n$8\r\npmessage\r\n";
        const OTHERS: [&[u8]; 2] = [b">3\r\n$7\r\nmessage\r\n", b">3\r\n$8\r\nsmessage\r\n"];
        let name_at = match input.starts_with(BY_PATTERN) {
            true => BY_PATTERN.len(),
            false => OTHERS.iter().any(|it| input.starts_with(it)).then_some(4)?,
        };
        Self::after_name(input, bulk(input, name_at)?)
    }

    pub fn is_by_pattern(&self) -> bool {
        self.bytes.starts_with(b">4")
    }

    /// The request at the start of `input`, if it spells its command as this one does.
    #[inline(always)]
    pub fn next(&self, input: &'a [u8]) -> Option<Self> {
        if let Some(bytes) = input.get(..self.len())
            && self.has_framing_of(bytes)
        {
            let ranges = self.ranges.clone();
            return Some(Self { bytes, ranges });
        }
        let opening = &self.bytes[..self.ranges[0].end as usize + 2];
        if !is_same(input.get(..opening.len())?, opening) {
            return None;
        }
        Self::after_name(input, self.ranges[0].clone())
    }

    /// Whether `other`, which is as long, differs only inside the channel and the payload.
    ///
    /// Parsing has to read one length before it knows where the next one is. This compares at
    /// places that are known ahead, so the processor can work on several requests at once.
    #[inline(always)]
    fn has_framing_of(&self, other: &[u8]) -> bool {
        let [_, channel, payload] = &self.ranges;
        let before = ..channel.start as usize;
        let between = channel.end as usize..payload.start as usize;
        is_same(&self.bytes[between.clone()], &other[between])
            && is_same(&self.bytes[before], &other[before])
            && other.ends_with(b"\r\n")
    }

    #[inline(always)]
    fn after_name(input: &'a [u8], name: Range<u32>) -> Option<Self> {
        let channel = bulk(input, name.end as usize + 2)?;
        let at = channel.end as usize + 2;
        let payload = match bulk(input, at) {
            Some(payload) => payload,
            None => longer_bulk(input, at)?,
        };
        Some(Self {
            bytes: &input[..payload.end as usize + 2],
            ranges: [name, channel, payload],
        })
    }

    /// The length of the whole request.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The whole request, as it came.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn argv(&self) -> Argv<'_> {
        Argv::new(self.bytes, &self.ranges)
    }

    #[inline]
    pub fn channel(&self) -> &'a [u8] {
        &self.bytes[self.ranges[1].start as usize..self.ranges[1].end as usize]
    }

    #[inline(always)]
    pub fn has_channel_of(&self, other: &Self) -> bool {
        is_same(self.channel(), other.channel())
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[self.ranges[2].start as usize..self.ranges[2].end as usize]
    }

    /// The two arguments as they came, which is also how they go out in a message.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.ranges[0].end as usize + 2..]
    }
}

/// The value of the bulk string at `at`. Unlike the parser this checks every line end, because
/// the bytes are passed on as they are.
#[inline(always)]
pub(super) fn bulk(input: &[u8], at: usize) -> Option<Range<u32>> {
    let header = short_header(input.get(at..)?, b'$')?;
    let start = at + header.bytes;
    let end = start + header.number;
    (input.get(end..end + 2)? == b"\r\n" && input[start - 1] == b'\n')
        .then_some(start as u32..end as u32)
}

/// The same for a length of four digits.
#[inline(always)]
pub(super) fn longer_bulk(input: &[u8], at: usize) -> Option<Range<u32>> {
    let [b'$', digits @ .., b'\r', b'\n'] = input.get(at..at + 7)? else {
        return None;
    };
    let length = usize::try_from(parse_integer(digits)?).ok()?;
    let start = at + 7;
    let end = start + length;
    (input.get(end..end + 2)? == b"\r\n").then_some(start as u32..end as u32)
}

#[cfg(test)]
mod tests {
    use super::super::{Limits, Parsed, Parser, push_bulk};
    use super::*;

    #[test]
    fn what_it_takes_the_parser_reads_alike_and_is_fit_to_pass_on() {
        let request = b"*3\r\n$7\r\nPUBLISH\r\n$2\r\nab\r\n$10\r\n01234\r\n789\r\n";
        let first = Repeat::first(request).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut input = request.repeat(2);
            input[random.usize(..request.len())] = random.choice(*b"\r\n$*0123-x").unwrap();
            input.truncate(random.usize(..4 * request.len()));
            let Some(repeat) = first.next(&input) else {
                continue;
            };
            taken += 1;

            let mut parser = Parser::default();
            let limits = Limits {
                max_bulk_len: 1000,
                authenticated: true,
            };
            assert_eq!(parser.parse(&input, limits), Ok(Parsed::Request));
            let expected = [b"PUBLISH", repeat.channel(), repeat.payload()];
            assert!(parser.argv(&input).from(0).eq(expected));
            assert_eq!(parser.reset(), repeat.len());
            let mut body = Vec::new();
            expected[1..]
                .iter()
                .for_each(|argument| push_bulk(&mut body, argument));
            assert_eq!(repeat.body(), body);
        }
        assert!(taken > 1000);
    }
}
