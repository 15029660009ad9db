//! The shape of a load: who publishes what, and who listens to it.
//!
//! Channels are called `app.N.event`, with N padded to one width so that all frames of a run have one length. An
//! *audience* is the subscribers that share a range of channels: all of them, or with `spread` each on its own.

use std::fmt;
use std::ops::Range;

use clap::ValueEnum;

/// Where a pattern has its literal text. Each form means the same as a Redis glob and as a NATS wildcard.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum PatternKind {
    /// app.N.*
    Prefix,
    /// *.N.event
    Suffix,
    /// *.N.*
    Inner,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Preset {
    /// 8 publishers x 128, 1 subscriber
    Pipelined,
    /// 4 publishers x 128, 100 subscribers
    #[value(name = "fanout-100")]
    Fanout100,
    /// 2 publishers x 128, 1000 subscribers
    #[value(name = "fanout-1000")]
    Fanout1000,
    /// 8 publishers x 128, 100,000 channels spread over 20 subscribers
    Channels,
    /// 8 publishers x 128, 10,000 patterns app.N.* spread over 10 subscribers
    PatternsPrefix,
    /// The same with *.N.event
    PatternsSuffix,
    /// The same with *.N.*
    PatternsInner,
    /// 50 publishers x 1, 1 subscriber
    Unpipelined,
    /// 1 publisher x 1, 1000 subscribers
    Trickle,
    /// 1 publisher x 4, 50 subscribers, 64 KiB payloads
    Large,
    /// 1 publisher x 1, 1 subscriber, each message delivered before the next is sent
    RoundTrip,
}

impl Preset {
    pub fn workload(self) -> Workload {
        let plain = Workload::new;
        let spread = |subscribers, channels, pattern| Workload {
            channels,
            pattern,
            spread: true,
            ..plain(8, 128, subscribers)
        };
        match self {
            Self::Pipelined => plain(8, 128, 1),
            Self::Fanout100 => plain(4, 128, 100),
            Self::Fanout1000 => plain(2, 128, 1000),
            Self::Channels => spread(20, 100_000, None),
            Self::PatternsPrefix => spread(10, 10_000, Some(PatternKind::Prefix)),
            Self::PatternsSuffix => spread(10, 10_000, Some(PatternKind::Suffix)),
            Self::PatternsInner => spread(10, 10_000, Some(PatternKind::Inner)),
            Self::Unpipelined => plain(50, 1, 1),
            Self::Trickle => plain(1, 1, 1000),
            Self::Large => Workload {
                payload_bytes: 64 << 10,
                ..plain(1, 4, 50)
            },
            Self::RoundTrip => Workload {
                window: Some(1),
                ..plain(1, 1, 1)
            },
        }
    }
}

/// What may be on its way to one subscriber: half of Redis's soft output limit, the lowest among the peers. A server
/// then never has cause to cut a subscriber because this program was slow to read.
const WINDOW_BYTES_EACH: usize = 4 << 20;
/// What may be on its way to all subscribers together, for servers that keep a copy for each.
const WINDOW_BYTES_TOTAL: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub publishers: usize,
    pub pipeline: usize,
    pub subscribers: usize,
    pub channels: usize,
    pub spread: bool,
    pub pattern: Option<PatternKind>,
    pub payload_bytes: usize,
    pub window: Option<usize>,
}

impl Workload {
    pub fn new(publishers: usize, pipeline: usize, subscribers: usize) -> Self {
        Self {
            publishers,
            pipeline,
            subscribers,
            channels: 1,
            spread: false,
            pattern: None,
            payload_bytes: 64,
            window: None,
        }
    }

    pub fn audiences(&self) -> usize {
        if self.spread { self.subscribers } else { 1 }
    }

    pub fn deliveries_per_publish(&self) -> usize {
        self.subscribers / self.audiences()
    }

    pub fn audience_of_subscriber(&self, subscriber: usize) -> usize {
        subscriber % self.audiences()
    }

    pub fn audience_of_channel(&self, channel: usize) -> usize {
        if self.spread {
            channel * self.subscribers / self.channels
        } else {
            0
        }
    }

    pub fn channels_of_subscriber(&self, subscriber: usize) -> Range<usize> {
        let first_channel = |audience: usize| (audience * self.channels).div_ceil(self.audiences());
        let audience = self.audience_of_subscriber(subscriber);
        first_channel(audience)..first_channel(audience + 1)
    }

    /// How many messages may be published that a subscriber has yet to receive.
    pub fn window_messages(&self, frame_bytes: usize) -> usize {
        let bytes =
            WINDOW_BYTES_EACH.min(WINDOW_BYTES_TOTAL / self.deliveries_per_publish().max(1));
        self.window.unwrap_or((bytes / frame_bytes).max(1))
    }

    pub fn digits(&self) -> usize {
        (self.channels - 1).max(1).ilog10() as usize + 1
    }

    pub fn topic(&self, channel: usize) -> Topic {
        let number = format!("{channel:0width$}", width = self.digits());
        let pattern = self.pattern.map(|kind| match kind {
            PatternKind::Prefix => format!("app.{number}.*"),
            PatternKind::Suffix => format!("*.{number}.event"),
            PatternKind::Inner => format!("*.{number}.*"),
        });
        Topic {
            channel: format!("app.{number}.event"),
            pattern,
            number,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            publishers,
            pipeline,
            subscribers,
            channels,
            payload_bytes,
            ..
        } = self;
        let names = self.topic(0).pattern.map_or("channels".into(), |pattern| {
            format!("patterns like {pattern}")
        });
        let spread = if self.spread { " (spread)" } else { "" };
        write!(
            f,
            "publishers {publishers} x {pipeline}, subscribers {subscribers}, "
        )?;
        write!(
            f,
            "{names} {channels}{spread}, payload {payload_bytes} bytes"
        )
    }
}

/// A channel and, if the workload has patterns, the only one that matches it.
pub struct Topic {
    pub number: String,
    pub channel: String,
    pub pattern: Option<String>,
}

impl Topic {
    pub fn subscription(&self) -> &str {
        self.pattern.as_ref().unwrap_or(&self.channel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_channel_has_exactly_the_subscriber_that_publishers_expect() {
        for (channels, subscribers) in [(1, 1), (7, 3), (10, 10), (1000, 7)] {
            let workload = Workload {
                channels,
                spread: true,
                ..Workload::new(1, 1, subscribers)
            };
            for channel in 0..channels {
                let listens = |&subscriber: &usize| {
                    workload
                        .channels_of_subscriber(subscriber)
                        .contains(&channel)
                };
                let listeners: Vec<_> = (0..subscribers).filter(listens).collect();
                assert_eq!(
                    listeners,
                    [workload.audience_of_channel(channel)],
                    "{channel} of {channels}"
                );
            }
        }
    }

    #[test]
    fn numbers_are_as_wide_as_the_last_one() {
        for (channels, first) in [
            (1, "app.0.event"),
            (10, "app.0.event"),
            (11, "app.00.event"),
        ] {
            assert_eq!(
                Workload {
                    channels,
                    ..Workload::new(1, 1, 1)
                }
                .topic(0)
                .channel,
                first
            );
        }
    }
}
