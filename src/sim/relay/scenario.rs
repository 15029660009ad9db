//! What a run of the relay's simulation is set in.

use fastrand::Rng;

/// The relays' user may have neither the channel `shut`, nor the patterns `s*` and `*`.
const STRICT_ACL: &str = "&a* &b &*b &? &ab* &a?";
/// The upstream's `client-output-buffer-limit pubsub`, if it has a low one.
const OUTPUT_LIMIT: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Single,
    /// A master and its replicas, which the relays all have URLs for.
    Replicated,
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub shape: Shape,
    /// Links break, fall silent and refuse to connect.
    pub has_faults: bool,
    /// `upstream-loss keep`.
    pub keeps: bool,
    pub max_patterns: usize,
    /// Only the first relay's clients publish then, so only the second's link may be cut for it.
    pub has_output_limit: bool,
    has_strict_acl: bool,
}

impl Scenario {
    /// The shape and the limit go round with the seed, so that a few seeds have every pair of them.
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let shapes = [
            Shape::Single,
            Shape::Cluster,
            Shape::Sentinel,
            Shape::Cluster,
            Shape::Replicated,
        ];
        Self {
            shape: shapes[seed as usize % shapes.len()],
            has_faults: random.bool(),
            keeps: random.u8(..3) == 0,
            max_patterns: random.choice([0, 1, 2, 3]).unwrap(),
            has_output_limit: seed.is_multiple_of(3),
            has_strict_acl: random.bool(),
        }
    }

    /// Under an output limit it is high, so that it does not do the work of the link's window.
    pub fn queue_limit(&self) -> usize {
        if self.has_output_limit { 1 << 20 } else { 1024 }
    }

    /// How many bytes to pad a payload with.
    pub fn padding(&self, random: &mut Rng) -> usize {
        match (self.has_output_limit, random.u8(..60)) {
            (true, 0) => OUTPUT_LIMIT,
            (true, 1..30) => OUTPUT_LIMIT / 12,
            (false, 0..20) => 300,
            _ => 0,
        }
    }

    /// Names the messages that have an order with this one. A Cluster has one for each slot.
    pub fn sequence_of<'a>(&self, payload: &'a str) -> &'a str {
        let mut parts = payload.split('/');
        let is_apart = self.shape == Shape::Cluster && parts.next() == Some("s");
        if is_apart { parts.next().unwrap() } else { "" }
    }

    pub fn upstream_settings(&self) -> String {
        let channels = if self.has_strict_acl {
            STRICT_ACL
        } else {
            "allchannels"
        };
        let limit = if self.has_output_limit {
            OUTPUT_LIMIT
        } else {
            0
        };
        format!("user relay on >pw +@all {channels}\nclient-output-buffer-limit pubsub {limit} 0 0")
    }

    pub fn relay_settings(&self) -> String {
        let others = match self.shape {
            Shape::Single => "node0",
            Shape::Replicated | Shape::Cluster => "node0 redis://node1 redis://node2",
            Shape::Sentinel => "sentinel0 redis://sentinel1\nupstream-sentinel-master main",
        };
        let loss = if self.keeps { "keep" } else { "disconnect" };
        let timeout = if self.has_faults { 1 } else { 1000 };
        [
            format!("upstream redis://relay:pw@{others}"),
            "user default on nopass ~* &* +@all".into(),
            format!("upstream-loss {loss}"),
            format!("upstream-timeout {timeout}"),
            format!("upstream-queue-limit {}", self.queue_limit()),
            format!("upstream-max-patterns {}", self.max_patterns),
        ]
        .join("\n")
    }
}
