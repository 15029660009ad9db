//! A stretch of pattern without stars, and the search for its leftmost place in a text.
//!
//! Trying each place in turn is quickest for ordinary patterns and needs no memory, but it is
//! quadratic on near misses such as `aaa?b` in `aaaaaaa`. So it runs on an allowance, and a
//! search that needs some setting up takes over when that is spent.

use memchr::memmem;

use super::sieve;
use super::token::{Token, Tokens};

/// Pattern bytes that failed tries may read: this many, and more for each place ruled out.
const BASE_ALLOWANCE: usize = 256;
const ALLOWANCE_PER_PLACE: usize = 8;

pub struct Segment<'a> {
    source: &'a [u8],
    /// The number of tokens, which is also the number of bytes in a match.
    width: usize,
    /// Whether every byte of the source stands for itself.
    plain: bool,
}

impl<'a> Segment<'a> {
    /// Reads up to the next star, or gives up once the segment is wider than `max_width`.
    pub fn read(tokens: &mut Tokens<'a>, max_width: usize) -> Option<Self> {
        let source = tokens.rest();
        let plain_len = tokens.take_plain(max_width).len();
        let mut width = plain_len;
        while !matches!(tokens.rest(), [] | [b'*', ..]) {
            if width == max_width {
                return None;
            }
            tokens.next();
            width += 1;
        }
        let source = &source[..source.len() - tokens.rest().len()];
        Some(Self {
            source,
            width,
            plain: width == plain_len,
        })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Whether `text`, which is at least as wide as the segment, ends with a match.
    pub fn ends(&self, text: &[u8]) -> bool {
        self.compare(&text[text.len() - self.width..]).is_ok()
    }

    /// Where the leftmost match in `text` starts.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        let mut spent = 0;
        for (start, window) in text.windows(self.width).enumerate() {
            if spent > BASE_ALLOWANCE + ALLOWANCE_PER_PLACE * start {
                return Some(start + self.find_without_retrying(&text[start..])?);
            }
            match self.compare(window) {
                Ok(()) => return Some(start),
                Err(read) => spent += read,
            }
        }
        None
    }

    /// Compares with `width` bytes of text. A mismatch tells how much of the source was read.
    #[inline]
    fn compare(&self, window: &[u8]) -> Result<(), usize> {
        if self.plain {
            let mismatch = self
                .source
                .iter()
                .zip(window)
                .position(|(ours, theirs)| ours != theirs);
            return mismatch.map_or(Ok(()), |index| Err(index + 1));
        }
        let mut tokens = Tokens::new(self.source);
        if window
            .iter()
            .all(|&byte| tokens.next().is_some_and(|token| token.accepts(byte)))
        {
            Ok(())
        } else {
            Err(self.source.len() - tokens.rest().len())
        }
    }

    #[cold]
    fn find_without_retrying(&self, text: &[u8]) -> Option<usize> {
        let literal: Option<Vec<u8>> = Tokens::new(self.source)
            .map(|token| {
                if let Token::Byte(byte) = token {
                    Some(byte)
                } else {
                    None
                }
            })
            .collect();
        match literal {
            Some(literal) => memmem::find(text, &literal),
            None => sieve::find(self.source, text),
        }
    }
}
