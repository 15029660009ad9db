//! Tells an upstream that is under CLIENT PAUSE from one that is gone.
//!
//! A pause holds a link's publish, and all behind it, so the link falls silent. A link that the
//! network has dropped looks the same. So a *pause probe* tries a publish on another connection. If
//! the server answers the probe and yet holds that back, the link is only waiting its turn.
//!
//! A server that is busy or gone answers nothing, and one that is loading or runs a long script
//! answers everything. Only a pause answers the first request of a write and not the next.
//!
//! The probe publishes nothing if its user has MULTI: the transaction never runs.
//!
//! The first probe takes the link's [standby](super::standby), which the pause then keeps. Later
//! ones take new connections. If the server turns those away, the standby's silence speaks for them.

use super::Topology;
use crate::client::Kind;
use crate::config::Endpoint;
use crate::relay::link::{Expect, Link, LinkId, Question, Role, Trial};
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
    /// Those of the publish that this link waits for.
    kind: Kind,
    channel: Box<[u8]>,
    /// The last fence that this link had sent when the probe began.
    last_fence: u64,
    /// It goes on even if the link speaks again.
    is_for_conduit: bool,
    is_on_standby: bool,
    started_at: Nanos,
    /// How long its first answer took, which shows that the server runs.
    round_trip: Option<Nanos>,
    /// The first request of its last write is answered. Redis sends the answers to one write
    /// together, so the rest is held back. Silence alone may be a packet that has to be sent again.
    has_first_answer: bool,
    /// It has found a pause, and has had no answer since.
    is_held: bool,
}

impl Topology {
    /// Has the main link's server probed. The link itself need not be silent yet, or at all,
    /// while a pause holds back the requests on another connection.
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

    /// The same, unless a message has shown that the pause is over.
    pub fn may_be_paused(&self) -> bool {
        self.was_paused_lately() && self.main_link().is_some_and(|link| !link.has_resumed)
    }

    /// Starts a probe for each link that needs one. Returns those that need a connection.
    pub(super) fn start_pause_probes(&mut self) -> Vec<(LinkId, Endpoint)> {
        let patience = SUSPICIOUS.min(self.timeout() / 4);
        let is_due = |&(&id, link): &(&LinkId, &Link)| {
            let since = match link.needs_probe {
                true => Some(link.probed_at),
                false => link.silent_since.map(|since| since.max(link.probed_at)),
            };
            let is_under_way = |probe: &PauseProbe| probe.silent == id && !probe.is_on_standby;
            link.is_up()
                && link.role.carries_messages()
                && since.is_some_and(|since| self.now >= since + patience)
                && !self.pause_probes.values().any(is_under_way)
        };
        let due = Vec::from_iter(self.links.iter().filter(is_due).map(|(&id, _)| id));
        let opened = due.into_iter().filter_map(|id| self.start_pause_probe(id));
        opened.collect()
    }

    fn start_pause_probe(&mut self, silent: LinkId) -> Option<(LinkId, Endpoint)> {
        let standby = self.idle_standby(silent);
        let link = self.links.get_mut(&silent).expect("it was listed");
        link.probed_at = self.now;
        let waiting = link.next_publish();
        let waiting = waiting.filter(|it| it.channel.as_ref().len() <= LONGEST_CHANNEL);
        let probe = PauseProbe {
            silent,
            kind: waiting.map_or(Kind::Channel, |it| it.kind),
            channel: waiting.map_or(OWN_CHANNEL, |it| it.channel.as_ref()).into(),
            last_fence: link.last_fence(),
            is_for_conduit: std::mem::take(&mut link.needs_probe),
            is_on_standby: standby.is_some(),
            started_at: self.now,
            round_trip: None,
            has_first_answer: false,
            is_held: false,
        };
        if let Some(id) = standby {
            let standby = self.links.get_mut(&id).expect("it is idle");
            standby.begin_probe(&[b"HELLO", b"3"]);
            self.pause_probes.insert(id, probe);
            return None;
        }
        let (id, endpoint) = self.add_link_beside(silent, Role::PauseProbe);
        self.pause_probes.insert(id, probe);
        Some((id, endpoint))
    }

