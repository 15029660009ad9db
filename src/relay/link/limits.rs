//! The upstream's limits on a client. It closes a link that passes one, which would hurt everybody.

use super::window::Load;
use crate::resp::reply::Value;

const MIB: usize = 1 << 20;
/// Redis packs short replies into blocks of this size. A longer one gets an allocation of its own.
const REPLY_BLOCK: usize = 16 * 1024;

/// A setting of the upstream that the relay asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Argument,
    QueryBuffer,
    OutputBuffer,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Argument => "proto-max-bulk-len",
            Self::QueryBuffer => "client-query-buffer-limit",
            Self::OutputBuffer => "client-output-buffer-limit",
        }
    }

    /// The error for a request that would pass it.
    pub fn error(self) -> &'static str {
        match self {
            Self::Argument => "ERR An argument is longer than the upstream's proto-max-bulk-len",
            Self::QueryBuffer => {
                "ERR The request is longer than the upstream's client-query-buffer-limit"
            }
            Self::OutputBuffer => {
                "ERR What the upstream would send back is too much for its \
                 client-output-buffer-limit pubsub"
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    argument: usize,
    query_buffer: usize,
    hard_output: usize,
    soft_output: usize,
}

/// Redis's defaults, which stand for an upstream that does not tell its own.
impl Default for Limits {
    fn default() -> Self {
        Self {
            argument: 512 * MIB,
            query_buffer: 1024 * MIB,
            hard_output: 32 * MIB,
            soft_output: 8 * MIB,
        }
    }
}

impl Limits {
    /// Takes the answer to CONFIG GET. One that cannot be understood changes nothing.
    pub fn learn(&mut self, limit: Limit, reply: Value) -> Option<()> {
        let text = str::from_utf8(reply.field(limit.name())?).ok()?;
        match limit {
            Limit::Argument => self.argument = size(text)?,
            Limit::QueryBuffer => self.query_buffer = size(text)?,
            Limit::OutputBuffer => {
                let mut words = text.split(' ').skip_while(|&word| word != "pubsub").skip(1);
                let hard = size(words.next()?)?;
                let soft = size(words.next()?)?;
                // Redis counts whole seconds, so a soft limit with none can strike at once.
                let is_sudden = words.next()? == "0";
                self.hard_output = if is_sudden { hard.min(soft) } else { hard };
                self.soft_output = soft;
            }
        }
        Some(())
    }

    /// How much may be in flight. Most of the output buffer is left for what others publish.
    pub fn window(&self) -> Load {
        Load {
            request_bytes: self.query_buffer,
            echo_bytes: (self.hard_output / 4).min(self.soft_output / 2),
        }
    }

    /// How many clients may run scripts at once, so that each could publish a MiB without warning.
    pub fn safe_callers(&self) -> usize {
        ((self.hard_output - self.window().echo_bytes) / frame_cost(MIB)).max(2)
    }

    /// [`Self::check`] for a publish with `bytes` of channel and payload, whoever listens here.
    /// A message that no subscriber could take would cost other relays their links.
    #[inline]
    pub fn check_one(&self, longest_argument: usize, bytes: usize) -> Result<(), Limit> {
        let load = Load {
            request_bytes: request_cost(bytes),
            echo_bytes: frame_cost(bytes),
        };
        self.check(longest_argument, load)
    }

    /// [`Self::check`] for messages whose requests take another road, or have been checked.
    pub fn check_echo(&self, echo_bytes: usize) -> Result<(), Limit> {
        let load = Load {
            request_bytes: 0,
            echo_bytes,
        };
        self.check(0, load)
    }

    /// The limit that requests would pass even if they were alone on the link.
    pub fn check(&self, longest_argument: usize, load: Load) -> Result<(), Limit> {
        let left_for_others = self.hard_output / 10;
        if longest_argument > self.argument {
            Err(Limit::Argument)
        } else if load.request_bytes > self.query_buffer {
            Err(Limit::QueryBuffer)
        } else if load.echo_bytes > self.hard_output - left_for_others {
            Err(Limit::OutputBuffer)
        } else {
            Ok(())
        }
    }
}

/// Zero means no limit.
fn size(text: &str) -> Option<usize> {
    let bytes = text.parse().ok()?;
    Some(if bytes == 0 { usize::MAX } else { bytes })
}

/// The most that a frame with these bytes of names and payload counts against the output limit.
/// Redis counts what it allocates, and jemalloc has four sizes between one power of two and the next.
#[inline]
pub fn frame_cost(bytes: usize) -> usize {
    const HEADERS: usize = 80;
    let length = bytes + HEADERS;
    if length < REPLY_BLOCK {
        length
    } else {
        length.next_multiple_of(1 << (length.ilog2() - 2))
    }
}

/// The most that a request with these bytes of arguments takes on the wire.
#[inline]
pub fn request_cost(bytes: usize) -> usize {
    const COMMAND_AND_HEADERS: usize = 48;
    bytes + COMMAND_AND_HEADERS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::reply::parse;

    #[test]
    fn the_longest_message_follows_the_pubsub_class() {
        let cases = [
            ("normal 1 1 1 pubsub 33554432 8388608 60", 27 * MIB, true),
            ("normal 0 0 0 pubsub 33554432 8388608 60", 29 * MIB, false),
            ("normal 0 0 0 pubsub 33554432 8388608 0", 8 * MIB, false),
            ("normal 0 0 0 pubsub 0 0 0", 400 * MIB, true),
            ("nonsense", 29 * MIB, false),
        ];
        for (setting, payload, fits) in cases {
            let answer = format!("%1\r\n+client-output-buffer-limit\r\n+{setting}\r\n");
            let mut limits = Limits::default();
            limits.learn(Limit::OutputBuffer, parse(answer.as_bytes()).unwrap().value);
            let load = Load {
                request_bytes: request_cost(payload),
                echo_bytes: frame_cost(payload),
            };
            assert_eq!(limits.check(payload, load).is_ok(), fits, "{setting}");
        }
    }
}
