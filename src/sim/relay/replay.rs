//! The oracle: a second Redis serves the same clients directly, and must give them the same bytes.
//!
//! It takes their tagged requests in the order in which the upstream did. A request without a tag
//! shows nothing of its time, so it runs just before its client's next one. Only messages are left
//! out: when a subscription began or ended is open within bounds, which [`order`](super::order) tries.

use super::author::Tag;
use super::client::{Client, Farewell, Meaning};
use super::fault::{Fault, Findings, show};
use super::ledger::{Ledger, Refusal, describe};
use crate::sim::model::{Tally, Words};
use crate::sim::redis::{Cause, Moment, Redis, Reply, Sent};

/// What one client would have been sent, at the moments of the upstream's log.
#[derive(Default)]
pub struct Expected {
    /// By request, for those that the replay has come to. A refused one has none.
    pub replies: Vec<Vec<Sent>>,
    pub invalidations: Vec<Sent>,
}

struct Replay<'a> {
    ledger: &'a Ledger<'a>,
    findings: &'a mut Findings,
    /// A client's number is that of its connection.
    redis: Redis,
    expected: Vec<Expected>,
    /// The upstream's step that is being repeated.
    step: usize,
}

pub fn replay(ledger: &Ledger, findings: &mut Findings) -> Vec<Expected> {
    let mut replay = Replay {
        ledger,
        findings,
        redis: Redis::default(),
        expected: Vec::new(),
        step: 0,
    };
    for _ in ledger.clients {
        replay.redis.accept("");
        replay.expected.push(Expected::default());
    }
    for (position, step) in ledger.upstream.steps.iter().enumerate() {
        let Some(tag) = step.commands.iter().find_map(Tag::of) else {
            continue;
        };
        let client = &ledger.clients[tag.client];
        let mut requests = client.requests[tag.request..].iter();
        let runner = tag.request + requests.position(|it| !it.is_queued).unwrap();
        replay.step = position;
        if step.gives_up {
            replay.redis.close(tag.client);
        } else if !replay.advance(client, runner + 1) {
            let evidence = format!("{}: it overtook a pop", describe(client, runner));
            replay.findings.add(Fault::ReorderedRequests, evidence);
        }
    }
    for client in ledger.clients {
        let begun = client.requests.partition_point(|it| !it.replies.is_empty());
        replay.advance(client, begun.max(replay.owed_runs(client)));
    }
    replay.expected
}

impl Replay<'_> {
    /// How many requests have to run although their client has closed its socket: Redis runs all
    /// that it has read by the time of the reset, until one blocks.
    fn owed_runs(&self, client: &Client) -> usize {
        let may_refuse = self.ledger.harm_to(client).is_any()
            || self.ledger.scenario.has_output_limit
            || client.shutdown.is_some();
        if client.farewell != Some(Farewell::Close) || may_refuse {
            return 0;
        }
        let bytes_read = client.read_before_reset;
        let bytes_read = bytes_read.unwrap_or(client.wire.borrow().bytes_read);
        let unanswered = client.unanswered().iter();
        let owed = unanswered.take_while(|it| it.end <= bytes_read && !it.is("blpop"));
        client.answered + owed.count()
    }

    /// Runs a client's requests until `count` have been. Returns whether it could.
    fn advance(&mut self, client: &Client, count: usize) -> bool {
        let id = client.number;
        while self.expected[id].replies.len() < count {
            let connection = &self.redis.connections[id];
            if connection.blocked_in.is_some() || connection.is_closing {
                return false;
            }
            let position = self.expected[id].replies.len();
            self.expected[id].replies.push(Vec::new());
            if self.was_refused(client, position) {
                self.refuse(client, position);
            } else if has_failed_in_exec(client, position) {
                self.redis.run(id, &Words::from([b"PING".to_vec()]));
                self.collect();
            } else {
                self.redis.run(id, &client.requests[position].words);
                self.collect();
            }
        }
        true
    }

    /// Whether the relay kept a request from running that Redis would have run.
    fn was_refused(&mut self, client: &Client, position: usize) -> bool {
        let request = &client.requests[position];
        let work = &self.ledger.work[client.number][position];
        let is_forbidden = self.ledger.is_forbidden(client, position);
        let is_missing = !work.is_empty() && work.iter().all(|it| it.step.is_none());
        if let Some(&reply) = request.replies.first() {
            // An EXEC has run even if a Cluster has refused the publishes of some slots.
            return Refusal::of(client.frames[reply].value()).is_some();
        }
        if !self.redis.would_run(client.number, &request.words) {
            return false;
        }
        if is_missing && !is_forbidden && position < self.owed_runs(client) {
            let evidence = format!("{}: it never ran", describe(client, position));
            self.findings.add(Fault::DroppedRequest, evidence);
        }
        is_missing || (is_forbidden && request.form_of("subscribe").is_some())
    }

    /// A refusal spoils a transaction, and that of an EXEC ends it.
    fn refuse(&mut self, client: &Client, position: usize) {
        let id = client.number;
        let request = &client.requests[position];
        self.redis.run(id, &Words::from([b"X".to_vec()]));
        if request.is("exec") {
            self.redis.run(id, &request.words);
        }
        self.redis.connections[id].sent.clear();
    }

    fn collect(&mut self) {
        for (connection, expected) in self.redis.connections.iter_mut().zip(&mut self.expected) {
            for mut sent in connection.sent.drain(..) {
                sent.moment.step = self.step;
                match sent.cause {
                    Cause::Request => expected.replies.last_mut().unwrap().push(sent),
                    Cause::Invalidation => expected.invalidations.push(sent),
                    Cause::Message => {}
                }
            }
        }
    }
}

