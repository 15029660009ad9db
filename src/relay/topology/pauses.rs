//! Tells an upstream that is under CLIENT PAUSE from one that is gone.
//!
//! A pause holds a link's publish, and all behind it, so the link falls silent. A link that the
//! network has dropped looks the same. So a new connection, a *pause probe*, tries a publish too. If
//! the server answers the probe and yet holds that back, the link is only waiting its turn.
//!
//! The probe publishes nothing: its PUBLISH is in a transaction that never runs.

use super::Topology;
use crate::config::Endpoint;
use crate::relay::link::{Link, LinkId, Question, Role};
use crate::resp::reply::Value;
use crate::time::{MILLISECOND, Nanos};

/// A link that has been silent for this long is probed, and then again as often.
const SUSPICIOUS: Nanos = 500 * MILLISECOND;
/// A request counts as held back if its answer is this much later than the network explains.
const HELD_BACK: Nanos = 200 * MILLISECOND;
/// For a link that waits for no publish of its own, or whose user has no transactions.
const OWN_CHANNEL: &[u8] = b"__aecast__:pause";

pub struct PauseProbe {
    /// The link that is silent.
    silent: LinkId,
    /// The last fence that this link had sent when the probe began.
    last_fence: u64,
    /// It goes on even if the link speaks again.
    is_for_conduit: bool,
    opened_at: Nanos,
    /// How long its first answer took, which shows that the server runs.
    round_trip: Option<Nanos>,
    /// The first request of its last write is answered. Redis sends the answers to one write
    /// together, so the rest is held back. Silence alone may be a packet that has to be sent again.
    has_first_answer: bool,
}

impl Topology {
    /// Has the main link's server probed, and returns when it was last found to be paused. The link
    /// itself need not be silent while a pause holds back publishes on conduits.
    pub fn suspect_pause(&mut self) -> Option<Nanos> {
        let link = self.links.values_mut().find(|it| it.role == Role::Main)?;
        link.needs_probe = true;
        link.paused_at
    }

    /// Opens a probe for each link that needs one.
    pub(super) fn open_pause_probes(&mut self) -> Vec<(LinkId, Endpoint)> {
        let patience = SUSPICIOUS.min(self.timeout() / 4);
        let is_due = |&(&id, link): &(&LinkId, &Link)| {
            let since = match link.needs_probe {
                true => Some(link.probed_at),
                false => link.silent_since.map(|since| since.max(link.probed_at)),
            };
            link.is_up()
                && link.role.carries_messages()
                && since.is_some_and(|since| self.now >= since + patience)
                && !self.pause_probes.values().any(|probe| probe.silent == id)
        };
        let due = Vec::from_iter(self.links.iter().filter(is_due).map(|(&id, _)| id));
        let open = |silent| {
            let link = self.links.get_mut(&silent).expect("it was listed");
            link.probed_at = self.now;
            let probe = PauseProbe {
                silent,
                last_fence: link.last_fence(),
                is_for_conduit: std::mem::take(&mut link.needs_probe),
                opened_at: self.now,
                round_trip: None,
                has_first_answer: false,
            };
            let endpoint = link.endpoint.clone();
            let id = self.add_link(Role::PauseProbe, endpoint.clone());
            self.pause_probes.insert(id, probe);
            (id, endpoint)
        };
        due.into_iter().map(open).collect()
    }

    pub(super) fn take_probes_answer(&mut self, id: LinkId, question: Question, reply: Value) {
        let probe = self.pause_probes.get_mut(&id).expect("it replied");
        probe.round_trip.get_or_insert(self.now - probe.opened_at);
        probe.has_first_answer = !matches!(question, Question::Multi);
        if probe.has_first_answer {
            return;
        }
        // The link's user may have no right to any other channel.
        let waiting = self.links.get(&probe.silent).and_then(Link::next_channel);
        let is_queuing = reply.error().is_none();
        let channel = waiting
            .filter(|_| is_queuing)
            .unwrap_or(OWN_CHANNEL)
            .to_vec();
        let link = self.links.get_mut(&id).expect("it replied");
        link.ask(&[b"PING"], Question::IsRunning);
        link.ask(&[b"PUBLISH", &channel, b""], Question::IsRunning);
    }

    /// Ends the probes that have an outcome.
    pub(super) fn judge_pause_probes(&mut self) {
        self.pause_probes.retain(|id, probe| {
            let waiting = self.links.get(id).filter(|link| !link.is_idle());
            let is_waiting = waiting.is_some();
            let held_since = waiting.and_then(|link| link.silent_since);
            let is_held = |round_trip| {
                held_since.is_some_and(|since| self.now >= since + round_trip + HELD_BACK)
            };
            let is_still_silent =
                |link: &Link| link.silent_since.is_some_and(|at| at <= probe.opened_at);
            if is_waiting
                && let Some(link) = self.links.get_mut(&probe.silent)
                && (probe.is_for_conduit || is_still_silent(link))
            {
                if !(probe.has_first_answer && probe.round_trip.is_some_and(is_held)) {
                    return true;
                }
                link.paused_at = Some(self.now);
                if is_still_silent(link) {
                    link.excuse(probe.last_fence);
                }
            }
            self.links.remove(id);
            false
        });
    }
}
