//! The command line. The short flags mean what they do in redis-benchmark.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Parser, value_parser};

use crate::error::Result;
use crate::frame::Stamp;
use crate::protocol::Protocol;
use crate::tls::TlsOptions;
use crate::workload::{PatternKind, Preset, Sharing, Workload};

/// The longest argument that Redis accepts.
const MAX_BATCH_BYTES: usize = 512 << 20;
/// Verifying rooms takes a counter for each publisher at each member of each room.
const MAX_ROOM_COUNTERS: usize = 1 << 27;
const MAX_SUBSCRIBERS: usize = 1 << 24;
pub const MAX_RATE: usize = 1_000_000_000;
const MAX_SECONDS: f64 = 86_400.0;
/// Linux has no larger ones, and a much larger number would wrap round to the CPU clock of another process.
const MAX_PID: i64 = 1 << 22;

/// Measures pub/sub throughput and publish-to-delivery latency, and verifies every message.
///
/// Publishes on the channels app.N.event, so keep it away from a server whose clients listen to those.
#[derive(Parser)]
#[command(name = "aecast-benchmark", version, disable_help_flag = true)]
#[command(
    after_help = "Exit status: 0 verified, 1 the run could not be finished, 2 bad usage, \
    3 messages were lost, repeated, reordered or damaged, 130 ended by Ctrl-C."
)]
pub struct Options {
    /// Print this help
    #[arg(long, action = ArgAction::HelpLong)]
    help: (),
    /// Print this help as a manual page, in roff
    #[arg(long, exclusive = true)]
    pub man_page: bool,

    /// Host name or address
    #[arg(short, long, default_value = "127.0.0.1", help_heading = "Server")]
    pub host: String,
    /// Port [default: 6379, or 4222 for NATS]
    #[arg(short, long, help_heading = "Server")]
    pub port: Option<u16>,
    /// Unix socket, instead of host and port (redis-benchmark's -s)
    #[arg(long, value_name = "PATH", help_heading = "Server")]
    pub socket: Option<PathBuf>,
    /// redis://user:password@host:port, or rediss://, unix:// or nats://; repeat it to compare servers (also --uri)
    #[arg(short, long, alias = "uri", conflicts_with_all = ["host", "port", "socket"], help_heading = "Server")]
    pub url: Vec<String>,
    /// Use TLS
    #[arg(long, help_heading = "TLS")]
    pub tls: bool,
    /// Password (for NATS without --user, a token)
    #[arg(short = 'a', long, help_heading = "Server")]
    pub password: Option<String>,
    /// User name
    #[arg(long, requires = "password", help_heading = "Server")]
    pub user: Option<String>,
    /// What the server speaks
    #[arg(long, value_enum, default_value = "resp", help_heading = "Server")]
    pub protocol: Protocol,
    /// Speak RESP3
    #[arg(short = '3', long, help_heading = "Server")]
    pub resp3: bool,
    /// Connect the subscribers to another host than the publishers
    #[arg(long, value_name = "HOST", help_heading = "Server")]
    pub subscriber_host: Option<String>,
    /// Connect the subscribers to another port than the publishers
    #[arg(long, value_name = "PORT", help_heading = "Server")]
    pub subscriber_port: Option<u16>,
    /// Connect the subscribers to this Unix socket
    #[arg(long, value_name = "PATH", conflicts_with_all = ["subscriber_host", "subscriber_port"], help_heading = "Server")]
    pub subscriber_socket: Option<PathBuf>,
    /// Connect the subscribers to this URL; with several servers, give one for each
    #[arg(long, value_name = "URL", help_heading = "Server")]
    #[arg(conflicts_with_all = ["subscriber_host", "subscriber_port", "subscriber_socket"])]
    pub subscriber_url: Vec<String>,
    /// Give up when the server makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds, help_heading = "Server")]
    pub timeout: Duration,

