//! Tells an upstream that is under CLIENT PAUSE from one that is gone.
//!
//! A pause holds a link's publish, and all behind it, so the link falls silent. A link that the
//! network has dropped looks the same. So a new connection, a *pause probe*, tries a publish too. If
//! the server answers the probe and yet holds that back, the link is only waiting its turn.
//!
//! A server that is busy or gone answers nothing, and one that is loading or runs a long script
//! answers everything. Only a pause answers the first request of a write and not the next.
//!
//! The probe publishes nothing if its user has MULTI: the transaction never runs.

use super::Topology;
use crate::client::Kind;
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
/// A write with a longer name might not arrive in one piece, and so not be answered in one.
const LONGEST_CHANNEL: usize = 1024;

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
    /// Has the main link's server probed. The link itself need not be silent while a pause holds
    /// back publishes on conduits.
    pub fn suspect_pause(&mut self) {
        if let Some(link) = self.links.values_mut().find(|it| it.role == Role::Main) {
            link.needs_probe = true;
        }
    }

    /// Whether the main link's server has been found paused within `upstream-timeout`.
    pub fn was_paused_lately(&self) -> bool {
        let paused_at = self.main_link().and_then(|link| link.paused_at);
        paused_at.is_some_and(|at| self.now < at + self.timeout())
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
            let address = link.address;
            let id = self.add_link(Role::PauseProbe, endpoint.clone());
            // What another server behind the same name does says nothing of this link.
            self.links.get_mut(&id).expect("it was added").address = address;
            self.pause_probes.insert(id, probe);
            (id, endpoint)
        };
        due.into_iter().map(open).collect()
    }

    pub(super) fn take_probes_answer(&mut self, id: LinkId, question: Question, reply: Value) {
        let probe = self.pause_probes.get_mut(&id).expect("it replied");
        probe.round_trip.get_or_insert(self.now - probe.opened_at);
        probe.has_first_answer = !matches!(question, Question::Multi);
        let silent = probe.silent;
        if !probe.has_first_answer {
            self.try_to_publish(id, silent, reply.error().is_none());
        }
        // A failover pauses the master and then demotes it. The link's own HELLO is held back.
        let is_replica = reply.field("role").is_some_and(|role| role != b"master");
        if is_replica
            && self.is_main_link(silent)
            && let Err(reason) = self.learn_role(silent, reply)
        {
            self.fail(silent, &reason);
        }
    }

    /// Sends a probe's last write. Redis refuses a request before it would hold it back, so the
    /// publish is like the one that the `silent` link waits for: its user may have no other right.
    fn try_to_publish(&mut self, id: LinkId, silent: LinkId, is_queuing: bool) {
        let waiting = self.links.get(&silent).and_then(Link::next_publish);
        let waiting = waiting.filter(|it| it.channel.as_ref().len() <= LONGEST_CHANNEL);
        let waiting = waiting.map(|it| (it.kind, it.channel.as_ref().to_vec()));
        let link = self.links.get_mut(&id).expect("it replied");
        let mut ask = |words: &[&[u8]]| link.ask(words, Question::IsRunning);
        // It is wrong, and so is answered under any pause. A relay would hold a wrong PUBLISH back.
        ask(&[b"ECHO"]);
        match waiting {
            Some((Kind::Shard, channel)) if is_queuing => ask(&[b"SPUBLISH", &channel, b""]),
            Some((_, channel)) if is_queuing => ask(&[b"PUBLISH", &channel, b""]),
            // These really run. No pattern matches a shard channel, and nobody has one of this
            // name, but a rule such as `&app:*` allows it.
            Some((_, channel)) => {
                ask(&[b"SPUBLISH", &[&channel, OWN_CHANNEL].concat(), b""]);
                ask(&[b"PUBLISH", OWN_CHANNEL, b""]);
            }
            None => ask(&[b"PUBLISH", OWN_CHANNEL, b""]),
        }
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
