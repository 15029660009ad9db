//! The key of one direction of a TLS 1.3 connection (RFC 8446, sections 5.3 and 7).

use std::ops::RangeFrom;

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use ring::hkdf::{self, KeyType, Prk};
use zeroize::{Zeroize, Zeroizing};

/// AES-GCM may safely make 2^24.5 full records with one key.
const RECORDS_PER_KEY: u64 = 1 << 24;
/// `ring` leaves copies of what it derives on the stack. It uses less than this, even unoptimized.
const DERIVATION_STACK_BYTES: usize = 32 * 1024;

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

/// A secret, from which a key and the next secret follow. It is wiped when dropped.
pub type Secret = Zeroizing<Vec<u8>>;

/// What one secret gives.
///
/// It is wiped when it is replaced, so that a later look at the server's memory cannot open
/// earlier records (section 7.2). It lives in a box, because a move would leave a copy behind.
struct Generation {
    secret: Secret,
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
}

impl Generation {
    /// Has a stack frame of its own, which the caller wipes.
    #[inline(never)]
    fn derive(suite: Suite, secret: Secret) -> Box<Self> {
        let key = expand_label(suite, &secret, b"key", suite.cipher.key_len());
        let iv = expand_label(suite, &secret, b"iv", NONCE_LEN);
        Box::new(Self {
            secret,
            key: cipher_key(suite.cipher, &key),
            iv: iv[..].try_into().expect("it has a nonce's length"),
        })
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        // `ring` cannot wipe a key, so one made of zeros takes its place.
        let cipher = self.key.algorithm();
        self.key = cipher_key(cipher, &vec![0; cipher.key_len()]);
        zeroize::optimization_barrier(&self.key);
        self.iv.zeroize();
    }
}

/// Invariant: no nonce is used twice. Each use takes the next number, and only a new secret
/// starts the count again.
pub struct TrafficKey {
    current: Box<Generation>,
    /// The number of the next record.
    sequence: u64,
    suite: Suite,
}

impl TrafficKey {
    pub fn new(suite: Suite, secret: Secret) -> Self {
        let current = Generation::derive(suite, secret);
        zeroize::zeroize_stack::<DERIVATION_STACK_BYTES>();
        Self {
            current,
            sequence: 0,
            suite,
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
        let secret = &self.current.secret;
        let next = expand_label(self.suite, secret, b"traffic upd", secret.len());
        *self = Self::new(self.suite, next);
    }

    /// Encrypts `body` in place. The tag vouches for `header` too.
    pub fn seal(&mut self, header: &[u8], body: &mut [u8]) -> Tag {
        let nonce = self.next_nonce();
        let sealed = (self.current.key).seal_in_place_separate_tag(nonce, Aad::from(header), body);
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
        self.current
            .key
            .open_within(nonce, header, buffer, sealed)
            .ok()
    }

    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = self.current.iv;
        for (byte, mask) in nonce.iter_mut().rev().zip(self.sequence.to_le_bytes()) {
            *byte ^= mask;
        }
        self.sequence += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

fn cipher_key(cipher: &'static aead::Algorithm, bytes: &[u8]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(cipher, bytes).expect("it has the cipher's length"))
}

struct Length(usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// `HKDF-Expand-Label`, with an empty context.
#[inline(never)]
fn expand_label(suite: Suite, secret: &[u8], label: &[u8], length: usize) -> Secret {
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

    let mut output = Secret::new(vec![0; length]);
    Prk::new_less_safe(suite.hash, secret)
        .expand(&info, Length(length))
        .and_then(|expanded| expanded.fill(&mut output))
        .expect("it is no longer than a hash");
    output
}
