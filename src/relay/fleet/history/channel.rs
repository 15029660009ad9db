//! A channel that this relay follows in the store, and the commands that wait for it.

use std::rc::Rc;

use super::readers::MirrorId;
use crate::client::ClientId;
use crate::config::Retention;
use crate::pubsub::Summary;
use crate::relay::ReservationId;
use crate::relay::fleet::groups::Leases;
use crate::time::{Nanos, SECOND};

/// The scripts give a lease this long, and a channel's state at least this long.
const LEASE: Nanos = 6 * SECOND;
const LONGEST_BETWEEN_RENEWALS: Nanos = 30 * SECOND;

/// What a followed channel takes besides its name: its entries in several trees, its mirror, and its
/// reservation. The copies of its messages count as history.
const CHANNEL_BYTES: usize = 1024;

pub type ChannelName = Rc<[u8]>;

/// About how many bytes it takes to follow a channel. They count as those of subscriptions.
pub fn memory_for(name: &[u8]) -> usize {
    CHANNEL_BYTES + name.len()
}

/// It is followed while it has a reader, a member or a visit, and until the store knows that.
pub struct Channel {
    pub mirror: MirrorId,
    pub rule: Retention,
    /// Holds the shard channels on which the store tells this relay about it.
    pub reservation: ReservationId,
    pub leases: Leases,
    /// No message in the store is longer.
    pub largest: usize,

    pub visits: usize,
    /// The visits that need an answer to a request which has not been sent yet.
    pub waiting: Vec<Visitor>,
    /// It is in line to be looked at.
    pub is_due: bool,
    pub is_renewing: bool,
    pub is_reading: bool,
    /// The store is to be asked even if there is nothing new to tell it.
    pub must_renew: bool,
    pub renew_at: Nanos,
}

impl Channel {
    pub fn new(mirror: MirrorId, rule: Retention, reservation: ReservationId) -> Self {
        Self {
            mirror,
            rule,
            reservation,
            leases: Leases::default(),
            largest: 0,
            visits: 0,
            waiting: Vec::new(),
            is_due: false,
            is_renewing: false,
            is_reading: false,
            must_renew: false,
            renew_at: 0,
        }
    }

    /// A third of the time after which the store would forget something.
    pub fn time_between_renewals(&self) -> Nanos {
        let lifetime = match self.leases.told[..] {
            [] => LEASE.max(Nanos::from(self.rule.seconds) * SECOND),
            _ => LEASE,
        };
        (lifetime / 3).min(LONGEST_BETWEEN_RENEWALS)
    }
}

/// A client's command that needs the store's present word on some channels.
pub struct Visit {
    pub number: u64,
    pub channels: Vec<VisitedChannel>,
    /// How many of them have been put in line, and how many answered.
    pub asked: usize,
    pub answered: usize,
    pub refusal: Option<Box<[u8]>>,
    /// The latest answer.
    pub summary: Summary,
}

/// One channel of a visit.
pub struct VisitedChannel {
    pub channel: ChannelName,
    /// The group that the client is about to join, if that is what it does.
    pub group: Option<Box<[u8]>>,
}

/// Names a visit, which may have ended since.
#[derive(Clone, Copy)]
pub struct Visitor {
    pub client: ClientId,
    pub visit: u64,
}
