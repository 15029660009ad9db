//! The socket as OpenSSL sees it.
//!
//! What OpenSSL writes is collected, so that several records leave in one system call and no write
//! of OpenSSL's ever has to be repeated. What it reads is rationed, so that a peer who sends
//! records without end cannot keep it from returning.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;

/// Messages never fill this. It stops a peer who provokes alerts and does not read them.
const MOST_UNSENT_BYTES: usize = 256 * 1024;

thread_local! {
    /// Connections take turns with one buffer, so that an idle one has none.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Wire {
    pub socket: TcpStream,
    /// Records that the kernel has not taken yet.
    unsent: Vec<u8>,
    /// How many more times OpenSSL may read the socket.
    reads_left: usize,
    /// Whether the last read found the socket empty, or left it so.
    pub is_drained: bool,
    /// Whether the peer has ever sent a byte.
    pub has_heard: bool,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            unsent: Vec::new(),
            reads_left: 0,
            is_drained: false,
            has_heard: false,
        }
    }

    /// Lets OpenSSL read the socket up to `reads` times. After that the socket seems empty.
    pub fn allow_reads(&mut self, reads: usize) {
        self.reads_left = reads;
        self.is_drained = false;
    }

    /// Whether a read would find bytes, the end of the input, or an error.
    pub fn has_input(&self) -> bool {
        let peeked = self.socket.peek(&mut [0]);
        !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Hands the collected records to the kernel. It succeeds only if none is left.
    pub fn send(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let mut sent = 0;
        while sent < self.unsent.len() {
            match self.socket.write(&self.unsent[sent..]) {
                Ok(length) => sent += length,
                Err(error) => {
                    // This connection may stay slow, so it keeps no more room than it needs.
                    self.unsent.drain(..sent);
                    self.unsent.shrink_to_fit();
                    return Err(error);
                }
            }
        }
        self.unsent.clear();
        SPARE_BUFFER.set(std::mem::take(&mut self.unsent));
        Ok(())
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_drained || self.reads_left == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.reads_left -= 1;
        let result = self.socket.read(buffer);
        match &result {
            Ok(0) => {}
            Ok(length) => {
                self.has_heard = true;
                self.is_drained = *length < buffer.len();
            }
            Err(error) => self.is_drained = error.kind() == ErrorKind::WouldBlock,
        }
        result
    }
}

impl Write for Wire {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        if self.unsent.is_empty() {
            self.unsent = SPARE_BUFFER.take();
        }
        if self.unsent.len() + records.len() > MOST_UNSENT_BYTES {
            return Err(io::Error::other("the peer does not read its TLS records"));
        }
        self.unsent.extend_from_slice(records);
        Ok(records.len())
    }

    /// [`Wire::send`] does this, once OpenSSL has returned.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
