//! The fast path is held to RFC 8446, and to OpenSSL.

use std::io::IoSlice;

use super::fuzzing::{self, Ending, Outcome, REPLY, Record};
use super::keys::{Secret, Suite, TrafficKey};
use super::records::{
    ALERT, DATA, HANDSHAKE, KEY_UPDATE, LONGEST_CONTENT, LONGEST_RECORD, Records, count,
};
use crate::reactor::tls::session::Pipe;
use crate::reactor::tls::wire::Wire;

const PING: &[u8] = b"PING\r\n";

fn record(kind: u8, content: &[u8]) -> Record {
    Record {
        kind,
        content: content.to_vec(),
        ..Record::default()
    }
}

fn key() -> TrafficKey {
    let suite = Suite::named("TLS_AES_128_GCM_SHA256").unwrap();
    TrafficKey::new(suite, Secret::new(vec![7; 32]))
}

/// Both directions have one secret, so it can read its own records.
fn looped() -> Records {
    Records::new(key(), key(), Vec::new())
}

/// The plaintext, and whether the input has ended.
fn read(records: &mut Records, bytes: &[u8]) -> (Vec<u8>, bool) {
    let mut wire = Wire::new(Pipe::default());
    wire.socket.incoming.extend(bytes);
    let mut buffer = vec![0; bytes.len() + 2 * LONGEST_RECORD];
    let mut plaintext = Vec::new();
    loop {
        let decrypted = records.decrypt(&mut wire, &mut buffer);
        plaintext.extend(&buffer[..decrypted.length]);
        if decrypted.end.is_some() || wire.socket.incoming.is_empty() {
            return (plaintext, decrypted.end.is_some());
        }
    }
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
        let taken = records.encrypt(&mut sealed, &slices, 50_000).unwrap();
        assert_eq!(count(&sealed), taken.div_ceil(LONGEST_CONTENT) as u64);

        let chunks = sealed.chunks(random.usize(500..20_000));
        let opened = Vec::from_iter(chunks.flat_map(|chunk| read(&mut records, chunk).0));
        let sent = pieces.concat();
        assert!(opened == sent[..sent.len().min(50_000)]);
    }
}

#[test]
fn a_breach_gets_its_alert_and_nothing_follows_that() {
    let handshake = |content| record(HANDSHAKE, content);
    let damaged = Record {
        damage: Some(0),
        ..record(DATA, PING)
    };
    let two_updates = KEY_UPDATE.repeat(2);
    let too_long = record(DATA, &[1; LONGEST_CONTENT + 1]);
    let interrupted = vec![handshake(&[24]), record(DATA, PING)];
    let cases = [
        (vec![damaged], 20, "a damaged record (5.2)"),
        (vec![too_long], 22, "too much content (5.2)"),
        (vec![record(0, b"\0\0")], 10, "only padding (5.4)"),
        (vec![record(20, &[1])], 10, "a ChangeCipherSpec (5)"),
        (vec![record(ALERT, &[1])], 10, "half an alert (5.1)"),
        (vec![handshake(&[])], 10, "an empty fragment (5.1)"),
        (vec![handshake(&[1, 0, 0, 0])], 10, "a ClientHello (4.1.2)"),
        (vec![handshake(&[24, 0, 0, 1, 2])], 47, "a bad byte (4.6.3)"),
        (vec![handshake(&[24, 0, 0, 0])], 50, "no byte (6.2)"),
        (vec![handshake(&two_updates)], 10, "two keys' worth (5.1)"),
        (interrupted, 10, "data inside a KeyUpdate (5.1)"),
    ];
    for (breach, alert, why) in cases {
        let records = [vec![record(DATA, PING)], breach, vec![record(DATA, PING)]].concat();
        let expected = Outcome {
            plaintext: PING.into(),
            ending: Ending::Failed,
            written: vec![(ALERT, vec![2, alert])],
        };
        let [fast, _] = fuzzing::outcomes(0, &records, 1 << 16);
        assert_eq!(fast, expected, "{why}");
    }
}

#[test]
fn a_key_update_may_be_split_anywhere() {
    let request = [24, 0, 0, 1, 1];
    for cuts in 0..16 {
        let mut records = vec![record(HANDSHAKE, &request[..1])];
        for (at, &byte) in request[1..].iter().enumerate() {
            if cuts >> at & 1 == 1 {
                records.push(record(HANDSHAKE, &[]));
            }
            records.last_mut().unwrap().content.push(byte);
        }
        records.push(record(DATA, PING));
        let expected = Outcome {
            plaintext: PING.into(),
            ending: Ending::StillOpen,
            written: vec![(HANDSHAKE, KEY_UPDATE.into()), (DATA, REPLY.into())],
        };
        for outcome in fuzzing::outcomes(0, &records, 1 << 16) {
            assert_eq!(outcome, expected, "{records:?}");
        }
    }
}

#[test]
fn seeded_records_come_to_the_same_as_with_openssl() {
    // Options and content, as `fuzzing::check` reads them. Most are sound, so that streams are long.
    let sound: [&[(u8, &[u8])]; 7] = [
        &[(0, PING)],
        &[(0, b"")],
        &[(8, b"padded\0")],
        &[(24, b"..")],
        &[(2, &[24, 0, 0, 1, 0])],
        &[(2, &[24, 0]), (10, &[0, 1]), (2, &[1])],
        &[(4, &[1, 90])],
    ];
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut input = vec![random.u8(..)];
        for _ in 0..random.usize(1..10) {
            for &(mut options, content) in random.choice(sound).unwrap() {
                let mut content = content.to_vec();
                match random.u8(..30) {
                    0 => options = random.u8(..32),
                    1 => content.truncate(random.usize(..4)),
                    2 => content.push(random.u8(..3)),
                    3 | 4 if !content.is_empty() => {
                        let at = random.usize(..content.len());
                        content[at] = random.choice([0, 1, 2, 24, 40]).unwrap();
                    }
                    _ => {}
                }
                input.extend([options, content.len() as u8]);
                input.extend(content);
            }
        }
        fuzzing::check(&input);
    }
}

#[test]
fn a_record_that_is_changed_or_repeated_gives_nothing() {
    let sealed = fuzzing::seal(key(), &[record(DATA, PING)]);
    for bit in 0..sealed.len() * 8 {
        let mut changed = sealed.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        // In case its length has grown.
        changed.resize(1 << 16, 0);
        assert_eq!(read(&mut looped(), &changed), (vec![], true), "bit {bit}");
    }
    assert_eq!(read(&mut looped(), &sealed.repeat(2)), (PING.into(), true));
}

#[test]
fn a_worn_key_is_replaced() {
    let [incoming, outgoing] = [key(), key()].map(|mut key| {
        key.skip(1 << 24);
        key
    });
    let mut records = Records::new(incoming, outgoing, Vec::new());
    // The first write begins with a KeyUpdate, and the next needs none.
    for expected_records in [2, 1] {
        let mut sealed = Vec::new();
        let written = records.encrypt(&mut sealed, &[IoSlice::new(PING)], PING.len());
        assert_eq!(written.unwrap(), PING.len());
        assert_eq!(count(&sealed), expected_records);
        assert_eq!(read(&mut records, &sealed), (PING.into(), false));
    }
}
