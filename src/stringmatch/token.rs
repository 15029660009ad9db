//! The syntax of globs. Every byte string is a valid pattern.

/// One element of a pattern.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    /// A plain or escaped byte.
    Byte(u8),
    /// `?`
    Any,
    /// `[...]`, or `[^...]` when negated.
    Class { negated: bool, ranges: Ranges<'a> },
    /// A run of `*`.
    Stars,
}

impl Token<'_> {
    /// Whether this token can take `byte`.
    #[inline]
    pub(super) fn accepts(self, byte: u8) -> bool {
        match self {
            Token::Byte(expected) => byte == expected,
            Token::Any | Token::Stars => true,
            Token::Class {
                negated,
                mut ranges,
            } => negated != ranges.any(|(low, high)| (low..=high).contains(&signed_rank(byte))),
        }
    }
}

/// The place of `byte` in the order that ranges use. Redis compares C `char`s, which are signed
/// on x86, so 0x80 comes first and 0xff comes just before 0x00.
pub(super) fn signed_rank(byte: u8) -> usize {
    usize::from(byte ^ 0x80)
}

/// The tokens of a pattern, from left to right.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    rest: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn new(pattern: &'a [u8]) -> Self {
        Self { rest: pattern }
    }

    /// The part of the pattern that has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads at once the next bytes that stand for themselves, up to `limit` of them.
    #[inline]
    pub fn take_plain(&mut self, limit: usize) -> &'a [u8] {
        let len = self
            .rest
            .iter()
            .take(limit)
            .take_while(|&&byte| is_plain(byte))
            .count();
        let (plain, rest) = self.rest.split_at(len);
        self.rest = rest;
        plain
    }

    /// Reads at once the next plain bytes that `text` starts with, and returns the rest of `text`.
    #[inline]
    pub(super) fn skip_shared<'t>(&mut self, text: &'t [u8]) -> &'t [u8] {
        let pairs = self.rest.iter().zip(text);
        let len = pairs
            .take_while(|&(&ours, &theirs)| ours == theirs && is_plain(ours))
            .count();
        self.rest = &self.rest[len..];
        &text[len..]
    }
}

fn is_plain(byte: u8) -> bool {
    // A table, because one load is quicker than four comparisons.
    const PLAIN: [bool; 256] = {
        let mut plain = [true; 256];
        plain[b'*' as usize] = false;
        plain[b'?' as usize] = false;
        plain[b'[' as usize] = false;
        plain[b'\\' as usize] = false;
        plain
    };
    PLAIN[usize::from(byte)]
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        let (token, rest) = match self.rest {
            [] => return None,
            [b'*', rest @ ..] => {
                let more = rest.iter().take_while(|&&byte| byte == b'*').count();
                (Token::Stars, &rest[more..])
            }
            [b'?', rest @ ..] => (Token::Any, rest),
            [b'[', b'^', rest @ ..] => read_class(true, rest),
            [b'[', rest @ ..] => read_class(false, rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Token::Byte(*byte), rest),
        };
        self.rest = rest;
        Some(token)
    }
}

/// Splits what follows `[` or `[^` into the class and the pattern after it.
fn read_class(negated: bool, source: &[u8]) -> (Token<'_>, &[u8]) {
    let ranges = Ranges { rest: source };
    let mut end = ranges;
    end.by_ref().for_each(drop);
    (
        Token::Class { negated, ranges },
        end.rest.strip_prefix(b"]").unwrap_or(end.rest),
    )
}

/// The members of a class as inclusive ranges of [`signed_rank`]s, up to its `]` or the end of
/// the pattern.
#[derive(Clone, Copy)]
pub struct Ranges<'a> {
    rest: &'a [u8],
}

impl Iterator for Ranges<'_> {
    type Item = (usize, usize);

    fn next(&mut self) -> Option<(usize, usize)> {
        // The order of the arms makes the quirks: an escaped byte cannot begin a range, and a
        // range can end in `]` or `\`.
        let (from, to, rest) = match self.rest {
            [b'\\', byte, rest @ ..] => (byte, byte, rest),
            [] | [b']', ..] => return None,
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        self.rest = rest;
        let from = signed_rank(*from);
        let to = signed_rank(*to);
        Some((from.min(to), from.max(to)))
    }
}
