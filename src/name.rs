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

    /// The memory that `name` would take, with the allocator's header and rounding.
    #[inline]
    pub fn heap_bytes(name: &[u8]) -> usize {
        if Self::is_inline(name) {
            0
        } else {
            name.len() + 16
        }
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

/// `one == other`. For short strings it spares the call of `memcmp`, which costs more than comparing.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len()
        && match one.len() {
            4..8 => have_same_ends::<4>(one, other),
            8..16 => have_same_ends::<8>(one, other),
            16..=32 => have_same_ends::<16>(one, other),
            _ => one == other,
        }
}

/// The first `N` bytes and the last `N` may overlap, and between them cover up to twice as many.
#[inline(always)]
fn have_same_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
    one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_that_differ_in_any_one_byte_or_in_length_are_not_the_same() {
        for length in 0..40 {
            let one = vec![b'a'; length];
            assert!(is_same(&one, &one.clone()));
            assert!(!is_same(&one, &vec![b'a'; length + 1]));
            for at in 0..length {
                let mut other = one.clone();
                other[at] = b'b';
                assert!(!is_same(&one, &other), "byte {at} of {length}");
            }
        }
    }
}
