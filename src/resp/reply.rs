//! Reads what a server sends, in RESP2 or RESP3 (hiredis: `read.c`).
//!
//! [`ReplyEnd`] finds where a reply ends, as its bytes come in and without keeping any of them.
//! [`parse`] gives the value of a reply that is all there, without copying it.
//!
//! An attribute (`|`) is a remark about the value behind it. It counts as a part of that value, and
//! [`parse`] steps over it.
//!
//! The integration tests include this file by its path, so it imports nothing from the crate.

use memchr::memchr;

const LONGEST_LINE: usize = 64 * 1024;
/// [`parse`] does not wait for the end of a string that is longer than this.
const LONGEST_STRING: usize = i32::MAX as usize;
/// Nor for more values than this. CLUSTER SLOTS has the most, if every slot is a range of its own.
const MOST_VALUES: usize = 1 << 20;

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

/// What an aggregate holds. Each item is decoded when the iterator comes to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a> {
    count: usize,
    bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reply<'a> {
    pub value: Value<'a>,
    /// How many bytes it takes on the wire.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    Incomplete,
    Malformed,
}

/// What the first line of a value says.
enum Header<'a> {
    /// A value that is all on this line, or an aggregate, whose items follow.
    Value(Value<'a>),
    /// A string of this size follows, and then CRLF.
    String { size: usize, is_error: bool },
    /// This many keys and values follow, and then the value that they are about.
    Attribute { items: usize },
}

struct Line<'a> {
    header: Header<'a>,
    length: usize,
}

fn parse_line(bytes: &[u8]) -> Result<Line<'_>, Unreadable> {
    let searched = &bytes[..bytes.len().min(LONGEST_LINE)];
    let Some(line_feed) = memchr(b'\n', searched) else {
        return Err(match searched.len() {
            LONGEST_LINE => Unreadable::Malformed,
            _ => Unreadable::Incomplete,
        });
    };
    let header = match &bytes[..line_feed] {
        [kind, text @ .., b'\r'] => parse_header(*kind, text),
        _ => None,
    };
    Ok(Line {
        header: header.ok_or(Unreadable::Malformed)?,
        length: line_feed + 1,
    })
}

fn parse_header(kind: u8, text: &[u8]) -> Option<Header<'_>> {
    let items = |count| Items { count, bytes: &[] };
    let pairs = || number::<usize>(text)?.checked_mul(2);
    let value = match kind {
        b'+' | b',' | b'#' | b'(' => Value::Text(text),
        b'-' => Value::Error(text),
        b':' => Value::Integer(number(text)?),
        b'_' => Value::Null,
        b'$' | b'*' if text == b"-1" => Value::Null,
        b'*' | b'~' => Value::List(items(number(text)?)),
        b'%' => Value::Map(items(pairs()?)),
        b'>' => Value::Push(items(number(text)?)),
        b'|' => return Some(Header::Attribute { items: pairs()? }),
        b'$' | b'=' | b'!' => {
            return Some(Header::String {
                size: number(text)?,
                is_error: kind == b'!',
            });
        }
        _ => return None,
    };
    Some(Header::Value(value))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Finds the end of one reply, of any size and depth. It only counts, so it needs no stack.
#[derive(Clone, Copy, Debug)]
pub struct ReplyEnd {
    /// The values, at all depths, that have yet to begin.
    values_left: usize,
    place: Place,
    /// The first byte of the outermost value.
    type_byte: Option<u8>,
}

/// Where a scan has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    BetweenValues,
    /// With this many bytes still to come before the CRLF.
    InString(usize),
    /// In a status, an error or a big number, which a script can make as long as it likes.
    InLine,
}

impl Default for ReplyEnd {
    fn default() -> Self {
        Self::of_values(1)
    }
}

impl ReplyEnd {
    /// Finds the end of this many values in a row.
    fn of_values(count: usize) -> Self {
        Self {
            values_left: count,
            place: Place::BetweenValues,
            type_byte: None,
        }
    }

    /// Finds the end of a string whose header has been read.
    fn of_string(size: usize) -> Self {
        Self {
            place: Place::InString(size),
            ..Self::of_values(0)
        }
    }

    pub fn is_reached(&self) -> bool {
        self.values_left == 0 && self.place == Place::BetweenValues
    }

    /// Whether it is a push, which answers no request. That is unknown until the scan has passed
    /// its attributes and its header.
    #[allow(dead_code, reason = "only a caller that streams replies needs it")]
    pub fn is_push(&self) -> Option<bool> {
        self.type_byte.map(|byte| byte == b'>')
    }

    /// Steps over as much of the reply as `bytes` has, and returns that length. It stops before a
    /// header that is not all there, so the next call has to begin with the bytes that were left.
    /// The only error is [`Unreadable::Malformed`].
    pub fn scan(&mut self, bytes: &[u8]) -> Result<usize, Unreadable> {
        let mut scanned = 0;
        while !self.is_reached() {
            match self.step(&bytes[scanned..]) {
                Ok(length) => scanned += length,
                Err(Unreadable::Incomplete) => break,
                Err(Unreadable::Malformed) => return Err(Unreadable::Malformed),
            }
        }
        Ok(scanned)
    }

