//! Counts of subscribers, and lists of channels, over all the relays of one upstream.
//!
//! Relays keep no list of each other. Each listens on one shard channel, which no pattern matches.
//! A question that is published there tells its asker how many relays got it, and so how many
//! answers are due. The upstream's own PUBSUB supplies the clients that are connected to it.
//!
//! All of this goes by side links. So a backlog of messages delays no answer, and neither a flood of
//! questions nor a list of a million channels can cost the link that subscribers depend on.
//!
//! | File | Job |
//! |---|---|
//! | `exchange` | the questions and answers between relays |
//! | `asking` | the steps of one survey, over the links that this file keeps |
//! | `census`, `survey` | what clients want to know, and adding it up |
//! | `answering` | the questions that this relay has yet to answer |
//! | `standing` | what the upstream allows |

mod answering;
mod asking;
mod census;
mod exchange;
mod standing;
mod survey;

use crate::config::{Loss, UpstreamConfig};
use crate::dict::Seed;
use crate::relay::link::{Counting, Expect, Link, LinkId, Nonce, Role, is_passing, is_redirection};
use crate::relay::topology::Topology;
use crate::resp::reply::Value;
use crate::time::{Nanos, SECOND};
use answering::Inbox;
pub use answering::Local;
pub use census::{Census, Query};
use exchange::{QUESTIONS, answers_to, count_in};
use standing::Standing;
pub use survey::Count;

/// Lists of channels may take this much, however small `upstream-read-buffer-limit` is.
const LEAST_LIST_BYTES: usize = 2 << 20;

pub struct Counter {
    pub census: Census,
    standing: Standing,
    run_id: Box<[u8]>,
    now: Nanos,
    loss: Loss,
    /// Side links time out under a pause, which even `upstream-loss keep` waits out.
    is_paused: bool,
    most_list_bytes: usize,
    /// The link that hears questions and answers.
    exchange: Option<LinkId>,
    /// The links for surveys are opened when a client first needs them, and then kept.
    keeps_query_links: bool,
    /// A survey has begun since the links were last chosen.
    has_surveyed_lately: bool,
    /// Since when a link that a survey needs has been missing.
    lacks_link_since: Option<Nanos>,
    /// The links that owe the survey an answer to PUBSUB.
    owing: Vec<LinkId>,
    inbox: Inbox,
}

impl Counter {
    pub fn new(config: &UpstreamConfig, run_id: &str, seed: &Seed) -> Self {
        Self {
            census: Census::new(run_id, seed),
            standing: Standing::default(),
            run_id: run_id.as_bytes().into(),
            now: 0,
            loss: config.loss,
            is_paused: false,
            most_list_bytes: most_list_bytes(config),
            exchange: None,
            keeps_query_links: false,
            has_surveyed_lately: false,
            lacks_link_since: None,
            owing: Vec::new(),
            inbox: Inbox::default(),
        }
    }

    pub fn reconfigure(&mut self, config: &UpstreamConfig) {
        self.loss = config.loss;
        self.most_list_bytes = most_list_bytes(config);
    }

    pub fn tick(&mut self, now: Nanos) {
        self.now = now;
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.census.is_idle() && self.inbox.is_empty()
    }

