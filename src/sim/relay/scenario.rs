//! What a run of the relay's simulation is set in.

use fastrand::Rng;

use crate::client::Kind;
use crate::sim::redis::{NARROW_COMMANDS, PASSWORD, Redis, Shape};

pub const CHANNELS: [&str; 4] = ["a", "ab", "b", "shut"];
pub const PATTERNS: [&str; 8] = ["a*", "a*", "ab*", "ab*", "a?", "*b", "?", "s*"];
/// The upstream's `client-output-buffer-limit pubsub`, if it has a low one.
const OUTPUT_LIMIT: usize = 64 * 1024;

const STORE: &str = "history a 10000 600 b 3 600\nhistory-store upstream\nqueue-groups yes";

/// What may go wrong in the network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Faults {
    None,
    /// Conduits break or are refused, which must cost nobody but their own clients.
    Conduits,
    /// So do links, and any connection may fall silent.
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub shape: Shape,
    pub passthrough: bool,
    pub tls: bool,
    pub faults: Faults,
    /// `upstream-loss keep`.
    pub keeps: bool,
    pub max_patterns: usize,
    /// Only the first relay's clients publish then, so only the second's link may be cut for it.
    pub has_output_limit: bool,
    pub has_strict_acl: bool,
    /// `history-store upstream`, for the channels `a` and `b`.
    pub has_store: bool,
    pub has_pauses: bool,
    pub has_shutdowns: bool,
    pub subscribes_in_transactions: bool,
}

/// Messages have an order if they are in the same sequence. A Cluster has one for its plain
/// channels, and one for each slot.
pub type Sequence<'a> = Option<&'a [u8]>;

impl Scenario {
    /// Some traits go round with the seed, so that a few seeds have most pairs of them.
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let shapes = [
            Shape::Single,
            Shape::Cluster,
            Shape::Sentinel,
            Shape::Single,
            Shape::Cluster,
            Shape::Replicated,
            Shape::Single,
        ];
        let shape = shapes[seed as usize % shapes.len()];
        let passthrough = shape != Shape::Cluster && random.u8(..5) > 0;
        let faults = match random.u8(..6) {
            0..2 => Faults::All,
            2..4 if passthrough => Faults::Conduits,
            _ => Faults::None,
        };
        Self {
            shape,
            passthrough,
            tls: random.u8(..5) == 0,
            faults,
            keeps: random.u8(..4) == 0,
            max_patterns: random.choice([0, 1, 2, 3]).unwrap(),
            has_output_limit: seed.is_multiple_of(3),
            has_strict_acl: random.bool(),
            has_store: false,
            has_pauses: seed % 4 == 2,
            has_shutdowns: seed % 5 == 1,
            subscribes_in_transactions: seed.is_multiple_of(2),
        }
    }

    pub fn with_store(seed: u64, random: &mut Rng) -> Self {
        Self {
            has_output_limit: false,
            has_strict_acl: false,
            has_store: true,
            ..Self::new(seed, random)
        }
    }

    /// Under an output limit it is high, so that it does not do the work of the link's window.
    pub fn queue_limit(&self) -> usize {
        if self.has_output_limit { 1 << 20 } else { 1024 }
    }

    /// The seconds of `upstream-timeout`.
    pub fn timeout(&self) -> u32 {
        if self.faults == Faults::All { 1 } else { 1000 }
    }

    /// How many links a relay needs when all is well.
    pub fn most_links(&self) -> usize {
        // One side link hears the other relays, and one asks each master for counts.
        let side_links = if self.shape == Shape::Cluster { 4 } else { 2 };
        let standbys = if self.shape == Shape::Cluster { 4 } else { 1 };
        let for_canaries = usize::from(self.passthrough);
        side_links
            + standbys
            + for_canaries
            + match self.shape {
                Shape::Single => 1,
                // The others ask a Sentinel, or the other URLs, who is the master.
                Shape::Sentinel => 2,
                Shape::Replicated => 3,
                // The main one, one for the slot map, one to each master, and probes to the other two.
                Shape::Cluster => 7,
            }
    }

    /// How many bytes to pad a payload with.
    pub fn padding(&self, random: &mut Rng) -> usize {
        match (self.has_output_limit, random.u8(..60)) {
            (true, 0) => OUTPUT_LIMIT,
            (true, 1..15) => OUTPUT_LIMIT / 5,
            (true, 15..35) => OUTPUT_LIMIT / 12,
            (false, 0..20) => 300,
            _ => 0,
        }
    }

    pub fn sequence_of<'a>(&self, kind: Kind, name: &'a [u8]) -> Sequence<'a> {
        (self.shape == Shape::Cluster && kind == Kind::Shard).then_some(name)
    }

    pub fn upstream(&self) -> Redis {
        let mut redis = Redis::default();
        redis.topology.shape = self.shape;
        redis.output_limit = self.has_output_limit.then_some(OUTPUT_LIMIT);
        redis.has_strict_acl = self.has_strict_acl;
        redis
    }

    pub fn relay_settings(&self) -> String {
        let scheme = if self.tls { "rediss" } else { "redis" };
        let hosts = match self.shape {
            Shape::Single => "node0".into(),
            Shape::Replicated | Shape::Cluster => {
                format!("node0 {scheme}://node1 {scheme}://node2")
            }
            Shape::Sentinel => {
                format!("sentinel0 {scheme}://sentinel1\nupstream-sentinel-master main")
            }
        };
        let passthrough = if self.passthrough { "yes" } else { "no" };
        let loss = if self.keeps { "keep" } else { "disconnect" };
        let narrow = NARROW_COMMANDS.join(" +");
        [
            format!("upstream {scheme}://relay:{PASSWORD}@{hosts}"),
            format!("upstream-passthrough {passthrough}"),
            format!("upstream-loss {loss}"),
            format!("upstream-timeout {}", self.timeout()),
            "shutdown-timeout 1000\nshutdown-stall-timeout 0".into(),
            format!("upstream-queue-limit {}", self.queue_limit()),
            format!("upstream-max-patterns {}", self.max_patterns),
            if self.has_store { STORE } else { "" }.into(),
            "user default on nopass ~* &* +@all".into(),
            format!("user app on >{PASSWORD} ~* &* +@all"),
            format!("user narrow on >{PASSWORD} ~* +{narrow}\n"),
        ]
        .join("\n")
    }
}
