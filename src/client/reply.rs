//! Writes values to a client in the protocol that it speaks (Redis: the `addReply*` family).

use std::io::Write;

use crate::output::{Blocks, Output};
use crate::resp::{Protocol, push_bulk, push_header};

/// A longer string is appended in pieces, so that what has been sent can be freed.
const LONGEST_PIECE: usize = 1 << 20;

pub struct Reply<'a> {
    /// `None` when the client does not want the reply, or is gone.
    pub(super) output: Option<&'a mut Output>,
    pub(super) blocks: &'a mut Blocks,
    pub(super) protocol: Protocol,
}

impl Reply<'_> {
    pub fn ok(&mut self) -> &mut Self {
        self.status("OK")
    }

    /// A simple string. `text` has no line break.
    pub fn status(&mut self, text: &str) -> &mut Self {
        self.append(|out| {
            out.push(b'+');
            out.extend_from_slice(text.as_bytes());
            out.extend_from_slice(b"\r\n");
        })
    }

    /// An error, starting with its code. Line breaks become spaces, whoever wrote them.
    pub fn error(&mut self, text: &[u8]) -> &mut Self {
        self.append(|out| {
            out.push(b'-');
            out.extend(
                text.iter()
                    .map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }),
            );
            out.extend_from_slice(b"\r\n");
        })
    }

    #[inline]
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.header(b':', count)
    }

    /// `times` replies that are all the same count.
    #[inline]
    pub fn counts(&mut self, count: usize, times: usize) -> &mut Self {
        // One digit gives a reply of a fixed size, and those are filled in all at once.
        if count < 10 && times > 1 {
            return self.repeat(&[b':', b'0' + count as u8, b'\r', b'\n'], times);
        }
        self.append(|out| (0..times).for_each(|_| push_header(out, b':', count)))
    }

    /// `times` replies that are all the same `encoded` value.
    #[inline]
    pub fn repeat<const N: usize>(&mut self, encoded: &[u8; N], times: usize) -> &mut Self {
        self.append(|out| {
            let start = out.len();
            out.resize(start + N * times, 0);
            out[start..].as_chunks_mut().0.fill(*encoded);
        })
    }

    /// The confirmation that a client has joined or left `name` (Redis: `addReplyPubsubSubscribed`).
    #[inline]
    pub fn subscription(&mut self, verb: &str, name: &[u8], count: usize) -> &mut Self {
        if name.len() > LONGEST_PIECE {
            return self.push(3).bulk(verb).bulk(name).count(count);
        }
        let opening = self.by_protocol(b'*', b'>');
        self.append(|out| {
            push_header(out, opening, 3);
            push_bulk(out, verb.as_bytes());
            push_bulk(out, name);
            push_header(out, b':', count);
        })
    }

    /// The same from parts that are RESP already: all between the first byte and the count.
    #[inline(always)]
    pub fn encoded_subscription(&mut self, opening: &[u8], name: &[u8], count: usize) -> &mut Self {
        let first_byte = self.by_protocol(b'*', b'>');
        self.append(|out| {
            out.push(first_byte);
            out.extend_from_slice(opening);
            out.extend_from_slice(name);
            push_header(out, b':', count);
        })
    }

    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.append(|out| {
            out.push(b':');
            out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
            out.extend_from_slice(b"\r\n");
        })
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        match bytes.as_ref() {
            bytes if bytes.len() <= LONGEST_PIECE => self.append(|out| push_bulk(out, bytes)),
            bytes => self.header(b'$', bytes.len()).body(bytes),
        }
    }

    pub fn bulk_or_null(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// An array of bulk strings.
    pub fn bulks<I>(&mut self, items: I) -> &mut Self
    where
        I: IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.array(items.len());
        items.fold(self, Self::bulk)
    }

    /// Text for a person to read as it is.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.header(b'=', text.len() + 4).raw(b"txt:").body(text),
        }
    }

    pub fn double(&mut self, value: f64) -> &mut Self {
        match self.protocol {
            Protocol::Resp2 => self.bulk(value.to_string()),
            Protocol::Resp3 => self.append(|out| _ = write!(out, ",{value}\r\n")),
        }
    }

    pub fn null(&mut self) -> &mut Self {
        self.raw(self.by_protocol(b"$-1\r\n".as_slice(), b"_\r\n"))
    }

    pub fn null_array(&mut self) -> &mut Self {
        self.raw(self.by_protocol(b"*-1\r\n".as_slice(), b"_\r\n"))
    }

    pub fn array(&mut self, items: usize) -> &mut Self {
        self.header(b'*', items)
    }

    pub fn set(&mut self, items: usize) -> &mut Self {
        self.header(self.by_protocol(b'*', b'~'), items)
    }

    pub fn push(&mut self, items: usize) -> &mut Self {
        self.header(self.by_protocol(b'*', b'>'), items)
    }

    /// A flat array of keys and values in RESP2.
    pub fn map(&mut self, pairs: usize) -> &mut Self {
        self.header(
            self.by_protocol(b'*', b'%'),
            self.by_protocol(pairs * 2, pairs),
        )
    }

    fn by_protocol<T>(&self, resp2: T, resp3: T) -> T {
        if self.protocol == Protocol::Resp2 {
            resp2
        } else {
            resp3
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, number: usize) -> &mut Self {
        self.append(|out| push_header(out, kind, number))
    }

    fn body(&mut self, bytes: &[u8]) -> &mut Self {
        bytes
            .chunks(LONGEST_PIECE)
            .fold(self, Self::raw)
            .raw(b"\r\n")
    }

    /// Bytes that are RESP already.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.append(|out| out.extend_from_slice(bytes))
    }

    #[inline(always)]
    fn append(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        if let Some(output) = &mut self.output {
            output.append(self.blocks, encode);
        }
        self
    }
}
