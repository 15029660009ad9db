//! The records of TLS 1.3 after the handshake, at the server's end (RFC 8446, section 5).
//!
//! ```text
//! | 23 | 3 3 | length | content | its type | zeros | tag |
//!  \____ header ____/ \________ encrypted ________/
//! ```

use std::io::{self, IoSlice, Read, Write};

use super::keys::TrafficKey;
use crate::reactor::tls::wire::{Decrypted, End, Wire};

pub const HEADER_BYTES: usize = 5;
pub const TAG_BYTES: usize = 16;
pub const LONGEST_CONTENT: usize = 1 << 14;
const LONGEST_BODY: usize = LONGEST_CONTENT + 256;
pub const LONGEST_RECORD: usize = HEADER_BYTES + LONGEST_BODY;

/// A new key costs as much as 30 KB of data, and is asked for in 27 bytes.
const KEY_UPDATES_PER_CALL: usize = 64;

// The types of content. From the outside, every record claims to be data.
pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const DATA: u8 = 23;

// The one handshake message that a client may still send: its type, a length of three bytes, and
// whether the other end is asked for one too.
const KEY_UPDATE_TYPE: u8 = 24;
pub const KEY_UPDATE: &[u8] = &[KEY_UPDATE_TYPE, 0, 0, 1, 0];

// An alert is a level and a description.
const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
pub const USER_CANCELED: u8 = 90;

/// A breach of the protocol, numbered as the alert that tells the peer of it.
#[derive(Clone, Copy, Debug)]
enum Breach {
    UnexpectedMessage = 10,
    BadRecordMac = 20,
    RecordOverflow = 22,
    IllegalParameter = 47,
    DecodeError = 50,
}

pub struct Records {
    outgoing: TrafficKey,
    /// The peer has asked for a KeyUpdate. One, before our next data, answers any number of requests.
    owes_key_update: bool,
    /// An alert, ours or a fatal one of the peer's, has ended the writing (section 6).
    is_finished: bool,
    incoming: TrafficKey,
    /// The start of a handshake message, which may be split over records (section 5.1).
    handshake: Vec<u8>,
    /// Bytes that have arrived and are not yet decrypted: as a rule, the start of a record.
    unread: Vec<u8>,
    /// Whether `unread` holds no whole record.
    is_starved: bool,
    /// How many more KeyUpdates this call may take.
    key_updates_left: usize,
}

impl Records {
    /// `unread` is what came behind the handshake.
    pub fn new(incoming: TrafficKey, outgoing: TrafficKey, unread: Vec<u8>) -> Self {
        Self {
            outgoing,
            owes_key_update: false,
            is_finished: false,
            incoming,
            handshake: Vec::new(),
            unread,
            is_starved: false,
            key_updates_left: 0,
        }
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }
}

/// Writing.
impl Records {
    /// Adds up to `most` bytes of `slices` to `out` as records, and returns how many that was.
    pub fn encrypt(
        &mut self,
        out: &mut Vec<u8>,
        slices: &[IoSlice],
        most: usize,
    ) -> io::Result<usize> {
        if self.is_finished {
            return Err(io::Error::other("a TLS alert has ended the session"));
        }
        if std::mem::take(&mut self.owes_key_update) || self.outgoing.is_worn() {
            self.add_record(out, HANDSHAKE, KEY_UPDATE);
            self.outgoing.update();
        }
        let total = most.min(slices.iter().map(|slice| slice.len()).sum());
        let mut slices = slices.iter();
        let mut piece: &[u8] = &[];
        for offset in (0..total).step_by(LONGEST_CONTENT) {
            let mut wanted = LONGEST_CONTENT.min(total - offset);
            let start = begin_record(out, wanted);
            while wanted > 0 {
                if piece.is_empty() {
                    piece = slices.next().expect("they add up to the total");
                }
                let (taken, rest) = piece.split_at(wanted.min(piece.len()));
                out.extend_from_slice(taken);
                wanted -= taken.len();
                piece = rest;
            }
            self.seal_record(out, start, DATA);
        }
        Ok(total)
    }

    pub fn close_notify(&mut self, out: &mut Vec<u8>) {
        self.finish_with(out, [WARNING, CLOSE_NOTIFY]);
    }

    /// No record may follow an alert of ours, not even a reply that is owed.
    fn finish_with(&mut self, out: &mut Vec<u8>, alert: [u8; 2]) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.add_record(out, ALERT, &alert);
        }
    }

    fn add_record(&mut self, out: &mut Vec<u8>, kind: u8, content: &[u8]) {
        let start = begin_record(out, content.len());
        out.extend_from_slice(content);
        self.seal_record(out, start, kind);
    }

    /// Finishes the record whose header is at `start`, and whose content ends `out`.
    fn seal_record(&mut self, out: &mut Vec<u8>, start: usize, kind: u8) {
        out.push(kind);
        let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
        let tag = self.outgoing.seal(header, body);
        out.extend_from_slice(tag.as_ref());
    }
}

/// Adds the header for so much content, and returns its position.
fn begin_record(out: &mut Vec<u8>, content_bytes: usize) -> usize {
    let start = out.len();
    let [high, low] = ((content_bytes + 1 + TAG_BYTES) as u16).to_be_bytes();
    out.extend_from_slice(&[DATA, 3, 3, high, low]);
    start
}

