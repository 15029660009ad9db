//! How every lane recognises a run of like requests.

use log::{Level, log_enabled};

use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::{Ran, Server};
use crate::work::Work;

/// A batch ends once it has this many bytes of requests.
const BATCH_BYTES: usize = 16 * 1024;
/// The longest count in a reply or a confirmation.
pub const LONGEST_COUNT: usize = ":4294967295\r\n".len();

/// Whether a monitor, the slow log or the trace has to see each request by itself.
#[inline]
pub fn is_watched(server: &Server) -> bool {
    server.work_per_streak() == Work::NONE || log_enabled!(Level::Trace)
}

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

    /// Adds the requests at the start of `input` that repeat the command of `model`, for as long
    /// as the lane `accepts` them. Returns the input behind them, unless the batch has to end.
    #[inline(always)]
    pub fn fill(
        &mut self,
        model: &Repeat<'a, WORDS>,
        input: &'a [u8],
        most_bytes: usize,
        mut accepts: impl FnMut(&Repeat<'a, WORDS>) -> bool,
    ) -> Option<&'a [u8]> {
        let mut count = self.count;
        let mut bytes = self.bytes;
        let mut rest = input;
        let has_room = loop {
            if count >= BATCH_MESSAGES || bytes >= most_bytes.min(BATCH_BYTES) {
                break false;
            }
            let Some(request) = model.next(rest) else {
                break true;
            };
            // Stored before it is borrowed. A copy by way of the stack would stall the processor.
            self.requests[count] = request;
            let request = &self.requests[count];
            if !accepts(request) {
                break false;
            }
            rest = &rest[request.len()..];
            bytes += request.len();
            count += 1;
        };
        self.count = count;
        self.bytes = bytes;
        has_room.then_some(rest)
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
