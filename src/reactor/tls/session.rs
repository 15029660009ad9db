//! A session in OpenSSL's hands: the handshake, and the plain path for the records after it.
//!
//! OpenSSL never sees the socket. It gets one read's worth of bytes at a time, so a peer that sends
//! without end cannot keep it from returning. What it writes is collected, so several records leave
//! in one system call and no write has to be repeated.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};

use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, ShutdownState, Ssl, SslRef, SslStream};
use openssl::x509::X509VerifyResult;

use super::memory::Footprint;
use super::reason;
use super::wire::{Decrypted, End, Wire};

/// OpenSSL gets no more at a time. It works through any records that hold no data before it returns.
pub const BYTES_PER_FEED: usize = 32 * 1024;

thread_local! {
    /// Where the slices of a write are joined, since OpenSSL makes a record of each piece it gets.
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What OpenSSL takes for a socket.
#[derive(Default)]
pub struct Pipe {
    pub incoming: VecDeque<u8>,
    pub outgoing: Vec<u8>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            self.incoming.shrink_to_fit();
            return Err(ErrorKind::WouldBlock.into());
        }
        self.incoming.read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        self.outgoing.write(records)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Session {
    stream: SslStream<Pipe>,
    /// Whether OpenSSL has dealt with all that it was given.
    is_starved: bool,
    footprint: Footprint,
}

impl Session {
    pub fn new(ssl: Ssl) -> io::Result<Self> {
        Ok(Self {
            stream: SslStream::new(ssl, Pipe::default())?,
            is_starved: true,
            footprint: Footprint::handshaking(),
        })
    }

    pub fn ssl(&self) -> &SslRef {
        self.stream.ssl()
    }

    /// The bytes that have arrived, and that OpenSSL has yet to take or to give out.
    pub fn unread_bytes(&self) -> usize {
        self.stream.get_ref().incoming.len() + self.ssl().pending()
    }

    /// Moves the handshake along, and returns whether it is complete.
    ///
    /// Our answer leaves only after this step, so the peer cannot bring on a second costly one.
    pub fn shake_hands(
        &mut self,
        wire: &mut Wire<impl Read + Write>,
        scrap: &mut [u8],
    ) -> Result<bool, String> {
        self.feed(wire, scrap);
        match self.writing_to(wire, SslStream::do_handshake) {
            Ok(()) => {
                self.is_starved = false;
                self.footprint = Footprint::established();
                Ok(true)
            }
            Err(error) if error.code() == ErrorCode::WANT_READ => Ok(false),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// The first common name in the peer's certificate. One that fails its check ends the handshake.
    pub fn certified_name(&self) -> Option<Vec<u8>> {
        let certificate = self.ssl().peer_certificate()?;
        let mut names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        Some(names.next()?.data().as_slice().to_vec())
    }

    /// Gives up the bytes that came behind the handshake, for someone else to go on with.
    pub fn hand_over(&mut self) -> Vec<u8> {
        // Otherwise OpenSSL would take the session for a broken one, not to be resumed.
        self.stream.set_shutdown(ShutdownState::all());
        std::mem::take(&mut self.stream.get_mut().incoming).into()
    }

    pub fn decrypt(&mut self, wire: &mut Wire<impl Read + Write>, buffer: &mut [u8]) -> Decrypted {
        if self.is_starved {
            self.feed(wire, buffer);
        }
        let mut length = 0;
        let mut stop = None;
        while length < buffer.len() && stop.is_none() {
            match self.writing_to(wire, |stream| stream.ssl_read(&mut buffer[length..])) {
                Ok(more) => length += more,
                Err(error) => stop = Some(error),
            }
        }
        self.is_starved = stop.as_ref().map(ssl::Error::code) == Some(ErrorCode::WANT_READ);
        Decrypted {
            length,
            has_more: !self.is_starved,
            end: stop.and_then(|error| match error.code() {
                ErrorCode::WANT_READ => None,
                ErrorCode::ZERO_RETURN => Some(End::Closed),
                _ => Some(End::Failed(self.explain(&error))),
            }),
        }
    }

    /// Turns up to `most` bytes of `slices` into records, and returns how many that was.
    pub fn encrypt(
        &mut self,
        wire: &mut Wire<impl Read + Write>,
        slices: &[IoSlice],
        most: usize,
    ) -> io::Result<usize> {
        let written = JOINED.with_borrow_mut(|joined| {
            joined.clear();
            for slice in slices {
                let room = most - joined.len();
                joined.extend_from_slice(&slice[..slice.len().min(room)]);
            }
            self.writing_to(wire, |stream| stream.ssl_write(joined))
        });
        written.map_err(|error| io::Error::other(self.explain(&error)))
    }

    pub fn close_notify(&mut self, wire: &mut Wire<impl Read + Write>) {
        _ = self.writing_to(wire, SslStream::shutdown);
    }

    fn feed(&mut self, wire: &mut Wire<impl Read + Write>, scrap: &mut [u8]) {
        let length = wire.receive(&mut scrap[..BYTES_PER_FEED]);
        self.stream.get_mut().incoming.extend(&scrap[..length]);
    }

    /// Lends OpenSSL the wire's buffer for the length of a call.
    fn writing_to<T>(
        &mut self,
        wire: &mut Wire<impl Read + Write>,
        call: impl FnOnce(&mut SslStream<Pipe>) -> T,
    ) -> T {
        let outbox = wire.outbox();
        std::mem::swap(outbox, &mut self.stream.get_mut().outgoing);
        let result = call(&mut self.stream);
        std::mem::swap(outbox, &mut self.stream.get_mut().outgoing);
        result
    }

    fn explain(&self, error: &ssl::Error) -> String {
        let verdict = self.ssl().verify_result();
        match error.ssl_error() {
            Some(errors) if verdict == X509VerifyResult::OK => reason::of(errors),
            Some(errors) => format!("{}: {}", reason::of(errors), verdict.error_string()),
            None => "the peer closed the connection".into(),
        }
    }
}
