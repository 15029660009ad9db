//! Frames of a fixed shape.
//!
//! Within a run, two frames differ only in the digits of the channel and in the stamp that begins the payload. So
//! sending is patching a copy of a template, and checking every byte received is comparing with one.

use crate::workload::{Topic, Workload};

/// Identifies a message and says when it was sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// Since the start of the run. Its 48 bits last three days.
    pub sent_ns: u64,
    pub publisher: usize,
    /// Counts the messages from one publisher to one audience, in 40 bits.
    pub sequence: u64,
    pub channel: usize,
}

impl Stamp {
    pub const BYTES: usize = 16;
    pub const MAX_PUBLISHERS: usize = 1 << 16;
    pub const MAX_CHANNELS: usize = 1 << 24;

    fn encode(self) -> [u8; Self::BYTES] {
        let low = self.sent_ns << 16 | self.publisher as u64;
        let high = self.sequence << 24 | self.channel as u64;
        (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        let low = bits as u64;
        let high = (bits >> 64) as u64;
        Self {
            sent_ns: low >> 16,
            publisher: low as usize % Self::MAX_PUBLISHERS,
            sequence: high >> 24,
            channel: high as usize % Self::MAX_CHANNELS,
        }
    }
}

pub struct Template {
    bytes: Vec<u8>,
    /// The channel that `bytes` names at the moment.
    channel: usize,
    layout: Layout,
}

struct Layout {
    /// Where the channel's number stands: once in the channel, and again in a pattern or a NATS subscription id.
    numbers_at: Vec<usize>,
    digits: usize,
    stamp_at: usize,
}

impl Layout {
    fn write_channel(&self, frame: &mut [u8], channel: usize) {
        for &at in &self.numbers_at {
            let mut rest = channel;
            for digit in frame[at..at + self.digits].iter_mut().rev() {
                *digit = b'0' + (rest % 10) as u8;
                rest /= 10;
            }
        }
    }
}

impl Template {
    /// `encode` must end its frame with the payload and CRLF, as RESP and NATS both do.
    pub fn new(workload: &Workload, encode: impl Fn(&Topic, &[u8]) -> Vec<u8>) -> Self {
        let payload: Vec<u8> = (b'a'..=b'z').cycle().take(workload.payload_bytes).collect();
        let bytes = encode(&workload.topic(0), &payload);
        let next = encode(&workload.topic(1), &payload);
        let digits = workload.digits();
        let stamp_at = bytes.len() - payload.len() - 2;
        // The frames of channels 0 and 1 differ in the last digit of each number and nowhere else.
        let numbers_at = (0..stamp_at)
            .filter(|&at| bytes[at] != next[at])
            .map(|last| last + 1 - digits)
            .collect();
        Self {
            bytes,
            channel: 0,
            layout: Layout {
                numbers_at,
                digits,
                stamp_at,
            },
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Turns a copy of the template into the frame of one message.
    pub fn fill(&self, frame: &mut [u8], stamp: Stamp) {
        self.layout.write_channel(frame, stamp.channel);
        frame[self.layout.stamp_at..][..Stamp::BYTES].copy_from_slice(&stamp.encode());
    }

    /// Finds the burst that `input` begins with: whole, undamaged frames whose stamps differ only by counting up.
    /// Returns the first stamp and the number of frames. Most of a batch arrives as one burst.
    pub fn recognize(&mut self, input: &[u8]) -> Option<(Stamp, u64)> {
        let stamp_at = self.layout.stamp_at;
        let first = Stamp::decode(*input.get(stamp_at..self.bytes.len())?.first_chunk()?);
        if first.channel != self.channel {
            self.layout.write_channel(&mut self.bytes, first.channel);
            self.channel = first.channel;
        }
        let head = &self.bytes[..stamp_at];
        let tail = &self.bytes[stamp_at + Stamp::BYTES..];
        let is_next = |&(frame, sequence): &(&[u8], u64)| {
            frame[stamp_at..].starts_with(&Stamp { sequence, ..first }.encode())
                && frame.starts_with(head)
                && frame.ends_with(tail)
        };
        let count = input
            .chunks_exact(self.bytes.len())
            .zip(first.sequence..)
            .take_while(is_next)
            .count();
        (count > 0).then_some((first, count as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Protocol;
    use crate::workload::Preset;

    const STAMP: Stamp = Stamp {
        sent_ns: (1 << 48) - 2,
        publisher: 65_534,
        sequence: (1 << 40) - 2,
        channel: 427,
    };

    fn template_and_frame() -> (Template, Vec<u8>) {
        let workload = Workload {
            payload_bytes: 20,
            ..Preset::PatternsInner.workload()
        };
        let template = Template::new(&workload, |topic, payload| {
            Protocol::Resp.delivery(topic, payload)
        });
        let mut frame = template.bytes().to_vec();
        template.fill(&mut frame, STAMP);
        (template, frame)
    }

    #[test]
    fn a_filled_frame_names_its_channel_and_gives_its_stamp_back() {
        let (mut template, frame) = template_and_frame();
        let head = b"*4\r\n$8\r\npmessage\r\n$8\r\n*.0427.*\r\n$14\r\napp.0427.event\r\n$20\r\n";
        assert_eq!(frame, [head, &STAMP.encode()[..], b"qrst\r\n"].concat());
        assert_eq!(template.recognize(&frame), Some((STAMP, 1)));
        assert_eq!(template.recognize(&frame[..frame.len() - 1]), None);
    }

    #[test]
    fn no_byte_of_a_burst_can_change_unseen() {
        let (mut template, first) = template_and_frame();
        let mut burst = first.repeat(2);
        template.fill(
            &mut burst[first.len()..],
            Stamp {
                sequence: STAMP.sequence + 1,
                ..STAMP
            },
        );
        assert_eq!(template.recognize(&burst), Some((STAMP, 2)));
        for at in 0..burst.len() {
            let mut changed = burst.clone();
            changed[at] ^= 1;
            let unchanged = template
                .recognize(&changed)
                .filter(|&(stamp, _)| stamp == STAMP);
            assert_eq!(
                unchanged,
                (at >= first.len()).then_some((STAMP, 1)),
                "byte {at}"
            );
        }
    }
}
