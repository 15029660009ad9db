//! A byte string that lies inside its owner when it is short (Redis: an `embstr` object).
//!
//! Most channel names fit, so a dict lookup finds the key in the entry it has already loaded.

const INLINE_BYTES: usize = 22;

pub enum Name {
    Inline { len: u8, bytes: [u8; INLINE_BYTES] },
    Boxed(Box<[u8]>),
}

impl Name {
    /// Whether `name` would take no memory of its own.
    pub fn is_inline(name: &[u8]) -> bool {
        name.len() <= INLINE_BYTES
    }
}

impl From<&[u8]> for Name {
    fn from(name: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(prefix) = bytes.get_mut(..name.len()) else {
            return Self::Boxed(name.into());
        };
        prefix.copy_from_slice(name);
        Self::Inline {
            len: name.len() as u8,
            bytes,
        }
    }
}

impl Default for Name {
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl AsRef<[u8]> for Name {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::ops::Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Boxed(bytes) => bytes,
        }
    }
}