/// Whether a queued subscription has an error for its item in EXEC's array. Under `upstream-loss
/// keep`, that is how a client learns that it has not been made.
fn has_failed_in_exec(client: &Client, position: usize) -> bool {
    let (earlier, rest) = client.requests.split_at(position);
    if !rest[0].is_queued || rest[0].form_of("subscribe").is_none() {
        return false;
    }
    let place = earlier.iter().rev().take_while(|it| it.is_queued).count();
    let exec = rest.iter().find(|it| !it.is_queued);
    let reply = exec.and_then(|exec| exec.replies.first());
    let item = reply.and_then(|&at| client.frames[at].value().items().nth(place));
    item.is_some_and(|item| item.error().is_some())
}

impl Expected {
    /// When the reply to a tagged request was sent.
    pub fn moment_of_reply(&self, position: usize) -> Option<Moment> {
        Some(self.replies.get(position)?.first()?.moment)
    }

    /// Compares a client's replies and invalidations.
    pub fn check(&self, client: &Client, findings: &mut Findings, tally: &mut Tally) {
        let mut compare = |sent: Option<&Sent>, bytes: &[u8], about: &dyn Fn() -> String| {
            if !sent.is_some_and(|it| it.reply.is_encoded_as(it.resp3, bytes)) {
                let sent = sent.map_or(Vec::new(), |it| it.reply.encoded(it.resp3));
                let evidence = format!("{}: `{}` for `{}`", about(), show(bytes), show(&sent));
                findings.add(Fault::WrongBytes, evidence);
            }
        };
        for (position, request) in client.requests.iter().enumerate() {
            let expected = self.replies.get(position).map_or(&[][..], Vec::as_slice);
            for (nth, &frame) in request.replies.iter().enumerate() {
                let frame = &client.frames[frame];
                let mut values = frame.value().items().chain([frame.value()]);
                if !values.any(|it| Refusal::of(it).is_some()) {
                    compare(expected.get(nth), &frame.bytes, &|| {
                        describe(client, position)
                    });
                }
            }
            if let Some(sent) = expected.first() {
                let is_aborted = matches!(sent.reply, Reply::NullArray);
                let has_waited = request.is("blpop") && sent.moment.part > 0;
                tally.add("aborted by WATCH", is_aborted.into());
                tally.add("pops that waited", has_waited.into());
            }
        }

        let about = || format!("an invalidation of client {}", client.number);
        let mut expected = self.invalidations.iter();
        for frame in &client.frames {
            if frame.meaning == Meaning::Invalidation {
                compare(expected.next(), &frame.bytes, &about);
                tally.add("invalidations", 1);
            }
        }
        if let Some(missing) = expected.next().filter(|_| client.is_active()) {
            compare(Some(missing), b"", &about);
        }
    }
}