    /// For INFO.
    pub fn state(&self) -> &'static str {
        self.standing.state()
    }

    /// Whether a client waits for side links that would else be opened only at the next tick.
    pub fn needs_links(&self) -> bool {
        !self.keeps_query_links && !self.census.is_idle()
    }

    /// Whether surveys wait for a link that cannot be opened.
    pub fn is_cut_off(&self, topology: &Topology) -> bool {
        self.lacks_link_since.is_some() && topology.cannot_open_side_links()
    }

    /// Tells the topology which side links to keep.
    pub fn choose_links(&mut self, topology: &mut Topology) {
        let client_waits = !self.census.is_idle();
        self.keeps_query_links |= client_waits;
        let for_a_client = std::mem::take(&mut self.has_surveyed_lately) || client_waits;
        let goes_on = self.exchange.is_some();
        let wants_exchange = goes_on || self.standing.may_try(self.now, for_a_client);
        let home = topology.home_of(QUESTIONS).filter(|_| wants_exchange);
        topology.keep_side_links(Role::Exchange, home.as_slice());
        if self.keeps_query_links {
            topology.keep_side_links(Role::Query, &topology.servers());
        }
    }

    /// Takes up the links that the topology has opened.
    pub fn follow_links(&mut self, topology: &mut Topology) {
        self.note_missing_links(topology);
        let exchange = topology.side_links(Role::Exchange).next();
        if exchange == self.exchange {
            return;
        }
        self.exchange = exchange;
        self.standing.has_joined = false;
        let Some(link) = exchange.and_then(|id| topology.links.get_mut(&id)) else {
            return;
        };
        let own = answers_to(&self.run_id);
        link.send(&[b"SSUBSCRIBE", &own], Expect::Counting(Counting::Joining));
        // A relay that may listen but not answer would keep all the others waiting.
        if self.standing.was_refused() {
            link.send(
                &[b"SPUBLISH", &own, b""],
                Expect::Counting(Counting::Joining),
            );
        }
        link.send(
            &[b"SSUBSCRIBE", QUESTIONS],
            Expect::Counting(Counting::Joined),
        );
    }

    /// Takes note that a link is gone, with all that it had not answered.
    pub fn link_lost(&mut self, link: &Link) {
        let is_needed = match link.role {
            // An attempt to join that fails has cost the survey nothing.
            Role::Exchange => std::mem::take(&mut self.standing.has_joined),
            _ => link.is_up() || link.owes_survey(),
        };
        if is_needed {
            // A link that never came up, or on which the upstream has paused, was not lost to the survey.
            let has_timed_out = link.silent_since.is_some_and(|it| self.now - it >= SECOND);
            let may_be_the_cause = link.is_up() && !has_timed_out;
            self.repeat_survey(may_be_the_cause || self.must_make_do());
        }
    }

    fn repeat_survey(&mut self, may_be_the_cause: bool) {
        if self.census.repeat_survey(may_be_the_cause) {
            self.owing.clear();
        }
    }

    /// Takes a reply on a side link.
    pub fn take_reply(&mut self, topology: &mut Topology, id: LinkId, to: Counting, reply: Value) {
        let error = reply.error();
        match to {
            Counting::Joined if error.is_none() => self.standing.joined(),
            Counting::Joining | Counting::Joined | Counting::Answer => {}
            Counting::Question(_) if error.is_some() => self.repeat_survey(true),
            Counting::Question(nonce) => {
                let receivers = count_in(reply).unwrap_or(0);
                let others = receivers.saturating_sub(self.standing.has_joined.into());
                self.census.reached(nonce, others, self.now);
            }
            Counting::Subscribers(nonce) => {
                let counts = reply.items().skip(1).step_by(2);
                self.census.take_counts(nonce, counts.map_while(count_in));
            }
            Counting::Channels(nonce) => {
                let left = reply.items().len();
                self.expect_names(topology, id, nonce, left);
            }
            Counting::Channel { nonce, left } => {
                let name = reply.text().unwrap_or_default();
                self.census.take_channel(nonce, name, self.most_list_bytes);
                return self.expect_names(topology, id, nonce, left - 1);
            }
        }
        let refusal = error.filter(|error| !is_passing(error) && !is_redirection(error));
        match to {
            // The server is busy, for example with a script.
            Counting::Subscribers(_) | Counting::Channels(_) if error != refusal => {
                self.repeat_survey(true);
            }
            Counting::Subscribers(_) | Counting::Channels(_) => {
                self.standing.counts_answered(refusal);
            }
            _ if error.is_none() => {}
            _ => self.leave_exchange(topology, refusal),
        }
    }

    /// A list is taken name by name, as it may be too long to be parsed in one go.
    fn expect_names(&self, topology: &mut Topology, id: LinkId, nonce: Nonce, left: usize) {
        if let Some(link) = topology.links.get_mut(&id).filter(|_| left > 0) {
            link.expect_first(Expect::Counting(Counting::Channel { nonce, left }));
        }
    }

    /// Closing the link ends the subscriptions, so that no other relay waits for this one.
    fn leave_exchange(&mut self, topology: &mut Topology, refusal: Option<&[u8]>) {
        if std::mem::take(&mut self.standing.has_joined) {
            self.repeat_survey(true);
        }
        if let Some(error) = refusal {
            self.standing.exchange_refused(error, self.now);
        }
        if let Some(id) = self.exchange.take() {
            topology.fail(id, "it has refused the exchange of counts");
        }
    }
}

fn most_list_bytes(config: &UpstreamConfig) -> usize {
    config.read_buffer_limit.max(LEAST_LIST_BYTES)
}
