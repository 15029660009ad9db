//! The globs of the `history` rules, which a relay holds upstream whether or not a client listens.

use log::warn;

use crate::client::Kind;
use crate::relay::{Relay, ReservationId, ReservationStatus};
use crate::stringmatch::string_match;

#[derive(Default)]
pub struct HeldRules {
    globs: Vec<Vec<u8>>,
    present: Option<ReservationId>,
    /// Held until the upstream has answered for the present ones, so that no message falls between.
    earlier: Vec<ReservationId>,
    /// Topics that no client wants any more, but which may be all that brings a glob's messages.
    stand_ins: Option<ReservationId>,
    /// How many globs were not live when a subscription that may have stood in for them ended.
    missing_at_a_gap: usize,
    has_warned: bool,
}

impl HeldRules {
    /// Holds `globs` in place of any earlier ones.
    pub fn replace<'a>(&mut self, relay: &mut Relay, globs: impl Iterator<Item = &'a [u8]>) {
        let reservation = relay.subscriptions.open_reservation(None);
        self.globs = globs.map(Vec::from).collect();
        for glob in &self.globs {
            relay
                .subscriptions
                .reserve(reservation, Kind::Pattern, glob);
        }
        self.earlier.extend(self.present.replace(reservation));
        self.has_warned = false;
    }

    /// Acts on what the upstream has answered. Returns whether the logs may have holes.
    pub fn follow(&mut self, relay: &mut Relay) -> bool {
        let Some(present) = self.present else {
            return false;
        };
        let missing = relay.subscriptions.missing_from(present);
        let has_holes = missing < self.missing_at_a_gap;
        self.missing_at_a_gap = self.missing_at_a_gap.min(missing);
        match relay.subscriptions.reservation_status(present) {
            // While the link is down, no earlier glob brings anything either.
            ReservationStatus::Waiting if relay.topology.is_up() => return has_holes,
            ReservationStatus::Refused(error) if !self.has_warned => {
                let error = error.escape_ascii();
                warn!("The upstream refuses the pattern of a history rule: {error}");
                self.has_warned = true;
            }
            _ => {}
        }
        for earlier in self.earlier.drain(..) {
            relay.subscriptions.release(earlier);
        }
        if let Some(stand_ins) = self.stand_ins.take() {
            self.missing_at_a_gap = missing;
            relay.subscriptions.release(stand_ins);
        }
        has_holes
    }

    /// Takes note that a topic has lost its last subscriber.
    ///
    /// While a glob is not live, its channels are heard only by such topics. So the topic stays until
    /// the upstream has answered for the glob. If that is refused, the logs may get holes, and must
    /// be given up before a reader is let in.
    pub fn note_leaving(&mut self, relay: &mut Relay, kind: Kind, name: &[u8]) {
        let missing = self
            .present
            .map_or(0, |id| relay.subscriptions.missing_from(id));
        if missing == 0 || !relay.subscriptions.is_live(kind, name) {
            return;
        }
        let mut unheard = self
            .globs
            .iter()
            .filter(|glob| !relay.subscriptions.is_live(Kind::Pattern, glob));
        let may_stand_in = match kind {
            Kind::Channel => unheard.any(|glob| string_match(glob, name)),
            Kind::Pattern => true,
            Kind::Shard => false,
        };
        if may_stand_in {
            let stand_ins = *self
                .stand_ins
                .get_or_insert_with(|| relay.subscriptions.open_reservation(None));
            relay.subscriptions.reserve(stand_ins, kind, name);
        }
    }
}
