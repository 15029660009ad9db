//! A TLS connection over a non-blocking socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::Shutdown;

use mio::net::TcpStream;
use openssl::ssl::Ssl;

use super::fast::{self, Records};
use super::session::{BYTES_PER_FEED, Session};
use super::wipe;
use super::wire::{End, Wire};

/// One call encrypts about this much. A slow reader's connection holds on to as much.
const BYTES_PER_WRITE: usize = 80 * 1024;
/// Messages never fill this. It stops a peer who provokes alerts and does not read them.
const MOST_UNSENT_BYTES: usize = 2 * BYTES_PER_WRITE;
/// Records are decrypted in the reader's buffer. Beside those that wait, it needs room for what may
/// come behind a handshake, and for one whole record.
const LEAST_ROOM: usize = BYTES_PER_FEED + fast::LONGEST_RECORD;

/// Who encrypts and decrypts.
enum Layer {
    OpenSsl(Session),
    Fast(Records),
}

impl Layer {
    fn unread_bytes(&self) -> usize {
        match self {
            Self::OpenSsl(session) => session.unread_bytes(),
            Self::Fast(records) => records.unread_bytes(),
        }
    }
}

pub struct TlsStream {
    wire: Wire,
    layer: Layer,
    /// It stays true after a handshake that failed.
    is_handshaking: bool,
    has_said_goodbye: bool,
    /// Whether the layer holds input that it has not come to.
    has_more: bool,
    /// Plaintext for which the reader's buffer had no room.
    surplus: VecDeque<u8>,
    /// What the next read reports, now that the plaintext before it has been read.
    end: Option<End>,
    /// Plaintext that is encrypted, but whose records the kernel has not all taken. It is not
    /// reported as written until then, so it stays in the client's backlog and counts there.
    unreported: usize,
    certified_name: Option<Vec<u8>>,
}

impl TlsStream {
    pub(super) fn new(ssl: Ssl, socket: TcpStream) -> io::Result<Self> {
        Ok(Self {
            wire: Wire::new(socket),
            layer: Layer::OpenSsl(Session::new(ssl)?),
            is_handshaking: true,
            has_said_goodbye: false,
            has_more: false,
            surplus: VecDeque::new(),
            end: None,
            unreported: 0,
            certified_name: None,
        })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.wire.socket
    }

    pub fn socket_mut(&mut self) -> &mut TcpStream {
        &mut self.wire.socket
    }

    pub fn is_handshaking(&self) -> bool {
        self.is_handshaking
    }

    pub fn certified_name(&self) -> Option<&[u8]> {
        self.certified_name.as_deref()
    }

    /// Whether a read has something to do, even if nothing new has reached the socket.
    pub fn is_buffered(&self) -> bool {
        let has_own_records = self.unreported == 0 && self.wire.unsent_bytes() > 0;
        let has_input = !self.wire.is_drained || self.has_more || !self.surplus.is_empty();
        has_input || self.end.is_some() || has_own_records
    }

    /// The records and the plaintext that wait here, in both directions.
    pub fn held_bytes(&self) -> usize {
        self.wire.unsent_bytes() + self.layer.unread_bytes() + self.surplus.capacity()
    }