    pub(super) fn take_probes_answer(&mut self, id: LinkId, question: Question, reply: Value) {
        let probe = self.pause_probes.get_mut(&id).expect("it replied");
        probe.round_trip.get_or_insert(self.now - probe.started_at);
        probe.has_first_answer = matches!(question, Question::IsRunning | Question::ProbeLogin);
        probe.is_held = false;
        let silent = probe.silent;
        let is_refused = reply.error().is_some();
        let has_no_listener = reply.items().nth(1) == Some(Value::Integer(0));
        let next = match question {
            Question::Multi if is_refused => Some(Trial::LongerName),
            Question::Multi => Some(Trial::Queued),
            Question::Trial(Trial::LongerName) if is_refused => Some(Trial::OwnChannel),
            Question::Trial(Trial::OwnChannel) if is_refused => Some(Trial::Listeners),
            Question::Trial(Trial::Listeners) if has_no_listener => Some(Trial::SameName),
            _ => None,
        };
        if let Some(trial) = next {
            self.send_trial(id, trial);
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

    /// Redis refuses a request before it would hold it back, so a trial is like the publish that
    /// the silent link waits for: its user may have no other right.
    fn send_trial(&mut self, id: LinkId, trial: Trial) {
        let probe = &self.pause_probes[&id];
        let link = self.links.get_mut(&id).expect("it replied");
        let channel = &probe.channel[..];
        // It is wrong, and so is answered under any pause. A relay would hold a wrong PUBLISH back.
        link.ask(&[b"ECHO"], Question::IsRunning);
        let mut ask = |words: &[&[u8]]| link.ask(words, Question::Trial(trial));
        match trial {
            Trial::Queued if probe.kind == Kind::Shard => ask(&[b"SPUBLISH", channel, b""]),
            Trial::Queued => ask(&[b"PUBLISH", channel, b""]),
            Trial::LongerName => ask(&[b"SPUBLISH", &[channel, OWN_CHANNEL].concat(), b""]),
            Trial::OwnChannel => ask(&[b"PUBLISH", OWN_CHANNEL, b""]),
            Trial::Listeners => ask(&[b"PUBSUB", b"SHARDNUMSUB", channel]),
            Trial::SameName => ask(&[b"SPUBLISH", channel, b""]),
        }
        if trial == Trial::Queued {
            // Unlike DISCARD, an EXEC that is refused needs no right.
            link.send(&[b"EXEC", b"ABORT"], Expect::Anything);
        }
    }

    /// Acts on the probes that have an outcome.
    pub(super) fn judge_pause_probes(&mut self) {
        for id in Vec::from_iter(self.pause_probes.keys().copied()) {
            let probe = &self.pause_probes[&id];
            let silent = self.links.get(&probe.silent);
            let is_wanted = silent.is_some_and(|it| probe.is_for_conduit || probe.is_about(it));
            let is_over = match self.links.get(&id) {
                None => {
                    if self.is_turned_away_in_a_pause(probe) {
                        self.note_pause(id);
                    }
                    true
                }
                Some(link) if link.is_idle() => {
                    self.note_no_pause(probe.silent);
                    true
                }
                Some(link) if !probe.is_held && probe.has_waited_enough(link, self.now) => {
                    self.note_pause(id);
                    !self.pause_probes[&id].is_on_standby
                }
                // A standby's probe runs to its end, so that the connection can be used again.
                Some(_) => !is_wanted && !probe.is_on_standby,
            };
            if is_over
                && self
                    .pause_probes
                    .remove(&id)
                    .is_some_and(|it| !it.is_on_standby)
            {
                self.links.remove(&id);
            }
        }
    }

    /// Whether a probe that has lost its connection shows a pause all the same: the server is
    /// there, and has yet to let the standby's probe go.
    fn is_turned_away_in_a_pause(&self, probe: &PauseProbe) -> bool {
        let Some(silent) = self.links.get(&probe.silent) else {
            return false;
        };
        // A server that is full closes a TLS connection without a word.
        let answers_side_link = self.links.values().any(|link| {
            let is_answered = link.is_up() && link.silent_since.is_none();
            link.role.is_side() && link.address == silent.address && is_answered
        });
        let is_held = |other: &PauseProbe| other.silent == probe.silent && other.is_held;
        !probe.is_on_standby
            && (probe.round_trip.is_some() || answers_side_link)
            && self.pause_probes.values().any(is_held)
    }

    fn note_pause(&mut self, id: LinkId) {
        let probe = self.pause_probes.get_mut(&id).expect("it was listed");
        probe.is_held = true;
        let Some(link) = self.links.get_mut(&probe.silent) else {
            return;
        };
        link.paused_at = Some(self.now);
        link.has_resumed = false;
        if probe.is_about(link) {
            link.excuse(probe.last_fence);
        }
        // The pause explains the standby's silence too.
        if let Some(standby) = link.standby.link.and_then(|id| self.links.get_mut(&id)) {
            standby.silent_since = None;
        }
    }

    /// A standby that is still silent is not being held.
    fn note_no_pause(&mut self, silent: LinkId) {
        for probe in self.pause_probes.values_mut() {
            if probe.silent == silent {
                probe.is_held = false;
                probe.has_first_answer = false;
            }
        }
    }
}

impl PauseProbe {
    /// Whether the link has been silent since before this probe began.
    fn is_about(&self, link: &Link) -> bool {
        link.silent_since.is_some_and(|at| at <= self.started_at)
    }

    /// Whether the rest of its last write, on `own` connection, counts as held back.
    fn has_waited_enough(&self, own: &Link, now: Nanos) -> bool {
        let (Some(since), Some(round_trip)) = (own.silent_since, self.round_trip) else {
            return false;
        };
        self.has_first_answer && now >= since + round_trip + HELD_BACK
    }
}
