//! What the sockets and the handlers ask of the relay. These calls concern several of its parts.
//! For the rest they go to `subscriptions` or `topology` themselves.

use super::fleet::counts::{Census, Local};
use super::link::{Expect, Link};
use super::messages::{ANNOUNCEMENTS, Upload};
use super::{Canary, Download, Identity, Limits, LinkId, Model, Publish, Readiness, Relay};
use super::{Echo, Fence, Limit, Loan, Message, Reach, Tag, Ticket};
use crate::client::{ClientId, Kind};
use crate::config::Endpoint;
use crate::resp::Repeat;
use crate::time::Nanos;

/// The links.
impl Relay {
    /// Whether the relay still wants the connection of this link.
    pub fn has_link(&self, id: LinkId) -> bool {
        self.topology.links.contains_key(&id)
    }

    /// What is to be written to a link.
    pub fn output(&self, id: LinkId) -> &[u8] {
        self.topology.links.get(&id).map_or(&[], Link::output)
    }

    pub fn written(&mut self, id: LinkId, length: usize) {
        if let Some(link) = self.topology.links.get_mut(&id) {
            link.consume_output(length);
        }
    }

    /// Notes a sign of life from a link's peer.
    pub fn heard(&mut self, id: LinkId) {
        if let Some(link) = self.topology.links.get_mut(&id) {
            link.silent_since = None;
            link.is_paused = false;
        }
    }

    /// The upstream's limits on the main link.
    pub fn limits(&self) -> Limits {
        let link = self.topology.main_link();
        link.map(|link| link.peer.limits).unwrap_or_default()
    }

    /// Whether no answer is owed that matters to a client.
    pub fn is_settled(&self) -> bool {
        let mut links = self
            .topology
            .links
            .values()
            .filter(|link| link.is_up() && link.role.carries_messages());
        links.all(|link| link.is_idle()) && self.messages.redirected() == 0
    }

    pub fn endpoint_of(&self, id: LinkId) -> &Endpoint {
        &self.topology.links[&id].endpoint
    }

    pub fn is_side_link(&self, id: LinkId) -> bool {
        let link = self.topology.links.get(&id);
        link.is_some_and(|link| link.role.is_side())
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.topology.identity.as_ref()
    }
}

/// Requests and channels of the relay's own.
impl Relay {
    /// The link that carries a topic, if it is up. A key's slot is that of the shard channel of its name.
    pub fn link_for(&self, kind: Kind, name: &[u8]) -> Option<LinkId> {
        self.routes.find(kind, name).link()
    }

    /// Sends a request with one reply, on a link that is up. That comes as an `Event::Answered`.
    /// `echo_bytes` is the most that the reply, and the messages that the request causes, may take.
    pub fn request(&mut self, id: LinkId, tag: Tag, words: &[&[u8]], echo_bytes: usize) {
        let link = self.topology.links.get_mut(&id).expect("it is up");
        link.request(words, Expect::Tagged(tag), echo_bytes);
    }
}

/// Fences, canaries and loans.
impl Relay {
    pub fn fence(&mut self, reach: Reach, waiter: Option<ClientId>) -> Fence {
        self.fences.ask(reach, waiter)
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.fences.has_passed(fence)
    }

    pub fn canary(&mut self) -> Canary {
        self.canaries.ask()
    }

    /// If a client has to wait for a canary, it will be woken.
    pub fn awaits_canary(&mut self, canary: Canary, client: ClientId) -> bool {
        self.canaries.keeps_waiting(canary, client)
    }

    pub fn may_be_paused(&self) -> bool {
        self.canaries.is_held(self.messages.received) || self.topology.may_be_paused()
    }

    /// Whether the main link's last message may have more of its transaction behind it.
    pub fn is_amid_messages(&self) -> bool {
        let link = self.messages.streaming;
        let link = link.and_then(|id| self.topology.links.get(&id));
        link.is_some_and(|link| !link.is_paused)
    }

    pub fn borrow(&mut self, client: ClientId, echo: Echo) -> Option<Loan> {
        let Some(budget) = &mut self.budget else {
            return Some(Loan::default());
        };
        let link = self.topology.links.get_mut(&budget.link());
        budget.borrow(link.expect("it is up"), client, echo)
    }

    pub fn withdraw(&mut self, client: ClientId) {
        if let Some(budget) = &mut self.budget {
            let link = self.topology.links.get_mut(&budget.link());
            budget.withdraw(link.expect("it is up"), client);
        }
    }

    /// Takes note that `length` bytes from a link have been acted on.
    pub fn count_received(&mut self, id: LinkId, length: usize) {
        if let Some(budget) = self.budget.as_mut().filter(|it| it.link() == id) {
            budget.received_bytes += length as u64;
        }
    }

    pub fn repay(&mut self, loan: Loan) {
        if let Some(budget) = &mut self.budget {
            budget.repay(loan);
        }
    }
}

/// Counts over all relays.
impl Relay {
    pub fn census(&mut self) -> &mut Census {
        &mut self.counts.census
    }

    #[inline]
    pub fn is_counting(&self) -> bool {
        !self.counts.is_idle()
    }

    /// Whether questions about counts wait for a link that cannot be opened.
    pub fn cannot_count(&self) -> bool {
        self.counts.is_cut_off(&self.topology)
    }

