//! Feeds the same records to the fast path and to OpenSSL, and compares what each makes of them.
//!
//! A real handshake in memory gives both the same keys. The client's records are then sealed by
//! hand, so that they can hold anything.

use std::io::IoSlice;
use std::sync::LazyLock;

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};
use openssl::x509::X509;

use super::keys::TrafficKey;
use super::records::{
    ALERT, DATA, HANDSHAKE, HEADER_BYTES, KEY_UPDATE, LONGEST_CONTENT, LONGEST_RECORD, Records,
    TAG_BYTES, USER_CANCELED, body_bytes,
};
use super::{Keys, collect_secrets, expect_secrets, keys_of};
use crate::reactor::tls::session::{BYTES_PER_FEED, Pipe, Session};
use crate::reactor::tls::wire::{Decrypted, End, Wire};

pub const SUITES: [&str; 3] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
];
/// What the server tries to write once it has read everything.
pub const REPLY: &[u8] = b"+PONG\r\n";
/// OpenSSL ends a session after 32 empty records in a row, or 5 warnings. The RFC has no such rule.
const MOST_RECORDS: usize = 30;
const MOST_WARNINGS: usize = 4;
const KEY_UPDATE_HEADER: &[u8] = KEY_UPDATE.split_at(4).0;

/// A record that the client sends.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub kind: u8,
    pub content: Vec<u8>,
    pub padding: usize,
    /// A bit to flip after sealing, counted from the record's end.
    pub damage: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    StillOpen,
    Closed,
    Failed,
}

/// All that can be seen of a server from outside.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub plaintext: Vec<u8>,
    pub ending: Ending,
    /// The type and the content of each record that it wrote.
    pub written: Vec<(u8, Vec<u8>)>,
}

/// The fuzzer's target. The first byte chooses the suite and how the stream is split. Each record
/// is then a byte of options, a length, and the content.
pub fn check(input: &[u8]) {
    let Some((&choice, mut input)) = input.split_first() else {
        return;
    };
    let mut records = Vec::new();
    while let [options, length, rest @ ..] = input {
        let (content, rest) = rest.split_at(rest.len().min(usize::from(*length)));
        input = rest;
        let kinds = [DATA, DATA, HANDSHAKE, HANDSHAKE, ALERT, ALERT, 20, 24];
        let mut record = Record {
            kind: kinds[usize::from(options & 7)],
            content: content.to_vec(),
            ..Record::default()
        };
        match options >> 3 {
            1 => record.padding = 100,
            2 => record.damage = Some(usize::from(*length)),
            // Just under the longest length, or just over it.
            3 if record.kind == DATA => record
                .content
                .resize(LONGEST_CONTENT - 2 + content.len(), b'x'),
            _ => {}
        }
        records.push(record);
    }
    let piece_bytes = [1 << 16, 1000, 23, 7][usize::from(choice >> 6)];
    let records = comparable(&records);
    let [fast, openssl] = outcomes(usize::from(choice) % SUITES.len(), records, piece_bytes);
    assert!(fast.plaintext == openssl.plaintext, "{records:?}");
    assert_eq!(fast.ending, openssl.ending, "{records:?}");
    assert_eq!(fast.written, openssl.written, "{records:?}");
}

/// As many of the records as OpenSSL treats by the RFC alone.
fn comparable(records: &[Record]) -> &[Record] {
    let mut warnings = 0;
    let mut handshake = Vec::new();
    let mut end = 0;
    for (at, record) in records.iter().enumerate().take(MOST_RECORDS) {
        if record.kind == ALERT && record.content.get(1) == Some(&USER_CANCELED) {
            warnings += 1;
        }
        // Between a KeyUpdate's header and its body, OpenSSL takes alerts and will not write.
        let is_taken_too_early = record.kind == ALERT && handshake == KEY_UPDATE_HEADER;
        // An alert's level is to be ignored, but OpenSSL 3.0 takes a close_notify only as a warning.
        let is_odd_close = record.kind == ALERT && matches!(record.content[..], [0 | 2.., 0]);
        if warnings > MOST_WARNINGS || is_taken_too_early || is_odd_close {
            break;
        }
        completes_key_update(&mut handshake, record);
        // Its alert for a KeyUpdate without a body depends on how that is split.
        if handshake.starts_with(&[KEY_UPDATE[0], 0, 0, 0]) {
            break;
        }
        if handshake != KEY_UPDATE_HEADER {
            end = at + 1;
        }
    }
    &records[..end]
}

/// What the fast path and then OpenSSL make of `records`, when they arrive in pieces.
pub fn outcomes(suite: usize, records: &[Record], piece_bytes: usize) -> [Outcome; 2] {
    let session = shake_hands(suite);
    let keys = || keys_of(session.ssl()).expect("it is a suite of the fast path");
    let stream = seal(keys().client, records);
    let Keys { client, server } = keys();
    let [reader_of_fast, reader_of_openssl] = [keys().server, keys().server];
    let fast = Records::new(client, server, Vec::new());
    [
        serve(fast, &stream, piece_bytes, reader_of_fast),
        serve(session, &stream, piece_bytes, reader_of_openssl),
    ]
}

/// What the two layers have in common.
trait Layer {
    fn read(&mut self, wire: &mut Wire<Pipe>, buffer: &mut [u8]) -> Decrypted;
    fn try_write(&mut self, wire: &mut Wire<Pipe>, bytes: &[u8]);
}

impl Layer for Records {
    fn read(&mut self, wire: &mut Wire<Pipe>, buffer: &mut [u8]) -> Decrypted {
        self.decrypt(wire, buffer)
    }

