//! The key of one direction of a TLS 1.3 connection (RFC 8446, sections 5.3 and 7).

use std::ops::RangeFrom;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use ring::hkdf::{self, KeyType, Prk};

/// AES-GCM may safely make 2^24.5 full records with one key.
const RECORDS_PER_KEY: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct Suite {
    cipher: &'static aead::Algorithm,
    hash: hkdf::Algorithm,
}

impl Suite {
    /// These names belong to TLS 1.3 alone.
    pub fn named(name: &str) -> Option<Self> {
        let (cipher, hash) = match name {
            "TLS_AES_128_GCM_SHA256" => (&aead::AES_128_GCM, hkdf::HKDF_SHA256),
            "TLS_AES_256_GCM_SHA384" => (&aead::AES_256_GCM, hkdf::HKDF_SHA384),
            "TLS_CHACHA20_POLY1305_SHA256" => (&aead::CHACHA20_POLY1305, hkdf::HKDF_SHA256),
            _ => return None,
        };
        Some(Self { cipher, hash })
    }
}

/// Invariant: no nonce is used twice. Each use takes the next number, and only a new secret
/// starts the count again.
pub struct TrafficKey {
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
    /// The number of the next record.
    sequence: u64,
    suite: Suite,
    secret: Vec<u8>,
}

impl TrafficKey {
    pub fn new(suite: Suite, secret: Vec<u8>) -> Self {
        let key = expand_label(suite, &secret, b"key", suite.cipher.key_len());
        let key = UnboundKey::new(suite.cipher, &key).expect("it has the cipher's length");
        let iv = expand_label(suite, &secret, b"iv", NONCE_LEN);
        Self {
            key: LessSafeKey::new(key),
            iv: iv.try_into().expect("it has a nonce's length"),
            sequence: 0,
            suite,
            secret,
        }
    }

    /// Passes over the numbers of records that someone else has made.
    pub fn skip(&mut self, records: u64) {
        self.sequence += records;
    }

    pub fn is_worn(&self) -> bool {
        self.sequence >= RECORDS_PER_KEY
    }

    /// Moves on to the next secret, as both ends do at a KeyUpdate.
    pub fn update(&mut self) {
        let next = expand_label(self.suite, &self.secret, b"traffic upd", self.secret.len());
        *self = Self::new(self.suite, next);
    }

    /// Encrypts `body` in place. The tag vouches for `header` too.
    pub fn seal(&mut self, header: &[u8], body: &mut [u8]) -> Tag {
        let nonce = self.next_nonce();
        let sealed = (self.key).seal_in_place_separate_tag(nonce, Aad::from(header), body);
        sealed.expect("a record is short")
    }

    /// Decrypts `buffer[sealed]` into the start of `buffer`. `None` if it is not genuine.
    pub fn open<'a>(
        &mut self,
        header: &[u8],
        buffer: &'a mut [u8],
        sealed: RangeFrom<usize>,
    ) -> Option<&'a mut [u8]> {
        let nonce = self.next_nonce();
        let header = Aad::from(header);
        self.key.open_within(nonce, header, buffer, sealed).ok()
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = self.iv;
        for (byte, mask) in nonce.iter_mut().rev().zip(self.sequence.to_le_bytes()) {
            *byte ^= mask;
        }
        self.sequence += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

struct Length(usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// `HKDF-Expand-Label`, with an empty context.
fn expand_label(suite: Suite, secret: &[u8], label: &[u8], length: usize) -> Vec<u8> {
    const PREFIX: &[u8] = b"tls13 ";
    let output_length = (length as u16).to_be_bytes();
    let label_length = [(PREFIX.len() + label.len()) as u8];
    let context_length = [0];
    let info = [
        &output_length[..],
        &label_length,
        PREFIX,
        label,
        &context_length,
    ];

    let mut output = vec![0; length];
    Prk::new_less_safe(suite.hash, secret)
        .expand(&info, Length(length))
        .and_then(|expanded| expanded.fill(&mut output))
        .expect("it is no longer than a hash");
    output
}