    /// Returns the clients that have their findings. [`Local`] explains the arguments.
    pub fn advance_counts(
        &mut self,
        now: Nanos,
        has_leavers: bool,
        subscribers: &dyn Fn(Kind, &[u8]) -> usize,
    ) -> Vec<ClientId> {
        self.counts.tick(now);
        if self.counts.needs_links() {
            self.open_links();
        }
        let local = Local {
            subscriptions: &self.subscriptions,
            subscribers,
            has_leavers,
        };
        self.counts.advance(&mut self.topology, &local)
    }

    /// How many copies of a message the upstream sends to this relay, at this point of its stream.
    pub fn copies(&mut self, kind: Kind, channel: &[u8]) -> usize {
        self.subscriptions.topics.copies(kind, channel)
    }
}

/// Messages, which need the links and the topics too.
impl Relay {
    pub fn readiness(&self, kind: Kind, channel: &[u8]) -> Readiness {
        self.messages.readiness(&self.topology.links, kind, channel)
    }

    pub fn wake_when_ready(&mut self, client: ClientId) {
        self.messages.wake_when_ready(client)
    }

    /// Whether publishes that go together have to wait for the patterns to be folded. The upstream
    /// sends a copy for each pattern that matches, and those copies would cost the link.
    #[inline]
    pub fn is_folding_for<'a>(
        &mut self,
        publishes: impl Iterator<Item = (Kind, &'a [u8], &'a [u8])> + Clone,
    ) -> bool {
        if !self.subscriptions.topics.may_overlap() {
            return false;
        }
        let limits = self.limits();
        let topics = &mut self.subscriptions.topics;
        let mut sizes = publishes
            .map(|(kind, channel, payload)| (kind, channel, channel.len() + payload.len()));
        let worst = sizes.clone().map(|(.., bytes)| topics.worst_echo(bytes));
        if limits.check_echo(worst.sum()).is_ok() {
            return false;
        }
        let exact = sizes.clone();
        let exact = exact.map(|(kind, channel, bytes)| topics.exact_echo(kind, channel, bytes));
        limits.check_echo(exact.sum()).is_err()
            && sizes.any(|(kind, channel, _)| topics.overlap_on(kind, channel))
            && self.subscriptions.fold_overlap()
    }

    /// The most that a publish brings down the main link, unless that would be too much.
    pub fn weigh(&mut self, kind: Kind, channel: &[u8], payload: &[u8]) -> Result<usize, Limit> {
        let limits = self.limits();
        let bytes = channel.len() + payload.len();
        limits.check_one(channel.len().max(payload.len()), bytes)?;
        let echo_bytes = self.subscriptions.topics.exact_echo(kind, channel, bytes);
        limits.check_echo(echo_bytes)?;
        Ok(echo_bytes)
    }

    /// Counts a publish that has gone up a conduit.
    pub fn count_forwarded(&mut self) {
        self.messages.forwarded += 1;
    }

    pub fn publish(&mut self, publish: Publish) {
        let topics = &mut self.subscriptions.topics;
        self.messages
            .publish(&mut self.topology.links, topics, publish);
    }

    /// Whether a transaction whose `count` publishes were just accepted may deliver them itself.
    pub fn may_deliver_early(&self, client: ClientId, count: usize) -> bool {
        self.messages.early.are_next(client, count)
    }

    pub fn delivered_early(
        &mut self,
        client: ClientId,
        kind: Kind,
        channel: &[u8],
        payload: &[u8],
    ) {
        self.messages.early.expect(client, kind, channel, payload);
    }

    #[inline]
    pub fn next_postponed(&mut self, id: LinkId) -> Option<Message<'static>> {
        self.messages.next_postponed(&self.topology.links, id)
    }

    pub fn publish_together(&mut self, publishes: Vec<Publish>) {
        let topics = &mut self.subscriptions.topics;
        self.messages
            .publish_together(&mut self.topology.links, topics, publishes);
    }

    pub fn publish_kept(&mut self, publishes: &[Publish]) {
        let topics = &mut self.subscriptions.topics;
        self.messages
            .publish_kept(&mut self.topology.links, topics, publishes);
    }

    pub fn plan_upload(&mut self, kind: Kind, messages: &[Repeat]) -> Option<Upload> {
        let topics = &mut self.subscriptions.topics;
        self.messages
            .plan_upload(&self.topology.links, topics, kind, messages)
    }

    pub fn upload(&mut self, upload: &Upload, first: Ticket, kind: Kind, messages: &[Repeat]) {
        let links = &mut self.topology.links;
        self.messages.upload(links, upload, first, kind, messages);
    }

    pub fn scan_download<'a>(
        &self,
        id: LinkId,
        model: Option<&Model<'a>>,
        bytes: &'a [u8],
        download: &mut Download<'a>,
        is_ordinary: impl Fn(&[u8]) -> bool,
    ) {
        let link = self.topology.links.get(&id);
        let is_ordinary_message =
            |channel: &[u8]| !channel.starts_with(ANNOUNCEMENTS) && is_ordinary(channel);
        download.scan(
            id,
            link,
            &self.subscriptions.topics,
            model,
            bytes,
            is_ordinary_message,
        );
    }

    pub fn finish_download(&mut self, id: LinkId, download: &Download, published: usize) -> usize {
        let topics = &mut self.subscriptions.topics;
        self.messages
            .finish_download(&mut self.topology.links, topics, id, download, published)
    }
}