    fn try_write(&mut self, wire: &mut Wire<Pipe>, bytes: &[u8]) {
        _ = self.encrypt(wire.outbox(), &[IoSlice::new(bytes)], bytes.len());
    }
}

impl Layer for Session {
    fn read(&mut self, wire: &mut Wire<Pipe>, buffer: &mut [u8]) -> Decrypted {
        self.decrypt(wire, buffer)
    }

    fn try_write(&mut self, wire: &mut Wire<Pipe>, bytes: &[u8]) {
        _ = self.encrypt(wire, &[IoSlice::new(bytes)], bytes.len());
    }
}

/// Reads `stream` to its end, and then tries to write the [`REPLY`], which `reader` opens.
fn serve(mut layer: impl Layer, stream: &[u8], piece_bytes: usize, reader: TrafficKey) -> Outcome {
    let mut wire = Wire::new(Pipe::default());
    let mut buffer = vec![0; BYTES_PER_FEED + LONGEST_RECORD];
    let mut pieces = stream.chunks(piece_bytes);
    let mut plaintext = Vec::new();
    let ending = loop {
        let decrypted = layer.read(&mut wire, &mut buffer);
        plaintext.extend(&buffer[..decrypted.length]);
        match decrypted.end {
            Some(End::Closed) => break Ending::Closed,
            Some(End::Failed(_)) => break Ending::Failed,
            None if decrypted.has_more || !wire.socket.incoming.is_empty() => {}
            None => match pieces.next() {
                Some(piece) => wire.socket.incoming.extend(piece),
                None => break Ending::StillOpen,
            },
        }
    };
    layer.try_write(&mut wire, REPLY);
    Outcome {
        plaintext,
        ending,
        written: open(reader, wire.outbox()),
    }
}

/// Adds `record` to the handshake bytes so far. If they are now a KeyUpdate, it clears them.
fn completes_key_update(handshake: &mut Vec<u8>, record: &Record) -> bool {
    if record.kind == HANDSHAKE {
        handshake.extend(&record.content);
    }
    let is_whole = handshake.len() == KEY_UPDATE.len() && handshake.starts_with(KEY_UPDATE_HEADER);
    if is_whole {
        handshake.clear();
    }
    is_whole
}

pub fn seal(mut key: TrafficKey, records: &[Record]) -> Vec<u8> {
    let mut stream = Vec::new();
    let mut handshake = Vec::new();
    for record in records {
        let mut body = [
            &record.content[..],
            &[record.kind],
            &vec![0; record.padding],
        ]
        .concat();
        let [high, low] = ((body.len() + TAG_BYTES) as u16).to_be_bytes();
        let header = [DATA, 3, 3, high, low];
        let tag = key.seal(&header, &mut body);
        body.extend(tag.as_ref());
        if let Some(bit) = record.damage {
            let at = body.len() - 1 - bit / 8 % body.len();
            body[at] ^= 1 << (bit % 8);
        }
        stream.extend(header);
        stream.extend(body);
        if completes_key_update(&mut handshake, record) {
            key.update();
        }
    }
    stream
}

fn open(mut key: TrafficKey, mut stream: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut records = Vec::new();
    while let Some((header, rest)) = stream.split_first_chunk::<HEADER_BYTES>() {
        let (body, rest) = rest.split_at(body_bytes(header));
        stream = rest;
        let mut body = body.to_vec();
        let opened = key.open(header, &mut body, 0..).expect("it is genuine");
        let (&kind, content) = opened.split_last().expect("it has a type");
        records.push((kind, content.to_vec()));
        if kind == HANDSHAKE {
            key.update();
        }
    }
    // The RFC leaves it open how many KeyUpdates answer several requests, and how early. It only
    // demands one before the next data.
    records.dedup_by(|next, earlier| next == earlier && next.0 == HANDSHAKE);
    if records.iter().all(|(kind, _)| *kind != DATA) {
        records.retain(|(kind, _)| *kind != HANDSHAKE);
    }
    records
}

/// The server's end of a new session.
fn shake_hands(suite: usize) -> Session {
    static CONTEXTS: LazyLock<[SslContext; 3]> =
        LazyLock::new(|| SUITES.map(|suite| context(suite).unwrap()));
    let new_ssl = || Ssl::new(&CONTEXTS[suite]).unwrap();
    let mut client = SslStream::new(new_ssl(), Pipe::default()).unwrap();
    let mut ssl = new_ssl();
    ssl.set_accept_state();
    expect_secrets(&mut ssl);
    let mut server = Session::new(ssl).unwrap();
    let mut wire = Wire::new(Pipe::default());
    let scrap = &mut vec![0; BYTES_PER_FEED];
    loop {
        _ = client.connect();
        let client = client.get_mut();
        wire.socket.incoming.extend(client.outgoing.drain(..));
        if server.shake_hands(&mut wire, scrap).unwrap() {
            return server;
        }
        client.incoming.extend(wire.outbox().drain(..));
    }
}

/// It serves both ends. The client does not check the certificate, so that needs no name.
fn context(suite: &str) -> Result<SslContext, ErrorStack> {
    let key = PKey::generate_ed25519()?;
    let mut certificate = X509::builder()?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::from_unix(0)?)?;
    certificate.sign(&key, MessageDigest::null())?;

    let mut context = SslContext::builder(SslMethod::tls())?;
    context.set_certificate(&certificate.build())?;
    context.set_private_key(&key)?;
    context.set_ciphersuites(suite)?;
    context.set_groups_list("X25519")?;
    context.set_num_tickets(0)?;
    collect_secrets(&mut context);
    Ok(context.build())
}
