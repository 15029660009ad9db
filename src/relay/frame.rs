//! Reads what a server sends, in RESP3. Nothing is copied, and nothing is kept between calls:
//! a string is stepped over by its length, so trying again on a longer input costs little.

use memchr::memchr;

use crate::resp::parse_integer;

const LONGEST_LINE: usize = 64 * 1024;
const LONGEST_VALUE: usize = i32::MAX as usize;
/// CLUSTER SLOTS has the most, if every slot is a range of its own.
const MOST_ITEMS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Any kind of string, and also a double or a boolean.
    Text(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Null,
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Push(Items<'a>),
}

/// What an aggregate holds, still encoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Items<'a> {
    pub count: usize,
    bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    Incomplete,
    Malformed,
}

/// A value, and its length on the wire.
pub type Parsed<'a> = Result<(Value<'a>, usize), Unreadable>;

/// The value at the start of `bytes`, with all that it holds.
pub fn parse(bytes: &[u8]) -> Parsed<'_> {
    let (mut value, start) = parse_head(bytes)?;
    let (Value::List(items) | Value::Map(items) | Value::Push(items)) = &mut value else {
        return Ok((value, start));
    };
    let (mut end, mut seen, mut total) = (start, 0, items.count);
    while seen < total {
        if total > MOST_ITEMS {
            return Err(Unreadable::Malformed);
        }
        let (item, length) = parse_head(&bytes[end..])?;
        (end, seen) = (end + length, seen + 1);
        total += item.items().count;
        if end > LONGEST_VALUE {
            return Err(Unreadable::Malformed);
        }
    }
    items.bytes = &bytes[start..end];
    Ok((value, end))
}

/// Like [`parse`], but of an aggregate it takes only the header.
pub fn parse_head(bytes: &[u8]) -> Parsed<'_> {
    let Some(lf) = memchr(b'\n', &bytes[..bytes.len().min(LONGEST_LINE)]) else {
        let may_go_on = bytes.len() < LONGEST_LINE;
        return Err(if may_go_on {
            Unreadable::Incomplete
        } else {
            Unreadable::Malformed
        });
    };
    let [kind, line @ .., b'\r'] = &bytes[..lf] else {
        return Err(Unreadable::Malformed);
    };
    let number = || parse_integer(line).ok_or(Unreadable::Malformed);
    let size = || {
        let size = usize::try_from(number()?).ok();
        size.filter(|&size| size <= LONGEST_VALUE)
            .ok_or(Unreadable::Malformed)
    };
    let items = |count| Items { count, bytes: &[] };
    let value = match kind {
        b'+' | b',' | b'#' | b'(' => Value::Text(line),
        b'-' => Value::Error(line),
        b':' => Value::Integer(number()?),
        b'_' => Value::Null,
        b'$' | b'*' if line == b"-1" => Value::Null,
        b'*' | b'~' => Value::List(items(size()?)),
        b'%' => Value::Map(items(2 * size()?)),
        b'>' => Value::Push(items(size()?)),
        b'$' | b'=' | b'!' => {
            let end = lf + 1 + size()? + 2;
            let body = bytes.get(lf + 1..end).ok_or(Unreadable::Incomplete)?;
            let body = body.strip_suffix(b"\r\n").ok_or(Unreadable::Malformed)?;
            return Ok((
                if *kind == b'!' {
                    Value::Error(body)
                } else {
                    Value::Text(body)
                },
                end,
            ));
        }
        _ => return Err(Unreadable::Malformed),
    };
    Ok((value, lf + 1))
}

impl<'a> Value<'a> {
    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// A port or a slot, given as a number or as text.
    pub fn small_number(self) -> Option<u16> {
        let number = if let Self::Integer(number) = self {
            number
        } else {
            parse_integer(self.text()?)?
        };
        number.try_into().ok()
    }

    /// None, unless it is an aggregate.
    pub fn items(self) -> Items<'a> {
        match self {
            Self::List(items) | Self::Map(items) | Self::Push(items) => items,
            _ => Items {
                count: 0,
                bytes: &[],
            },
        }
    }

    /// The text under `key` in a map.
    pub fn field(self, key: &str) -> Option<&'a [u8]> {
        let mut items = self.items();
        let mut pairs = std::iter::from_fn(|| items.take().zip(items.take()));
        pairs
            .find(|(name, _)| name.text() == Some(key.as_bytes()))?
            .1
            .text()
    }
}

impl<'a> Items<'a> {
    /// Removes the first.
    pub fn take(&mut self) -> Option<Value<'a>> {
        self.count = self.count.checked_sub(1)?;
        let (value, length) = parse(self.bytes).ok()?;
        self.bytes = &self.bytes[length..];
        Some(value)
    }

    pub fn take_text(&mut self) -> Option<&'a [u8]> {
        self.take()?.text()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_incomplete_until_its_last_byte() {
        let bytes =
            b"%3\r\n+a\r\n*2\r\n:-7\r\n~1\r\n_\r\n$4\r\nmode\r\n$4\r\nx\r\ny\r\n+n\r\n$-1\r\n";
        for cut in 0..bytes.len() {
            assert_eq!(parse(&bytes[..cut]), Err(Unreadable::Incomplete), "{cut}");
        }
        let longer = [bytes.as_slice(), b"+next"].concat();
        let (value, length) = parse(&longer).unwrap();
        assert_eq!(
            (value.field("mode"), length),
            (Some(b"x\r\ny".as_slice()), bytes.len())
        );
    }

    #[test]
    fn what_is_not_resp_is_refused() {
        let endless = "+".repeat(LONGEST_LINE);
        let cases = [
            "HTTP/1.1 400\r\n",
            "\r\n",
            ":1\n",
            ":x\r\n",
            "$-2\r\n",
            "$1\r\nabc\r\n",
        ];
        for text in cases
            .into_iter()
            .chain(["$9999999999\r\n", "*9999999\r\n", &endless])
        {
            assert_eq!(
                parse(text.as_bytes()),
                Err(Unreadable::Malformed),
                "{text:.20}"
            );
        }
    }
}
