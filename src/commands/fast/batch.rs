//! How every lane recognises a run of like requests.

use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::Ran;

/// A batch ends once it has this many bytes of requests.
const BATCH_BYTES: usize = 16 * 1024;
/// The longest count in a reply or a confirmation.
pub const LONGEST_COUNT: usize = ":4294967295\r\n".len();

/// Requests of `WORDS` words each, which lie one behind the other in a client's input.
pub struct Batch<'a, const WORDS: usize> {
    requests: [Repeat<'a, WORDS>; BATCH_MESSAGES],
    count: usize,
    bytes: usize,
}

impl<'a, const WORDS: usize> Batch<'a, WORDS> {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            requests: [const { Repeat::EMPTY }; BATCH_MESSAGES],
            count: 0,
            bytes: 0,
        }
    }

    /// Takes requests from the start of `input` for as long as the lane `accepts` them. With a
    /// `model`, they must repeat its command.
    #[inline(always)]
    pub fn fill(
        &mut self,
        model: Option<&Repeat<'a, WORDS>>,
        input: &'a [u8],
        most_bytes: usize,
        mut accepts: impl FnMut(&Repeat<'a, WORDS>) -> bool,
    ) {
        let mut count = 0;
        let mut bytes = 0;
        while count < BATCH_MESSAGES && bytes < most_bytes.min(BATCH_BYTES) {
            let request = match model {
                Some(model) => model.next(&input[bytes..]),
                None => Repeat::first(&input[bytes..]),
            };
            let Some(request) = request else {
                break;
            };
            // Stored before it is borrowed. A copy by way of the stack would stall the processor.
            self.requests[count] = request;
            if !accepts(&self.requests[count]) {
                break;
            }
            bytes += self.requests[count].len();
            count += 1;
        }
        self.count = count;
        self.bytes = bytes;
    }

    #[inline]
    pub fn requests(&self) -> &[Repeat<'a, WORDS>] {
        &self.requests[..self.count]
    }

    /// All of it, unless it is empty.
    #[inline]
    pub fn whole(&self) -> Option<Ran> {
        (self.count > 0).then_some(Ran {
            requests: self.count,
            bytes: self.bytes,
        })
    }
}
