//! The records of TLS 1.3 after the handshake, at the server's end (RFC 8446, section 5).
//!
//! ```text
//! | 23 | 3 3 | length | content | its type | zeros | tag |
//!  \____ header ____/ \________ encrypted ________/
//! ```

use std::io::IoSlice;

use super::keys::TrafficKey;
use crate::reactor::tls::wire::{Decrypted, End, Wire};

const HEADER_BYTES: usize = 5;
const TAG_BYTES: usize = 16;
const LONGEST_CONTENT: usize = 1 << 14;
const LONGEST_BODY: usize = LONGEST_CONTENT + 256;

/// A new key costs as much as 30 KB of data, and is asked for in 27 bytes.
const KEY_UPDATES_PER_CALL: usize = 64;

// The types of content. From the outside, every record claims to be data.
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

// The one handshake message that a client may still send. Its last byte asks the other end for one too.
const KEY_UPDATE: &[u8] = &[24, 0, 0, 1, 0];
const KEY_UPDATE_REQUEST: &[u8] = &[24, 0, 0, 1, 1];

// An alert is a level and a description.
const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;

/// A breach of the protocol, numbered as the alert that tells the peer of it.
#[derive(Clone, Copy, Debug)]
enum Breach {
    UnexpectedMessage = 10,
    BadRecordMac = 20,
    RecordOverflow = 22,
}

pub struct Records {
    outgoing: TrafficKey,
    /// The peer has asked for a KeyUpdate. One, before our next data, answers any number of requests.
    owes_key_update: bool,
    incoming: TrafficKey,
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
            incoming,
            unread,
            is_starved: false,
            key_updates_left: 0,
        }
    }
}

/// Writing.
impl Records {
    /// Adds up to `most` bytes of `slices` to `out` as records, and returns how many that was.
    pub fn encrypt(&mut self, out: &mut Vec<u8>, slices: &[IoSlice], most: usize) -> usize {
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
        total
    }

