//! The slot of a key or a shard channel in a Redis Cluster (Redis: `keyHashSlot`).

use memchr::memchr;

pub const SLOTS: usize = 16384;

pub type Slot = u16;

/// CRC-16/XMODEM of the name, or of its hash tag: what stands between the first `{` and the next
/// `}`, if that is anything.
pub fn slot_of(name: &[u8]) -> Slot {
    let after_brace = memchr(b'{', name).map(|open| &name[open + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..memchr(b'}', rest)?]));
    let add = |crc: u16, &byte: &u8| {
        let shift = |crc: u16, _| {
            if crc & 0x8000 == 0 {
                crc << 1
            } else {
                crc << 1 ^ 0x1021
            }
        };
        (0..8).fold(crc ^ u16::from(byte) << 8, shift)
    };
    tag.filter(|tag| !tag.is_empty())
        .unwrap_or(name)
        .iter()
        .fold(0, add)
        % SLOTS as Slot
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_tag_chooses_the_slot() {
        assert_eq!(
            [slot_of(b"123456789"), slot_of(b"foo"), slot_of(b"")],
            [0x31c3, 12182, 0]
        );
        for (name, tag) in [
            ("a{foo}b", "foo"),
            ("{foo}{bar}", "foo"),
            ("a{{foo}}", "{foo"),
        ] {
            assert_eq!(slot_of(name.as_bytes()), slot_of(tag.as_bytes()), "{name}");
        }
        for untagged in ["{}{foo}", "{foo", "}foo{"] {
            assert_ne!(slot_of(untagged.as_bytes()), slot_of(b"foo"), "{untagged}");
        }
    }
}
