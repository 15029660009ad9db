//! The shape of a load: who publishes what, and who listens to it.
//!
//! Channels are called `app.N.event`, with N padded to one width so that all frames of a run have one length.

use std::fmt;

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

/// Which subscribers listen to a channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Everyone,
    /// One each, with the channels dealt out evenly.
    Spread,
    /// This many, picked at random for each channel.
    Rooms {
        size: usize,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Preset {
    /// 1 publisher that waits for each reply, 200 subscribers
    #[value(name = "app-1x200")]
    App1x200,
    /// 10 such publishers, 200 subscribers
    #[value(name = "app-10x200")]
    App10x200,
    /// 4 such publishers, 1000 subscribers
    #[value(name = "app-4x1000")]
    App4x1000,
    /// 10 such publishers, 2000 channels with 20 of 200 subscribers each
    AppRooms,
    /// 8 publishers x 128, 1 subscriber
    Pipelined,
    /// The same, with each batch between MULTI and EXEC
    Multi,
    /// 8 publishers x 32, 4 subscribers, 2 KiB payloads
    Medium,
    /// 8 publishers x 128, 20,000 channels with 5 of 200 subscribers each, 256-byte payloads
    Rooms,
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
    /// 1 publisher x 1, 1000 subscribers, each message delivered before the next is sent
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
            sharing: Sharing::Spread,
            ..plain(8, 128, subscribers)
        };
        match self {
            Self::App1x200 => plain(1, 1, 200),
            Self::App10x200 => plain(10, 1, 200),
            Self::App4x1000 => plain(4, 1, 1000),
            Self::AppRooms => Workload {
                channels: 2000,
                sharing: Sharing::Rooms { size: 20 },
                ..plain(10, 1, 200)
            },
            Self::Pipelined => plain(8, 128, 1),
            Self::Multi => Workload {
                multi: true,
                ..plain(8, 128, 1)
            },
            Self::Medium => Workload {
                payload_bytes: 2 << 10,
                ..plain(8, 32, 4)
            },
            Self::Rooms => Workload {
                channels: 20_000,
                sharing: Sharing::Rooms { size: 5 },
                payload_bytes: 256,
                ..plain(8, 128, 200)
            },
            Self::Fanout100 => plain(4, 128, 100),
            Self::Fanout1000 => plain(2, 128, 1000),
            Self::Channels => spread(20, 100_000, None),
            Self::PatternsPrefix => spread(10, 10_000, Some(PatternKind::Prefix)),
            Self::PatternsSuffix => spread(10, 10_000, Some(PatternKind::Suffix)),
            Self::PatternsInner => spread(10, 10_000, Some(PatternKind::Inner)),
            Self::Unpipelined => plain(50, 1, 1),
            Self::Trickle => Workload {
                window: Some(1),
                ..plain(1, 1, 1000)
            },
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
    /// Each batch is a transaction.
    pub multi: bool,
    pub subscribers: usize,
    pub channels: usize,
    pub sharing: Sharing,
    pub pattern: Option<PatternKind>,
    pub shard: bool,
    pub payload_bytes: usize,
    pub window: Option<usize>,
}

impl Workload {
    pub fn new(publishers: usize, pipeline: usize, subscribers: usize) -> Self {
        Self {
            publishers,
            pipeline,
            multi: false,
            subscribers,
            channels: 1,
            sharing: Sharing::Everyone,
            pattern: None,
            shard: false,
            payload_bytes: 64,
            window: None,
        }
    }

    pub fn deliveries_per_publish(&self) -> usize {
        match self.sharing {
            Sharing::Everyone => self.subscribers,
            Sharing::Spread => 1,
            Sharing::Rooms { size } => size,
        }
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
            shard: self.shard,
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
        let names = match self.topic(0).pattern {
            Some(pattern) => format!("patterns like {pattern}"),
            None if self.shard => "shard channels".into(),
            None => "channels".into(),
        };
        let multi = if self.multi { " in MULTI" } else { "" };
        let sharing = match self.sharing {
            Sharing::Everyone => String::new(),
            Sharing::Spread => " (spread)".into(),
            Sharing::Rooms { size } => format!(" (rooms of {size})"),
        };
        write!(
            f,
            "publishers {publishers} x {pipeline}{multi}, subscribers {subscribers}, "
        )?;
        write!(
            f,
            "{names} {channels}{sharing}, payload {payload_bytes} bytes"
        )
    }
}

/// A channel and, if the workload has patterns, the only one that matches it.
pub struct Topic {
    pub number: String,
    pub channel: String,
    pub pattern: Option<String>,
    pub shard: bool,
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
