//! The model's replies, as values and as bytes.

use crate::resp::reply::{Value, parse};
use crate::resp::{push_bulk, push_header};
use crate::sim::model::Bytes;

#[derive(Clone)]
pub enum Reply {
    Status(&'static str),
    Error(String),
    Integer(usize),
    Bulk(Bytes),
    Null,
    NullArray,
    Array(Vec<Reply>),
    /// Keys and values in turn.
    Map(Vec<Reply>),
    Push(Vec<Reply>),
    /// A value that a relay gives in its own way, such as the answer to HELLO.
    Own(Box<Reply>),
}

impl Reply {
    pub const OK: Self = Self::Status("OK");

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().into())
    }

    pub fn own(self) -> Self {
        Self::Own(Box::new(self))
    }

    pub fn encoded(&self, resp3: bool) -> Bytes {
        let mut bytes = Vec::new();
        self.encode(resp3, &mut bytes);
        bytes
    }

    fn encode(&self, resp3: bool, out: &mut Bytes) {
        if let Self::Own(reply) = self {
            return reply.encode(resp3, out);
        }
        self.encode_head(resp3, out);
        self.items().iter().for_each(|it| it.encode(resp3, out));
    }

    /// All of it but its items.
    fn encode_head(&self, resp3: bool, out: &mut Bytes) {
        match self {
            Self::Status(text) => out.extend(format!("+{text}\r\n").bytes()),
            Self::Error(text) => out.extend(format!("-{text}\r\n").bytes()),
            Self::Integer(number) => push_header(out, b':', *number),
            Self::Bulk(bytes) => push_bulk(out, bytes),
            Self::Null | Self::NullArray if resp3 => out.extend(b"_\r\n"),
            Self::Null => out.extend(b"$-1\r\n"),
            Self::NullArray => out.extend(b"*-1\r\n"),
            Self::Map(items) if resp3 => push_header(out, b'%', items.len() / 2),
            Self::Push(items) if resp3 => push_header(out, b'>', items.len()),
            Self::Array(items) | Self::Map(items) | Self::Push(items) => {
                push_header(out, b'*', items.len());
            }
            Self::Own(reply) => reply.encode_head(resp3, out),
        }
    }

    fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Map(items) | Self::Push(items) => items,
            _ => &[],
        }
    }

    /// Whether `bytes` are this reply. Of a part that is a relay's own, only the type is compared.
    pub fn is_encoded_as(&self, resp3: bool, bytes: &[u8]) -> bool {
        self.strip_from(resp3, bytes).is_some_and(<[u8]>::is_empty)
    }

    fn strip_from<'a>(&self, resp3: bool, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let mut head = Vec::new();
        self.encode_head(resp3, &mut head);
        if let Self::Own(_) = self {
            let theirs = parse(bytes).ok()?;
            let is_text = head[0] == b'$' && matches!(theirs.value, Value::Text(_));
            return (is_text || bytes[0] == head[0]).then(|| &bytes[theirs.length..]);
        }
        let rest = bytes.strip_prefix(&head[..])?;
        let mut items = self.items().iter();
        items.try_fold(rest, |rest, item| item.strip_from(resp3, rest))
    }
}
