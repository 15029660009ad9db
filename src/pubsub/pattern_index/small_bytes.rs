//! A byte string that needs no allocation, and so no extra cache miss, when it is short.

use std::ops::Deref;

/// What fits, with a tag and a length, in the 24 bytes that the boxed form needs anyway.
const INLINE_CAPACITY: usize = 22;

pub enum SmallBytes {
    Inline { len: u8, bytes: [u8; INLINE_CAPACITY] },
    Boxed(Box<[u8]>),
}

impl From<&[u8]> for SmallBytes {
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE_CAPACITY {
            return Self::Boxed(source.into());
        }
        let mut bytes = [0; INLINE_CAPACITY];
        bytes[..source.len()].copy_from_slice(source);
        Self::Inline { len: source.len() as u8, bytes }
    }
}

impl Default for SmallBytes {
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl Deref for SmallBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Boxed(bytes) => bytes,
        }
    }
}
