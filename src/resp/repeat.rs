//! The one short cut through the parser, for a pipeline whose requests are alike.
//!
//! It takes only whole requests in the form that client libraries write. Anything else, errors
//! included, is left to the [`Parser`](super::Parser).

use std::ops::Range;

use super::argv::Argv;
use super::integer::parse_integer;
use super::parser::short_header;
use crate::name::is_same;

/// As the `WORDS` of a [`Repeat`]: any number of them, of which only the name can be looked at.
pub const ANY_WORDS: usize = 1;

/// A request of `WORDS` words, such as the three of `PUBLISH channel message`. The first two have
/// under 1000 bytes, and the others under 10,000.
pub struct Repeat<'a, const WORDS: usize = 3> {
    bytes: &'a [u8],
    ranges: [Range<u32>; WORDS],
}

impl<'a, const WORDS: usize> Repeat<'a, WORDS> {
    pub const EMPTY: Self = Self {
        bytes: &[],
        ranges: [const { 0..0 }; WORDS],
    };

    /// The request at the start of `input`, whatever its command.
    #[inline(always)]
    pub fn first(input: &'a [u8]) -> Option<Self> {
        let name_at = match WORDS {
            ANY_WORDS => {
                let count = short_header(input, b'*').filter(|count| count.number > 0)?;
                (input[count.bytes - 1] == b'\n').then_some(count.bytes)?
            }
            _ => {
                let count = [b'*', b'0' + WORDS as u8, b'\r', b'\n'];
                input.starts_with(&count).then_some(count.len())?
            }
        };
        Self::after_name(input, bulk(input, name_at)?)
    }

    /// The request at the start of `input`, if it has this one's command, spelt the same way, and
    /// as many arguments.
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

    /// Whether `other`, which is as long, differs only inside its one or two arguments.
    ///
    /// Parsing has to read one length before it knows where the next one is. This compares at
    /// places that are known ahead, so the processor can work on several requests at once.
    #[inline(always)]
    fn has_framing_of(&self, other: &[u8]) -> bool {
        let agrees = |start: u32, end: u32| {
            let range = start as usize..end as usize;
            is_same(&self.bytes[range.clone()], &other[range])
        };
        let has_headers = match self.ranges.as_slice() {
            [_, only] => agrees(0, only.start),
            [_, first, second] => agrees(first.end, second.start) && agrees(0, first.start),
            _ => false,
        };
        has_headers && other.ends_with(b"\r\n")
    }

    #[inline(always)]
    fn after_name(input: &'a [u8], name: Range<u32>) -> Option<Self> {
        let words = match WORDS {
            ANY_WORDS => short_header(input, b'*')?.number,
            _ => WORDS,
        };
        let mut end = name.end as usize + 2;
        let mut ranges = Self::EMPTY.ranges;
        ranges[0] = name;
        for position in 1..words {
            let word = match bulk(input, end) {
                Some(word) => word,
                None if position > 1 => longer_bulk(input, end)?,
                None => return None,
            };
            end = word.end as usize + 2;
            if let Some(range) = ranges.get_mut(position) {
                *range = word;
            }
        }
        let bytes = &input[..end];
        Some(Self { bytes, ranges })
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

    /// The command's name is word 0.
    #[inline]
    pub fn word(&self, position: usize) -> &'a [u8] {
        let Range { start, end } = self.ranges[position];
        &self.bytes[start as usize..end as usize]
    }

    /// The arguments as they came, which is also how they go out in a message or a confirmation.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.ranges[0].end as usize + 2..]
    }
}

/// A publish, or a message.
impl<'a> Repeat<'a> {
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

    #[inline]
    pub fn channel(&self) -> &'a [u8] {
        self.word(1)
    }

    #[inline(always)]
    pub fn has_channel_of(&self, other: &Self) -> bool {
        is_same(self.channel(), other.channel())
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.word(2)
    }
}

/// The length of the reply at the start of `input`, if it is a status, an integer, a null or a
/// short string, and is all there.
#[inline]
pub fn scalar_length(input: &[u8]) -> Option<usize> {
    match input {
        [b'+' | b':' | b'_', ..] | [b'$', b'-', ..] => {
            Some(input.iter().position(|&byte| byte == b'\n')? + 1)
        }
        _ => Some(bulk(input, 0)?.end as usize + 2),
    }
}

/// The value of the bulk string at `at`. Unlike the parser this checks every line end, because
/// the bytes are passed on as they are.
#[inline(always)]
fn bulk(input: &[u8], at: usize) -> Option<Range<u32>> {
    let header = short_header(input.get(at..)?, b'$')?;
    let start = at + header.bytes;
    let end = start + header.number;
    (input.get(end..end + 2)? == b"\r\n" && input[start - 1] == b'\n')
        .then_some(start as u32..end as u32)
}

/// The same for a length of four digits.
#[inline(always)]
fn longer_bulk(input: &[u8], at: usize) -> Option<Range<u32>> {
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

    /// Damages `request` in many ways, and checks what is taken of it, alone or as a repeat.
    fn check<const WORDS: usize>(request: &[u8]) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut input = request.repeat(2);
            input[random.usize(..request.len())] = random.choice(*b"\r\n$*0123-x").unwrap();
            input.truncate(random.usize(..4 * request.len()));
            let model = Repeat::<WORDS>::first(request).unwrap();
            let next = model.next(&input);
            assert!(next.as_ref().is_none_or(|it| it.word(0) == model.word(0)));
            taken += usize::from(next.is_some());

            for repeat in next.into_iter().chain(Repeat::first(&input)) {
                let mut parser = Parser::default();
                let limits = Limits {
                    max_bulk_len: 1000,
                    authenticated: true,
                };
                assert_eq!(parser.parse(&input, limits), Ok(Parsed::Request));
                let argv = parser.argv(&input);
                assert!(argv.from(0).take(WORDS).eq(repeat.argv().from(0)));
                let mut encoded = format!("*{}\r\n", argv.len()).into_bytes();
                argv.from(0).for_each(|word| push_bulk(&mut encoded, word));
                assert_eq!(repeat.bytes(), encoded);
            }
        }
        assert!(taken > 1000);
    }

    #[test]
    fn what_it_takes_the_parser_reads_alike_and_is_fit_to_pass_on() {
        check::<3>(b"*3\r\n$7\r\nPUBLISH\r\n$2\r\nab\r\n$10\r\n01234\r\n789\r\n");
        check::<2>(b"*2\r\n$9\r\nSUBSCRIBE\r\n$10\r\n01234\r\n789\r\n");
        check::<ANY_WORDS>(b"*3\r\n$3\r\nSET\r\n$2\r\nab\r\n$10\r\n01234\r\n789\r\n");
    }
}