    pub fn close_notify(&mut self, out: &mut Vec<u8>) {
        self.add_record(out, ALERT, &[WARNING, CLOSE_NOTIFY]);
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
fn body_bytes(header: &[u8; HEADER_BYTES]) -> usize {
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
    pub fn decrypt(&mut self, wire: &mut Wire, buffer: &mut [u8]) -> Decrypted {
        let earlier = std::mem::take(&mut self.unread);
        buffer[..earlier.len()].copy_from_slice(&earlier);
        let mut arrived = earlier.len();
        if self.is_starved {
            arrived += wire.receive(&mut buffer[arrived..]);
        }

        let mut decrypted = Decrypted::default();
        if let Err(breach) = self.open_records(&mut buffer[..arrived], &mut decrypted) {
            self.add_record(wire.outbox(), ALERT, &[FATAL, breach as u8]);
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
            (DATA, content) => decrypted.length += content.len(),
            (HANDSHAKE, content @ (KEY_UPDATE | KEY_UPDATE_REQUEST)) => {
                self.owes_key_update |= content == KEY_UPDATE_REQUEST;
                self.incoming.update();
                self.key_updates_left -= 1;
            }
            (ALERT, [_, CLOSE_NOTIFY]) => decrypted.end = Some(End::Closed),
            // A close_notify follows it.
            (ALERT, [_, USER_CANCELED]) => {}
            (ALERT, [_, description]) => {
                decrypted.end = Some(End::Failed(format!("it sent TLS alert {description}")));
            }
            _ => return Err(Breach::UnexpectedMessage),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::Suite;
    use super::*;

    /// Both directions have one secret, so it can read its own records.
    fn looped() -> Records {
        let suite = Suite::named("TLS_AES_128_GCM_SHA256").unwrap();
        let key = || TrafficKey::new(suite, vec![7; 32]);
        Records::new(key(), key(), Vec::new())
    }

    /// The plaintext, and how the input ended if it did.
    fn open(records: &mut Records, bytes: &[u8]) -> (Vec<u8>, String) {
        let mut bytes = [&std::mem::take(&mut records.unread), bytes].concat();
        let mut decrypted = Decrypted::default();
        let end = match records.open_records(&mut bytes, &mut decrypted) {
            Ok(()) => decrypted
                .end
                .map_or(String::new(), |end| format!("{end:?}")),
            Err(breach) => format!("{breach:?}"),
        };
        (bytes[..decrypted.length].to_vec(), end)
    }

    #[test]
    fn any_slices_come_back_however_the_records_are_split() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut records = looped();
        for _ in 0..50 {
            let lengths = [0, 1, 100, LONGEST_CONTENT - 1, LONGEST_CONTENT, 40_000];
            let pieces = (0..4).map(|_| vec![random.u8(..); lengths[random.usize(..6)]]);
            let pieces = Vec::from_iter(pieces);
            let slices = Vec::from_iter(pieces.iter().map(|piece| IoSlice::new(piece)));
            let mut sealed = Vec::new();
            let taken = records.encrypt(&mut sealed, &slices, 50_000);
            assert_eq!(count(&sealed), taken.div_ceil(LONGEST_CONTENT) as u64);

            let chunks = sealed.chunks(random.usize(500..20_000));
            let opened = Vec::from_iter(chunks.flat_map(|chunk| open(&mut records, chunk).0));
            let sent = pieces.concat();
            assert!(opened == sent[..sent.len().min(50_000)]);
        }
    }

    #[test]
    fn only_genuine_records_of_the_right_kinds_are_taken() {
        let long = [1; LONGEST_CONTENT + 1];
        let cases: [(u8, &[u8], &[u8], &str); 9] = [
            (DATA, b"", b"", ""),
            (0, b"a\0\x17\0\0", b"a\0", ""),
            (0, b"\0\0", b"", "UnexpectedMessage"),
            (DATA, &long, b"", "RecordOverflow"),
            (ALERT, &[WARNING, CLOSE_NOTIFY], b"", "Closed"),
            (ALERT, &[WARNING, USER_CANCELED], b"", ""),
            (
                ALERT,
                &[WARNING, 40],
                b"",
                "Failed(\"it sent TLS alert 40\")",
            ),
            (HANDSHAKE, &[24, 0, 0, 1, 2], b"", "UnexpectedMessage"),
            (20, &[1], b"", "UnexpectedMessage"),
        ];
        for (kind, content, plaintext, end) in cases {
            let mut records = looped();
            let mut sealed = Vec::new();
            records.add_record(&mut sealed, kind, content);
            let expected = (plaintext.to_vec(), end.to_owned());
            assert_eq!(open(&mut records, &sealed), expected, "{kind}: {content:?}");
        }
    }

    #[test]
    fn a_record_that_is_changed_or_repeated_gives_nothing() {
        let mut sealed = Vec::new();
        looped().add_record(&mut sealed, DATA, b"PING\r\n");
        for bit in 0..sealed.len() * 8 {
            let mut changed = sealed.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            // In case its length has grown.
            changed.resize(1 << 16, 0);
            let (plaintext, end) = open(&mut looped(), &changed);
            assert!(plaintext.is_empty() && !end.is_empty(), "bit {bit}");
        }
        let twice = open(&mut looped(), &sealed.repeat(2));
        assert_eq!(twice, (b"PING\r\n".to_vec(), "BadRecordMac".into()));
    }

    #[test]
    fn a_worn_key_is_replaced() {
        let mut records = looped();
        records.incoming.skip(1 << 24);
        records.outgoing.skip(1 << 24);
        let mut sealed = Vec::new();
        records.encrypt(&mut sealed, &[IoSlice::new(b"a")], 1);
        assert!(count(&sealed) == 2 && !records.outgoing.is_worn());
        assert_eq!(open(&mut records, &sealed), (b"a".to_vec(), String::new()));
    }
}
