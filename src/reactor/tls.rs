//! A TLS session over a non-blocking socket (Redis: `tls.c`).

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use mio::net::TcpStream;
use rustls::Connection;

/// One call decrypts about this much, so that it stays short.
const READ_BYTES: usize = 64 * 1024;

pub struct TlsStream {
    pub socket: TcpStream,
    session: Connection,
    /// Plaintext that is encrypted, but whose records the kernel has not all taken. It is not
    /// reported as written until then, so it stays in the client's backlog and counts there.
    unreported: usize,
}

impl TlsStream {
    pub fn new(socket: TcpStream, session: impl Into<Connection>) -> Self {
        Self {
            socket,
            session: session.into(),
            unreported: 0,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    /// Reads plaintext, and moves the handshake along.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < READ_BYTES.min(buffer.len()) {
            let result = match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                // Many clients close without a word. A cut-off request is never run anyway.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.receive(),
                other => other.map(|length| filled += length),
            };
            match result {
                Ok(()) => {}
                // The next call meets the same condition.
                Err(_) if filled > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// Takes records from the socket, and sends whatever the session answers, alerts included.
    fn receive(&mut self) -> io::Result<()> {
        let received = self.session.read_tls(&mut self.socket);
        let processed = self.session.process_new_packets().map_err(io::Error::other);
        _ = self.flush();
        processed.and(received).map(drop)
    }

    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.flush()?;
        if self.is_handshaking() {
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.unreported == 0 {
            self.unreported = self.session.writer().write_vectored(slices)?;
            self.flush()?;
        }
        Ok(std::mem::take(&mut self.unreported))
    }

    pub fn send_close_notify(&mut self) {
        self.session.send_close_notify();
        _ = self.flush();
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
