//! A fence for a conduit that cannot answer one, since it is blocked or inside a transaction.
//!
//! Redis still sends pushes to such a connection. So the conduit first subscribes to a shard channel
//! of its own, and the link publishes a *beacon* there. That comes down the conduit behind all that
//! the upstream had for it by then. Its payload is a place in the client's held output.

use super::{Conduit, Expect, Multi};
use crate::resp::reply::{self, Value};
use crate::resp::{Protocol, parse_integer};

/// Whether a conduit takes beacons.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Beacons {
    /// It never has, so all its pushes are its client's.
    #[default]
    Unused,
    Asked,
    On,
    Off,
    /// The upstream has no shard channels, or a user lacks the right to these.
    Refused,
}

/// A push that is not for the client.
pub enum OwnPush {
    Confirmation,
    Beacon(u64),
}

impl OwnPush {
    pub fn parse(push: &[u8]) -> Option<Self> {
        let mut parts = reply::parse(push).ok()?.value.items();
        match parts.next_text()? {
            b"ssubscribe" | b"sunsubscribe" => Some(Self::Confirmation),
            b"smessage" => {
                let place = parts.nth(1).and_then(Value::text).and_then(parse_integer);
                Some(Self::Beacon(place.unwrap_or(0) as u64))
            }
            _ => None,
        }
    }
}

impl Conduit {
    /// No two connections have the same id at the upstream, whichever relay has made them.
    pub fn beacon_channel(&self) -> Option<String> {
        Some(format!("__aecast__:beacon:{}", self.ids.upstream?))
    }

    /// Subscribes, ahead of a request behind which no fence would be answered.
    pub fn start_beacons(&mut self) {
        if matches!(self.beacons, Beacons::Unused | Beacons::Off)
            && self.protocol == Protocol::Resp3
            && let Some(channel) = self.beacon_channel()
        {
            self.beacons = Beacons::Asked;
            self.send(&[b"SSUBSCRIBE", channel.as_bytes()], Expect::Beacons);
        }
    }

    /// Whether it is still subscribed, though it would answer a fence again.
    #[inline]
    pub fn has_needless_beacons(&self) -> bool {
        matches!(self.beacons, Beacons::Asked | Beacons::On)
            && !self.awaited.is_owed()
            && matches!(self.multi, Multi::Closed)
            && !self.is_ending
    }

    /// Unsubscribes if it can. A subscription that stayed would get in the way of RESP2, and would
    /// keep the conduit under a subscriber's output limit.
    pub fn stop_beacons(&mut self) {
        if self.has_needless_beacons()
            && let Some(channel) = self.beacon_channel()
        {
            self.beacons = Beacons::Off;
            self.hold.beacon = None;
            self.send(&[b"SUNSUBSCRIBE", channel.as_bytes()], Expect::BeaconsOff);
        }
    }
}
