//! A TLS session over a non-blocking socket.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;

use mio::net::TcpStream;
use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, Ssl, SslStream};
use openssl::x509::X509VerifyResult;

use super::memory::Footprint;
use super::reason;
use super::wire::Wire;

/// One call reads the socket this often at most, so that it stays short. A read takes 16 KiB.
const READS_PER_CALL: usize = 4;
/// One call encrypts five full records at most. A slow reader's connection holds on to as much.
const BYTES_PER_WRITE: usize = 5 * 16 * 1024;

thread_local! {
    /// Where the slices of a write are joined, since OpenSSL makes a record of each piece it gets.
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Handshaking,
    Open,
    /// It has failed, or we have said goodbye.
    Ended,
}

pub struct TlsStream {
    session: SslStream<Wire>,
    state: State,
    /// Whether the last read used up the input, both the socket's and OpenSSL's.
    is_drained: bool,
    /// Plaintext that is encrypted, but whose records the kernel has not all taken. It is not
    /// reported as written until then, so it stays in the client's backlog and counts there.
    unreported: usize,
    footprint: Footprint,
}

impl TlsStream {
    pub(super) fn new(ssl: Ssl, socket: TcpStream) -> io::Result<Self> {
        Ok(Self {
            session: SslStream::new(ssl, Wire::new(socket))?,
            state: State::Handshaking,
            is_drained: false,
            unreported: 0,
            footprint: Footprint::handshaking(),
        })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.session.get_ref().socket
    }

    pub fn socket_mut(&mut self) -> &mut TcpStream {
        &mut self.session.get_mut().socket
    }

    /// It stays true after a handshake that failed.
    pub fn is_handshaking(&self) -> bool {
        self.state == State::Handshaking
    }

    /// The first common name in the peer's certificate. One that fails its check ends the handshake.
    pub fn certified_name(&self) -> Option<Vec<u8>> {
        let certificate = self.session.ssl().peer_certificate()?;
        let mut names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        Some(names.next()?.data().as_slice().to_vec())
    }

    /// Whether a read has something to do, even if nothing new has reached the socket.
    pub fn is_buffered(&self) -> bool {
        let has_own_records = self.unreported == 0 && self.session.get_ref().has_unsent();
        !self.is_drained || has_own_records
    }

    /// Reads plaintext, and moves the handshake along.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let result = self.read_step(buffer);
            // Even after a failure there may be an alert to send.
            _ = self.session.get_mut().send();
            match result {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            // A short read does not rule out that the end of the input waits behind it.
            if !self.session.get_ref().has_input() {
                return Err(ErrorKind::WouldBlock.into());
            }
            // Clients take turns. An upstream is read until it has nothing more.
            if self.session.ssl().is_server() {
                return Err(ErrorKind::Interrupted.into());
            }
        }
    }

    /// A bounded piece of work. `WouldBlock` says only that it gave no plaintext.
    fn read_step(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_drained = false;
        self.session.get_mut().allow_reads(READS_PER_CALL);
        // Our answer leaves only after this step, so the peer cannot bring on a second costly one.
        if self.is_handshaking() {
            match self.session.do_handshake() {
                Ok(()) => {
                    self.state = State::Open;
                    self.footprint = Footprint::established();
                }
                Err(error) if error.code() == ErrorCode::WANT_READ => return Err(self.starved()),
                // A health check connects and leaves. That is no failure.
                Err(_) if !self.session.get_ref().has_heard => return Ok(0),
                Err(error) => return Err(self.explain(error)),
            }
        }

        let mut filled = 0;
        while filled < buffer.len() {
            let error = match self.session.ssl_read(&mut buffer[filled..]) {
                Ok(length) => {
                    filled += length;
                    continue;
                }
                Err(error) => error,
            };
            let error = match error.code() {
                ErrorCode::ZERO_RETURN => break,
                // Many peers close without a word. A cut-off request is never run anyway.
                ErrorCode::SYSCALL if error.io_error().is_none() => break,
                ErrorCode::WANT_READ => self.starved(),
                _ => {
                    self.state = State::Ended;
                    self.explain(error)
                }
            };
            // After plaintext, the next call meets the same condition.
            return if filled > 0 { Ok(filled) } else { Err(error) };
        }
        Ok(filled)
    }

    /// OpenSSL has dealt with all that it was given.
    fn starved(&mut self) -> io::Error {
        self.is_drained = self.session.get_ref().is_drained;
        ErrorKind::WouldBlock.into()
    }

    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.session.get_mut().send()?;
        if self.is_handshaking() {
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.unreported == 0 {
            self.unreported = self.encrypt(slices).map_err(|error| self.explain(error))?;
            self.session.get_mut().send()?;
        }
        Ok(std::mem::take(&mut self.unreported))
    }

    /// Turns the start of `slices` into records, and returns how many bytes that was.
    fn encrypt(&mut self, slices: &[IoSlice]) -> Result<usize, ssl::Error> {
        if let [only] = slices {
            let length = only.len().min(BYTES_PER_WRITE);
            return self.session.ssl_write(&only[..length]);
        }
        JOINED.with_borrow_mut(|joined| {
            joined.clear();
            for slice in slices {
                let room = BYTES_PER_WRITE - joined.len();
                joined.extend_from_slice(&slice[..slice.len().min(room)]);
            }
            self.session.ssl_write(joined)
        })
    }

    /// Tells the peer that nothing more will come. If the socket is full, a later read sends that.
    pub fn finish(&mut self) {
        if self.send_close_notify().is_ok() {
            _ = self.socket().shutdown(Shutdown::Write);
        }
    }

    fn send_close_notify(&mut self) -> io::Result<()> {
        if self.state == State::Open {
            self.state = State::Ended;
            _ = self.session.shutdown();
        }
        self.session.get_mut().send()
    }

    fn explain(&self, error: ssl::Error) -> io::Error {
        let verdict = self.session.ssl().verify_result();
        let reason = match error.ssl_error() {
            Some(errors) if verdict == X509VerifyResult::OK => reason::of(errors),
            Some(errors) => format!("{}: {}", reason::of(errors), verdict.error_string()),
            None => match error.into_io_error() {
                Ok(error) => error.to_string(),
                Err(_) => "the peer closed the connection".into(),
            },
        };
        io::Error::other(reason)
    }
}

/// A peer that is cut off learns that it was us, and not an attacker, who ended the stream.
impl Drop for TlsStream {
    fn drop(&mut self) {
        _ = self.send_close_notify();
    }
}
