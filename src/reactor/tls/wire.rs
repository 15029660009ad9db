//! The socket under a TLS session, and the records that wait for room in it.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;

/// One read takes no more, so that decrypting it is quick.
const BYTES_PER_READ: usize = 128 * 1024;

thread_local! {
    /// Connections take turns with one buffer, so that an idle one has none.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// What came of the records that have arrived.
#[derive(Default)]
pub struct Decrypted {
    /// The bytes of plaintext.
    pub length: usize,
    /// Whether a further call may give more, even if nothing new arrives.
    pub has_more: bool,
    /// It follows the plaintext.
    pub end: Option<End>,
}

/// Why no more plaintext will come.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Closed,
    Failed(String),
}

/// Tests put memory in the place of the socket.
pub struct Wire<S = TcpStream> {
    pub socket: S,
    /// Records that the kernel has not taken yet.
    unsent: Vec<u8>,
    /// Whether a read has found the socket empty, or left it so, since this was last cleared.
    pub is_drained: bool,
    /// Whether the peer has ever sent a byte.
    pub has_heard: bool,
    /// The end that a read has met.
    pub end: Option<End>,
}

impl Wire {
    /// Whether a read would find bytes, the end of the input, or an error.
    pub fn has_input(&self) -> bool {
        let peeked = self.socket.peek(&mut [0]);
        !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            unsent: Vec::new(),
            is_drained: false,
            has_heard: false,
            end: None,
        }
    }

    /// One read. If that gives no byte, the fields say why.
    pub fn receive(&mut self, buffer: &mut [u8]) -> usize {
        let room = buffer.len().min(BYTES_PER_READ);
        match self.socket.read(&mut buffer[..room]) {
            // Many peers close without a word. A cut-off request is never run anyway.
            Ok(0) => self.end = Some(End::Closed),
            Ok(length) => {
                self.has_heard = true;
                self.is_drained = length < room;
                return length;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_drained = true,
            Err(error) => self.end = Some(End::Failed(error.to_string())),
        }
        0
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// The buffer to add records to. They leave together, at the next [`Self::send`].
    pub fn outbox(&mut self) -> &mut Vec<u8> {
        if self.unsent.capacity() == 0 {
            self.unsent = SPARE_BUFFER.take();
        }
        &mut self.unsent
    }

    /// Hands the records to the kernel. It succeeds only if none is left.
    pub fn send(&mut self) -> io::Result<()> {
        if self.unsent.capacity() == 0 {
            return Ok(());
        }
        let mut sent = 0;
        let mut outcome = Ok(());
        while sent < self.unsent.len() && outcome.is_ok() {
            outcome = (self.socket.write(&self.unsent[sent..])).map(|length| sent += length);
        }
        if sent == 0 && self.unsent.len() == self.unsent.capacity() {
            return outcome;
        }
        // This connection may stay slow, so it keeps no more room than it needs.
        let left = self.unsent[sent..].to_vec();
        let mut buffer = std::mem::replace(&mut self.unsent, left);
        buffer.clear();
        SPARE_BUFFER.set(buffer);
        outcome
    }
}