/// The length of the body that follows a header.
pub fn body_bytes(header: &[u8; HEADER_BYTES]) -> usize {
    let [.., high, low] = *header;
    u16::from_be_bytes([high, low]).into()
}

/// How many records there are in `bytes`.
pub fn count(mut bytes: &[u8]) -> u64 {
    let mut records = 0;
    while let Some((header, rest)) = bytes.split_first_chunk() {
        bytes = rest.get(body_bytes(header)..).unwrap_or_default();
        records += 1;
    }
    records
}

/// Reading.
impl Records {
    /// Reads the socket into `buffer`, and leaves there the plaintext of the records that are whole.
    ///
    /// `buffer` must have room for the unread bytes and for one more record.
    pub fn decrypt(&mut self, wire: &mut Wire<impl Read + Write>, buffer: &mut [u8]) -> Decrypted {
        let earlier = std::mem::take(&mut self.unread);
        buffer[..earlier.len()].copy_from_slice(&earlier);
        let mut arrived = earlier.len();
        if self.is_starved {
            arrived += wire.receive(&mut buffer[arrived..]);
        }

        let mut decrypted = Decrypted::default();
        if let Err(breach) = self.open_records(&mut buffer[..arrived], &mut decrypted) {
            self.finish_with(wire.outbox(), [FATAL, breach as u8]);
            decrypted.end = Some(End::Failed(format!("a bad TLS record: {breach:?}")));
        }
        self.is_starved = !decrypted.has_more;
        decrypted
    }

    /// Each record's content moves to the front, behind that of the records before it.
    fn open_records(&mut self, bytes: &mut [u8], decrypted: &mut Decrypted) -> Result<(), Breach> {
        self.key_updates_left = KEY_UPDATES_PER_CALL;
        let mut next = 0;
        while let Some(&header) = bytes[next..].first_chunk::<HEADER_BYTES>() {
            if self.key_updates_left == 0 {
                decrypted.has_more = true;
                break;
            }
            if header[0] != DATA {
                return Err(Breach::UnexpectedMessage);
            }
            if body_bytes(&header) > LONGEST_BODY {
                return Err(Breach::RecordOverflow);
            }
            let body_start = next + HEADER_BYTES;
            let body_end = body_start + body_bytes(&header);
            let Some(room) = bytes.get_mut(decrypted.length..body_end) else {
                break;
            };
            let opened = (self.incoming).open(&header, room, body_start - decrypted.length..);
            self.take(opened.ok_or(Breach::BadRecordMac)?, decrypted)?;
            if decrypted.end.is_some() {
                return Ok(());
            }
            next = body_end;
        }
        self.unread = bytes[next..].to_vec();
        Ok(())
    }

    /// Acts on a decrypted body. Data is already in its place.
    fn take(&mut self, body: &[u8], decrypted: &mut Decrypted) -> Result<(), Breach> {
        if body.len() > LONGEST_CONTENT + 1 {
            return Err(Breach::RecordOverflow);
        }
        let type_at = body.iter().rposition(|&byte| byte != 0);
        let type_at = type_at.ok_or(Breach::UnexpectedMessage)?;
        match (body[type_at], &body[..type_at]) {
            (HANDSHAKE, fragment @ [_, ..]) => self.take_handshake(fragment)?,
            // Nothing may come between the fragments of a handshake message.
            _ if !self.handshake.is_empty() => return Err(Breach::UnexpectedMessage),
            (DATA, content) => decrypted.length += content.len(),
            (ALERT, [_, CLOSE_NOTIFY]) => decrypted.end = Some(End::Closed),
            // A close_notify follows it.
            (ALERT, [_, USER_CANCELED]) => {}
            (ALERT, [_, description]) => {
                self.is_finished = true;
                decrypted.end = Some(End::Failed(format!("it sent TLS alert {description}")));
            }
            _ => return Err(Breach::UnexpectedMessage),
        }
        Ok(())
    }

    /// Collects a KeyUpdate, and acts on it once it is whole (section 4.6.3).
    fn take_handshake(&mut self, fragment: &[u8]) -> Result<(), Breach> {
        self.handshake.extend_from_slice(fragment);
        match self.handshake[..] {
            // The header is not whole, or the one byte after it has yet to come.
            [_] | [_, _] | [_, _, _] | [KEY_UPDATE_TYPE, 0, 0, 1] => return Ok(()),
            [KEY_UPDATE_TYPE, 0, 0, 1, 0] => {}
            [KEY_UPDATE_TYPE, 0, 0, 1, 1] => self.owes_key_update = true,
            [KEY_UPDATE_TYPE, 0, 0, 0] => return Err(Breach::DecodeError),
            // The key changes after this message, so it has to end its record.
            [KEY_UPDATE_TYPE, 0, 0, 0, ..] | [KEY_UPDATE_TYPE, 0, 0, 1, _, _, ..] => {
                return Err(Breach::UnexpectedMessage);
            }
            // It is too long, or its byte is neither 0 nor 1.
            [KEY_UPDATE_TYPE, ..] => return Err(Breach::IllegalParameter),
            _ => return Err(Breach::UnexpectedMessage),
        }
        self.handshake.clear();
        self.incoming.update();
        self.key_updates_left -= 1;
        Ok(())
    }
}
