//! The request parser (Redis: `processMultibulkBuffer`, `processInlineBuffer`).
//!
//! It is given the input from the start of the current request, again and again as more arrives,
//! and goes on from where it stopped. Its positions count from that start, so the caller may move
//! the bytes. It copies no multibulk argument, and reserves nothing on a header's word.

use std::ops::Range;

use memchr::memchr;

use super::argv::Argv;
use super::integer::parse_integer;
use crate::split_args::next_word;

/// The longest that an inline request or a header may grow without its line end.
const MAX_UNFINISHED_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS: i64 = i32::MAX as i64;
const MAX_ARGUMENTS_BEFORE_AUTH: i64 = 10;
const MAX_BULK_BEFORE_AUTH: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bulk_len: usize,
    pub authenticated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed {
    Incomplete,
    /// The request is whole. A blank line or a count of zero gives one with no arguments.
    Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolError {
    Invalid(&'static str),
    ExpectedBulk(u8),
}

use ProtocolError::Invalid;

impl ProtocolError {
    /// The text of the error reply.
    pub fn message(self) -> Vec<u8> {
        let prefix = b"ERR Protocol error: ";
        match self {
            Invalid(reason) => [prefix, reason.as_bytes()].concat(),
            Self::ExpectedBulk(got) => {
                [prefix, &b"expected '$', got '"[..], &[got, b'\'']].concat()
            }
        }
    }
}

#[derive(Default)]
pub struct Parser {
    /// The length of what is parsed for good: the count line and whole arguments.
    parsed: usize,
    /// The arguments still to come (Redis: `multibulklen`).
    missing: usize,
    /// No line end lies between `parsed` and here, so a trickling line is searched only once.
    searched: usize,
    ranges: Vec<Range<u32>>,
    inline: bool,
    /// An inline request's words, unescaped. Its ranges point in here.
    words: Vec<u8>,
}

impl Parser {
    /// Goes on with the request at the start of `input`, which is shorter than 4 GiB.
    /// A whole request stays whole, at no further cost, until [`Self::reset`].
    #[inline]
    pub fn parse(&mut self, input: &[u8], limits: Limits) -> Result<Parsed, ProtocolError> {
        if self.parsed == 0 {
            match input.first() {
                None => return Ok(Parsed::Incomplete),
                Some(b'*') => {}
                Some(_) => return self.parse_inline(input),
            }
            let Some((count, end)) = self.count_line(input, limits)? else {
                return Ok(Parsed::Incomplete);
            };
            self.missing = count;
            self.parsed = end;
        }
        while self.missing > 0 {
            let Some((length, start)) = self.length_line(input, limits)? else {
                return Ok(Parsed::Incomplete);
            };
            // As in Redis, the two bytes after the value are skipped unchecked.
            let end = start + length;
            if end + 2 > input.len() {
                return Ok(Parsed::Incomplete);
            }
            self.ranges.push(start as u32..end as u32);
            self.parsed = end + 2;
            self.missing -= 1;
        }
        Ok(Parsed::Request)
    }

    /// The arguments of the whole request at the start of `input`.
    #[inline]
    pub fn argv<'a>(&'a self, input: &'a [u8]) -> Argv<'a> {
        Argv::new(if self.inline { &self.words } else { input }, &self.ranges)
    }

    /// How much of the input is parsed.
    pub fn parsed_len(&self) -> usize {
        self.parsed
    }

    /// The memory held.
    pub fn capacity(&self) -> usize {
        self.ranges.capacity() * size_of::<Range<u32>>() + self.words.capacity()
    }

    /// Forgets the current request, and returns its length.
    #[inline]
    pub fn reset(&mut self) -> usize {
        self.ranges.clear();
        self.missing = 0;
        self.searched = 0;
        self.inline = false;
        std::mem::take(&mut self.parsed)
    }

    /// `*count`: the number of arguments, and where the line ends.
    #[inline]
    fn count_line(&mut self, input: &[u8], limits: Limits) -> Header {
        let (count, end) = match short_header(input, b'*') {
            Some(header) => (Some(header.number as i64), header.bytes),
            None => match self.header_line(input, "too big mbulk count string")? {
                Some((line, end)) => (parse_integer(&line[1..]), end),
                None => return Ok(None),
            },
        };
        let count = count.filter(|&count| count <= MAX_ARGUMENTS);
        let count = count.ok_or(Invalid("invalid multibulk length"))?;
        if count > MAX_ARGUMENTS_BEFORE_AUTH && !limits.authenticated {
            return Err(Invalid("unauthenticated multibulk length"));
        }
        Ok(Some((count.max(0) as usize, end)))
    }

    /// `$length`: the size of the next argument, and where the line ends.
    #[inline]
    fn length_line(&mut self, input: &[u8], limits: Limits) -> Header {
        let (length, end) = match short_header(&input[self.parsed..], b'$') {
            Some(header) => (Some(header.number), self.parsed + header.bytes),
            None => match self.header_line(input, "too big bulk count string")? {
                Some(([b'$', digits @ ..], end)) => (
                    parse_integer(digits).and_then(|length| length.try_into().ok()),
                    end,
                ),
                Some(_) => return Err(ProtocolError::ExpectedBulk(input[self.parsed])),
                None => return Ok(None),
            },
        };
        let length = length.filter(|&length| length <= limits.max_bulk_len);
        let length = length.ok_or(Invalid("invalid bulk length"))?;
        if length > MAX_BULK_BEFORE_AUTH && !limits.authenticated {
            return Err(Invalid("unauthenticated bulk length"));
        }
        Ok(Some((length, end)))
    }

    /// A header of any form, and where it ends: one unchecked byte after its CR.
    #[cold]
    fn header_line<'a>(
        &mut self,
        input: &'a [u8],
        too_big: &'static str,
    ) -> Result<Option<(&'a [u8], usize)>, ProtocolError> {
        let cr = self.find_line_end(input, b'\r', too_big)?;
        Ok(cr
            .filter(|cr| cr + 2 <= input.len())
            .map(|cr| (&input[self.parsed..cr], cr + 2)))
    }

    fn parse_inline(&mut self, input: &[u8]) -> Result<Parsed, ProtocolError> {
        let Some(lf) = self.find_line_end(input, b'\n', "too big inline request")? else {
            return Ok(Parsed::Incomplete);
        };
        let mut line = input[..lf].strip_suffix(b"\r").unwrap_or(&input[..lf]);
        let unbalanced = |_| Invalid("unbalanced quotes in request");
        self.words.clear();
        while next_word(&mut line, &mut self.words).map_err(unbalanced)? {
            let start = self.ranges.last().map_or(0, |previous| previous.end);
            self.ranges.push(start..self.words.len() as u32);
        }
        self.inline = true;
        self.parsed = lf + 1;
        Ok(Parsed::Request)
    }

    fn find_line_end(
        &mut self,
        input: &[u8],
        line_end: u8,
        too_big: &'static str,
    ) -> Result<Option<usize>, ProtocolError> {
        let from = self.searched.max(self.parsed);
        let found = memchr(line_end, &input[from..]).map(|offset| from + offset);
        self.searched = found.unwrap_or(input.len());
        if found.is_none() && input.len() - self.parsed > MAX_UNFINISHED_LINE {
            return Err(Invalid(too_big));
        }
        Ok(found)
    }
}

/// A header's number and the position after it, or `None` until the whole line has come.
type Header = Result<Option<(usize, usize)>, ProtocolError>;

/// A whole header of up to three digits, which is nearly every one.
pub(super) struct ShortHeader {
    pub number: usize,
    /// Its own length, with the line end.
    pub bytes: usize,
}

#[inline]
pub(super) fn short_header(input: &[u8], kind: u8) -> Option<ShortHeader> {
    let value = |digit: u8| usize::from(digit - b'0');
    let header = |number, bytes| Some(ShortHeader { number, bytes });
    match *input {
        [first, ..] if first != kind => None,
        [_, a @ b'0'..=b'9', b'\r', _, ..] => header(value(a), 4),
        [_, a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', _, ..] => header(value(a) * 10 + value(b), 5),
        [
            _,
            a @ b'1'..=b'9',
            b @ b'0'..=b'9',
            c @ b'0'..=b'9',
            b'\r',
            _,
            ..,
        ] => header(value(a) * 100 + value(b) * 10 + value(c), 6),
        _ => None,
    }
}

#[cfg(test)]
#[path = "parser_tests.rs"]
mod tests;