    /// Steps over one header, one piece of a string or line, or the CRLF behind a string.
    fn step(&mut self, bytes: &[u8]) -> Result<usize, Unreadable> {
        match (self.place, bytes) {
            (_, []) | (Place::InString(0), [_]) => Err(Unreadable::Incomplete),
            (Place::BetweenValues, _) => self.step_over_header(bytes),
            (Place::InString(0), [b'\r', b'\n', ..]) => {
                self.place = Place::BetweenValues;
                Ok(2)
            }
            (Place::InString(0), _) => Err(Unreadable::Malformed),
            (Place::InString(left), _) => {
                let length = left.min(bytes.len());
                self.place = Place::InString(left - length);
                Ok(length)
            }
            (Place::InLine, _) => {
                let Some(line_feed) = memchr(b'\n', bytes) else {
                    return Ok(bytes.len());
                };
                self.place = Place::BetweenValues;
                Ok(line_feed + 1)
            }
        }
    }

    fn step_over_header(&mut self, bytes: &[u8]) -> Result<usize, Unreadable> {
        let type_byte = bytes[0];
        if matches!(type_byte, b'+' | b'-' | b'(') {
            self.begin_value(type_byte);
            self.place = Place::InLine;
            return Ok(1);
        }
        let line = parse_line(bytes)?;
        let announced = match line.header {
            Header::Attribute { items } => items,
            Header::Value(value) => {
                self.begin_value(type_byte);
                value.items().count
            }
            Header::String { size, .. } => {
                self.begin_value(type_byte);
                self.place = Place::InString(size);
                0
            }
        };
        let values_left = self.values_left.checked_add(announced);
        self.values_left = values_left.ok_or(Unreadable::Malformed)?;
        Ok(line.length)
    }

    fn begin_value(&mut self, type_byte: u8) {
        self.values_left -= 1;
        // The items of an attribute come while the outermost value is still left.
        if self.values_left == 0 {
            self.type_byte.get_or_insert(type_byte);
        }
    }

    /// Steps over all the rest, which has to be in `bytes`, and returns its length.
    fn finish(mut self, bytes: &[u8]) -> Result<usize, Unreadable> {
        let length = self.scan(bytes)?;
        let is_endless = matches!(self.place, Place::InString(left) if left > LONGEST_STRING);
        if self.is_reached() {
            Ok(length)
        } else if is_endless || self.values_left > MOST_VALUES {
            Err(Unreadable::Malformed)
        } else {
            Err(Unreadable::Incomplete)
        }
    }
}

/// The value at the start of `bytes`, with all that it holds. Nothing is kept between calls: a
/// string is stepped over by its length, so trying again on a longer input costs little.
pub fn parse(bytes: &[u8]) -> Result<Reply<'_>, Unreadable> {
    let mut reply = parse_head(bytes)?;
    if let Value::List(items) | Value::Map(items) | Value::Push(items) = &mut reply.value {
        let rest = &bytes[reply.length..];
        let length = ReplyEnd::of_values(items.count).finish(rest)?;
        items.bytes = &rest[..length];
        reply.length += length;
    }
    Ok(reply)
}

/// Like [`parse`], but of an aggregate it takes only the header, which tells the number of items.
pub fn parse_head(bytes: &[u8]) -> Result<Reply<'_>, Unreadable> {
    let mut length = 0;
    loop {
        let line = parse_line(&bytes[length..])?;
        length += line.length;
        let rest = &bytes[length..];
        let value = match line.header {
            Header::Attribute { items } => {
                length += ReplyEnd::of_values(items).finish(rest)?;
                continue;
            }
            Header::Value(value) => value,
            Header::String { size, is_error } => {
                length += ReplyEnd::of_string(size).finish(rest)?;
                match is_error {
                    true => Value::Error(&rest[..size]),
                    false => Value::Text(&rest[..size]),
                }
            }
        };
        return Ok(Reply { value, length });
    }
}

/// The length of the attribute at the start of `bytes`, if one is there.
pub fn attribute_length(bytes: &[u8]) -> Result<Option<usize>, Unreadable> {
    if !bytes.starts_with(b"|") {
        return Ok(None);
    }
    let line = parse_line(bytes)?;
    let Header::Attribute { items } = line.header else {
        return Ok(None);
    };
    let contents = ReplyEnd::of_values(items).finish(&bytes[line.length..])?;
    Ok(Some(line.length + contents))
}

impl<'a> Value<'a> {
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn error(self) -> Option<&'a [u8]> {
        match self {
            Self::Error(error) => Some(error),
            _ => None,
        }
    }

    /// A port or a slot, given as a number or as text.
    pub fn small_number(self) -> Option<u16> {
        match self {
            Self::Integer(integer) => integer.try_into().ok(),
            _ => number(self.text()?),
        }
    }

    /// None, unless it is an aggregate.
    pub fn items(self) -> Items<'a> {
        match self {
            Self::List(items) | Self::Map(items) | Self::Push(items) => items,
            _ => Items::default(),
        }
    }

    /// The text under `key` in a map.
    pub fn field(self, key: &str) -> Option<&'a [u8]> {
        let mut items = self.items();
        loop {
            let name = items.next()?;
            let value = items.next()?;
            if name.text() == Some(key.as_bytes()) {
                return value.text();
            }
        }
    }
}

impl<'a> Items<'a> {
    pub fn next_text(&mut self) -> Option<&'a [u8]> {
        self.next()?.text()
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.count = self.count.checked_sub(1)?;
        let item = parse(self.bytes).ok()?;
        self.bytes = &self.bytes[item.length..];
        Some(item.value)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Items<'_> {}
