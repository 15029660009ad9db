//! A socket with what it has yet to send and what it has received of an unfinished frame.
//!
//! All connections read into one shared buffer, which stays in the cache; each keeps only its own tail.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};

use crate::error::Result;
use crate::stream::Stream;

pub const CLOSED: &str = "the server closed the connection";

/// How much longer than a delivery a frame may be, before it is taken for garbage.
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Connection {
    stream: Stream,
    /// The last read may have left something behind, of which no event will tell.
    pub has_more: bool,
    pub tail: Tail,
    unsent: Vec<u8>,
    unsent_from: usize,
}

impl Connection {
    pub fn new(stream: Stream, tail: Tail) -> io::Result<Self> {
        stream.socket().set_nonblocking(true)?;
        Ok(Self {
            stream,
            has_more: false,
            tail,
            unsent: Vec::new(),
            unsent_from: 0,
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.stream.socket().as_raw_fd()
    }

    /// Writes what the socket takes now and keeps the rest for [`Self::flush`].
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = if self.unsent.is_empty() {
            write_some(&mut self.stream, bytes)?
        } else {
            0
        };
        self.unsent.extend_from_slice(&bytes[written..]);
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.unsent_from += write_some(&mut self.stream, &self.unsent[self.unsent_from..])?;
        if self.unsent_from == self.unsent.len() {
            self.unsent.clear();
            self.unsent_from = 0;
        }
        Ok(())
    }

    /// Reads at most a buffer's worth. The result is empty if nothing was waiting.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let mut filled = 0;
        self.has_more = true;
        self.stream.expect_input();
        while self.has_more && filled < buffer.len() {
            match self.stream.read(&mut buffer[filled..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.has_more = false,
                // What came before the end is used first. The next read meets the end again.
                Ok(0) | Err(_) if filled > 0 => break,
                Ok(0) => return Err(CLOSED.into()),
                Err(error) => return Err(format!("{CLOSED}: {error}").into()),
                Ok(length) => {
                    filled += length;
                    self.has_more = filled == buffer.len() || self.stream.may_have_more();
                }
            }
        }
        Ok(&buffer[..filled])
    }
}

fn write_some(stream: &mut Stream, bytes: &[u8]) -> io::Result<usize> {
    let mut written = 0;
    while written < bytes.len() {
        match stream.write(&bytes[written..]) {
            Ok(length) => written += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(written)
}

/// The beginning of a frame whose end has not been read yet.
pub struct Tail {
    bytes: Vec<u8>,
    frame_bytes: usize,
}

impl Tail {
    /// `frame_bytes` is the length of the frames expected.
    pub fn new(frame_bytes: usize) -> Self {
        Self {
            bytes: Vec::new(),
            frame_bytes,
        }
    }

    /// Offers the stream to `take` again and again. It returns the length of the whole frames that it took, or `None`
    /// if it needs more.
    pub fn feed(
        &mut self,
        mut input: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<Option<usize>>,
    ) -> Result<()> {
        // Copy only enough to finish the frame that was split, and go through the others where they lie.
        while !self.bytes.is_empty() && !input.is_empty() {
            let kept = self.bytes.len();
            let added = input.len().min(self.frame_bytes);
            self.bytes.extend_from_slice(&input[..added]);
            if let Some(length) = take(&self.bytes)? {
                input = &input[length - kept..];
                self.bytes.clear();
            } else {
                input = &input[added..];
            }
        }
        while !input.is_empty()
            && let Some(length) = take(input)?
        {
            input = &input[length..];
        }
        self.bytes.extend_from_slice(input);
        if self.bytes.len() > self.frame_bytes + MAX_REPLY_BYTES {
            return Err("the server sent a reply that is far too long".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_however_the_stream_is_cut() {
        let frames = ["abc;", ";", "longer than expected;", "def;", "g;"];
        let stream = frames.concat();
        for read_bytes in 1..=stream.len() {
            let mut tail = Tail::new(4);
            let mut seen = Vec::new();
            for read in stream.as_bytes().chunks(read_bytes) {
                let take = |input: &[u8]| {
                    let length = memchr::memchr(b';', input).map(|end| end + 1);
                    seen.extend(length.map(|length| input[..length].to_vec()));
                    Ok(length)
                };
                tail.feed(read, take).unwrap();
            }
            assert_eq!(seen, frames.map(str::as_bytes), "reads of {read_bytes}");
        }
    }

    #[test]
    fn an_endless_frame_is_refused() {
        let mut tail = Tail::new(4);
        assert!(tail.feed(&[0; MAX_REPLY_BYTES + 4], |_| Ok(None)).is_ok());
        assert!(tail.feed(&[0], |_| Ok(None)).is_err());
    }
}