    /// Start from a named workload, which the flags below override
    #[arg(short, long, value_enum, value_name = "NAME", help_heading = "Load")]
    workload: Option<Preset>,
    /// Publishing connections [default: 50]
    #[arg(short = 'c', long, value_name = "N", value_parser = count(1, Stamp::MAX_PUBLISHERS), help_heading = "Load")]
    publishers: Option<usize>,
    /// Publishes that a publisher sends before it waits for their replies [default: 1]
    #[arg(short = 'P', long, value_name = "N", value_parser = count(1, 1 << 20), help_heading = "Load")]
    pipeline: Option<usize>,
    /// Send each batch between MULTI and EXEC
    #[arg(long, help_heading = "Load")]
    multi: bool,
    /// Payload size; the first 16 bytes identify the message [default: 64]
    #[arg(short = 'd', long, value_name = "BYTES", help_heading = "Load")]
    #[arg(value_parser = count(Stamp::BYTES, MAX_BATCH_BYTES))]
    payload: Option<usize>,
    /// Subscribing connections [default: 1]
    #[arg(short, long, value_name = "N", value_parser = subscribers, help_heading = "Load")]
    subscribers: Option<usize>,
    /// Channels, or with --pattern patterns; each publish picks one at random [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1, Stamp::MAX_CHANNELS), help_heading = "Load")]
    channels: Option<usize>,
    /// Subscribe to each channel through a pattern of this kind
    #[arg(long, value_enum, value_name = "KIND", help_heading = "Load")]
    pattern: Option<PatternKind>,
    /// Use shard channels: SPUBLISH and SSUBSCRIBE
    #[arg(long, help_heading = "Load")]
    shard: bool,
    /// Give each channel one subscriber, instead of all of them
    #[arg(long, help_heading = "Load")]
    spread: bool,
    /// Give each channel this many of the subscribers, picked at random
    #[arg(long, value_name = "N", value_parser = count(1, MAX_SUBSCRIBERS), conflicts_with = "spread", help_heading = "Load")]
    room_size: Option<usize>,
    /// Pause publishing while a subscriber is this many messages behind [default: 4 MiB each, 256 MiB in all]
    #[arg(long, value_name = "N", value_parser = count(1, 1 << 32), help_heading = "Load")]
    window: Option<usize>,
    /// Stop after this many publishes [default: 100000, unless --duration is given]
    #[arg(short = 'n', long, value_name = "N", value_parser = count(1, usize::MAX), help_heading = "Load")]
    pub requests: Option<usize>,
    /// Stop publishing after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Publish N a second in all, on a fixed schedule, and time each message from when it was due; a list is a sweep
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = count(1, MAX_RATE), help_heading = "Load")]
    pub rate: Vec<usize>,
    /// Double the rate, from --rate or 1000, until the server cannot keep up; a step lasts --duration or 1 s
    #[arg(long, help_heading = "Load")]
    pub sweep: bool,
    /// With --sweep, find the highest rate at which p99 latency stays under so many milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds, requires = "sweep", help_heading = "Load")]
    pub p99: Option<Duration>,
    /// Run this many times, servers taking turns, and add the runs up [default: 1, or 3 with several servers]
    #[arg(long, value_name = "N", value_parser = count(1, 10_000), help_heading = "Load")]
    pub rounds: Option<usize>,
    /// Never sleep, so that latency leaves out this program's own waking up; needs a core to itself
    #[arg(long, help_heading = "Load")]
    pub spin: bool,

    /// Report the CPU time per publish of these local processes; with several servers, one for each
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(i32).range(1..=MAX_PID), help_heading = "Report")]
    pub pid: Vec<i32>,
    /// Print CSV
    #[arg(long, conflicts_with = "json", help_heading = "Report")]
    pub csv: bool,
    /// Print JSON
    #[arg(long, help_heading = "Report")]
    pub json: bool,
    /// Draw latency by percentile, or for a sweep against the rate, into an SVG file
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub plot: Option<PathBuf>,

    #[command(flatten)]
    pub tls_options: TlsOptions,
}

impl Options {
    pub fn workload(&self) -> Result<Workload> {
        let preset = self.workload.unwrap_or(Preset::Unpipelined).workload();
        let workload = Workload {
            publishers: self.publishers.unwrap_or(preset.publishers),
            pipeline: self.pipeline.unwrap_or(preset.pipeline),
            subscribers: self.subscribers.unwrap_or(preset.subscribers),
            channels: self.channels.unwrap_or(preset.channels),
            sharing: match self.room_size {
                Some(size) => Sharing::Rooms { size },
                None if self.spread => Sharing::Spread,
                None => preset.sharing,
            },
            shard: self.shard,
            multi: self.multi || preset.multi,
            pattern: self.pattern.or(preset.pattern),
            payload_bytes: self.payload.unwrap_or(preset.payload_bytes),
            window: self.window.or(preset.window),
        };
        if workload.sharing == Sharing::Spread
            && !(1..=workload.channels).contains(&workload.subscribers)
        {
            return Err(
                "spreading needs at least one subscriber, and no more subscribers than channels"
                    .into(),
            );
        }
        if let Sharing::Rooms { size } = workload.sharing {
            if size > workload.subscribers {
                return Err(format!("rooms of {size} need at least as many subscribers").into());
            }
            if (workload.channels * size).saturating_mul(workload.publishers) > MAX_ROOM_COUNTERS {
                let product = "--channels times --room-size times -c";
                return Err(format!("{product} may not exceed {MAX_ROOM_COUNTERS}").into());
            }
        }
        if workload.shard && workload.pattern.is_some() {
            return Err("patterns do not match shard channels".into());
        }
        if workload.pipeline * workload.payload_bytes > MAX_BATCH_BYTES {
            return Err(
                format!("a batch (-P times -d) may not exceed {MAX_BATCH_BYTES} bytes").into(),
            );
        }
        if self.p99.is_some() && workload.subscribers == 0 {
            return Err("there is no latency for --p99 without subscribers".into());
        }
        if self.plot.is_some() && workload.subscribers == 0 {
            return Err("there is no latency to plot without subscribers".into());
        }
        Ok(workload)
    }
}

fn count(min: usize, max: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min as u64..=max as u64)
}

/// In redis-benchmark, `-s` is the Unix socket.
fn subscribers(text: &str) -> std::result::Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count <= MAX_SUBSCRIBERS);
    count.ok_or(format!(
        "expected 0 to {MAX_SUBSCRIBERS} subscribers; for a Unix socket use --socket"
    ))
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    match text.parse() {
        Ok(seconds) if (0.001..=MAX_SECONDS).contains(&seconds) => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err(format!("expected seconds from 0.001 to {MAX_SECONDS}")),
    }
}

fn milliseconds(text: &str) -> std::result::Result<Duration, String> {
    let most = MAX_SECONDS * 1000.0;
    match text.parse() {
        Ok(count) if (0.001..=most).contains(&count) => Ok(Duration::from_secs_f64(count / 1000.0)),
        _ => Err(format!("expected milliseconds from 0.001 to {most}")),
    }
}
