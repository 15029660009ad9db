//! Short cuts to the ends of requests and replies that are only handed on.
//!
//! Like a [`Repeat`](super::Repeat), a [`Series`] takes only whole requests in the form that client
//! libraries write, with arguments of under 10,000 bytes.

use super::parser::short_header;
use super::repeat::{bulk, longer_bulk};

/// What a series of requests has in common.
pub struct Series<'a> {
    /// The count of arguments and the command's name, as they came.
    opening: &'a [u8],
    /// Those that follow the name.
    arguments: usize,
}

impl<'a> Series<'a> {
    /// The series that the request at the start of `input` begins.
    pub fn first(input: &'a [u8]) -> Option<Self> {
        let count = short_header(input, b'*')?;
        let name = bulk(input, count.bytes)?;
        let series = Self {
            opening: &input[..name.end as usize + 2],
            arguments: count.number.checked_sub(1)?,
        };
        (input[count.bytes - 1] == b'\n').then_some(series)
    }

    /// The length of the request at the start of `input`, if it belongs to the series.
    #[inline]
    pub fn next(&self, input: &[u8]) -> Option<usize> {
        let mut at = input
            .starts_with(self.opening)
            .then_some(self.opening.len())?;
        for _ in 0..self.arguments {
            let argument = bulk(input, at).or_else(|| longer_bulk(input, at))?;
            at = argument.end as usize + 2;
        }
        Some(at)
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

#[cfg(test)]
mod tests {
    use super::super::{Limits, Parsed, Parser, push_bulk};
    use super::*;

    #[test]
    fn what_it_takes_is_one_request_as_we_would_encode_it() {
        let request = b"*3\r\n$3\r\nSET\r\n$2\r\nab\r\n$10\r\n01234\r\n789\r\n";
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut input = request.repeat(2);
            input[random.usize(..request.len())] = random.choice(*b"\r\n$*0123-x").unwrap();
            input.truncate(random.usize(..4 * request.len()));
            let Some(length) = Series::first(&input).and_then(|it| it.next(&input)) else {
                continue;
            };
            taken += 1;

            let mut parser = Parser::default();
            let limits = Limits {
                max_bulk_len: 1000,
                authenticated: true,
            };
            assert_eq!(parser.parse(&input, limits), Ok(Parsed::Request));
            let argv = parser.argv(&input);
            let mut encoded = format!("*{}\r\n", argv.len()).into_bytes();
            argv.from(0).for_each(|word| push_bulk(&mut encoded, word));
            assert_eq!(input[..length], encoded);
        }
        assert!(taken > 1000);
    }
}