    /// Reads plaintext into a buffer of any size, and moves the handshake along.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.surplus.is_empty() {
            let room_needed = self.layer.unread_bytes() + LEAST_ROOM;
            if buffer.len() >= room_needed {
                return self.read_in_place(buffer);
            }
            let mut room = vec![0; room_needed];
            let length = self.read_in_place(&mut room)?;
            self.surplus = room[..length].to_vec().into();
        } else {
            // More may have reached the socket since it was read, and its event has been spent.
            self.wire.is_drained = false;
        }
        let length = self.surplus.read(buffer)?;
        if self.surplus.is_empty() {
            self.surplus.shrink_to_fit();
        }
        Ok(length)
    }

    fn read_in_place(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.read_step(buffer);
            // Even after a failure there may be an alert to send.
            _ = self.wire.send();
            if self.wire.unsent_bytes() > MOST_UNSENT_BYTES {
                self.end = Some(End::Failed("the peer does not read its alerts".into()));
            }
            match &self.end {
                _ if length > 0 => return Ok(length),
                Some(End::Closed) => return Ok(0),
                Some(End::Failed(reason)) => return Err(io::Error::other(reason.clone())),
                // A short read does not rule out that the end of the input waits behind it.
                None if !self.has_more && !self.wire.has_input() => {
                    return Err(ErrorKind::WouldBlock.into());
                }
                // Clients take turns. An upstream is read until it has nothing more.
                None if self.is_server() => return Err(ErrorKind::Interrupted.into()),
                None => {}
            }
        }
    }

    /// Deals with one read of the socket, and returns the bytes of plaintext that it gave.
    fn read_step(&mut self, buffer: &mut [u8]) -> usize {
        self.wire.is_drained = false;
        self.has_more = false;
        if self.is_handshaking && self.end.is_none() {
            self.shake_hands(buffer);
        }
        if self.is_handshaking || self.end.is_some() {
            return 0;
        }
        let decrypted = match &mut self.layer {
            Layer::OpenSsl(session) => session.decrypt(&mut self.wire, buffer),
            Layer::Fast(records) => records.decrypt(&mut self.wire, buffer),
        };
        self.end = decrypted.end;
        if self.end.is_none() && !decrypted.has_more {
            self.end = self.wire.end.take();
        }
        self.has_more = decrypted.has_more;
        decrypted.length
    }

    fn shake_hands(&mut self, scrap: &mut [u8]) {
        let Layer::OpenSsl(session) = &mut self.layer else {
            unreachable!("the fast path begins after the handshake");
        };
        let earlier_bytes = self.wire.unsent_bytes();
        match session.shake_hands(&mut self.wire, scrap) {
            Ok(true) => {
                self.is_handshaking = false;
                self.certified_name = session.certified_name();
                let tickets = &self.wire.outbox()[earlier_bytes..];
                if let Some(records) = fast::take_over(session, tickets) {
                    wipe::drop_wiped(std::mem::replace(&mut self.layer, Layer::Fast(records)));
                }
            }
            Ok(false) => {
                self.end = self.wire.end.take().map(|end| match end {
                    // A health check connects and leaves. That is no failure.
                    _ if !self.wire.has_heard => End::Closed,
                    End::Closed => End::Failed("the peer closed the connection".into()),
                    failure => failure,
                });
            }
            Err(reason) => self.end = Some(End::Failed(reason)),
        }
    }

    fn is_server(&self) -> bool {
        match &self.layer {
            Layer::OpenSsl(session) => session.ssl().is_server(),
            Layer::Fast(_) => true,
        }
    }

    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.wire.send()?;
        if self.is_handshaking {
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.unreported == 0 {
            let wire = &mut self.wire;
            self.unreported = match &mut self.layer {
                Layer::OpenSsl(session) => session.encrypt(wire, slices, BYTES_PER_WRITE)?,
                Layer::Fast(records) => records.encrypt(wire.outbox(), slices, BYTES_PER_WRITE)?,
            };
            wire.send()?;
        }
        Ok(std::mem::take(&mut self.unreported))
    }

    /// Tells the peer that nothing more will come. If the socket is full, a later read sends that.
    pub fn finish(&mut self) {
        if self.say_goodbye().is_ok() {
            _ = self.wire.socket.shutdown(Shutdown::Write);
        }
    }

    fn say_goodbye(&mut self) -> io::Result<()> {
        let has_failed = matches!(self.end, Some(End::Failed(_)));
        if !self.is_handshaking && !has_failed && !self.has_said_goodbye {
            self.has_said_goodbye = true;
            match &mut self.layer {
                Layer::OpenSsl(session) => session.close_notify(&mut self.wire),
                Layer::Fast(records) => records.close_notify(self.wire.outbox()),
            }
        }
        self.wire.send()
    }
}

/// A peer that is cut off learns that it was us, and not an attacker, who ended the stream.
impl Drop for TlsStream {
    fn drop(&mut self) {
        _ = self.say_goodbye();
    }
}
