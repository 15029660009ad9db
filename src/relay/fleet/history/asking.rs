//! What the relay asks the store next. Few requests are under way at a time, so that a million
//! channels, or a crowd that is catching up, keep no publish waiting.

use log::warn;

use super::channel::{ChannelName, memory_for};
use super::readers::Wanted;
use super::wire::Request;
use super::{Asked, Fitness, Parts, SharedHistory};
use crate::client::Kind;
use crate::pubsub::PubSub;
use crate::relay::LinkId;
use crate::relay::fleet::groups::groups_of;
use crate::relay::fleet::views::{viewers_of, views_of};
use crate::relay::messages::ANNOUNCEMENTS;
use crate::time::{Nanos, SECOND};
use crate::work::Work;

const MOST_REQUESTS: usize = 64;
const MOST_PAGES: usize = 2;
/// One step frees this many copies, which takes about as long as a system call.
const COPIES_PER_STEP: usize = 32;
pub(super) const BETWEEN_WARNINGS: Nanos = 10 * SECOND;

impl SharedHistory {
    pub fn has_work(&self, pubsub: &PubSub, now: Nanos) -> bool {
        let delegate = pubsub.history.delegate.as_ref();
        let has_questions = !self.due.is_empty() || self.tally.owes_gaps();
        delegate.is_some_and(|it| !it.changes.is_empty())
            || self.readers.has_spare_copies(now)
            || (has_questions && self.asked.len() < MOST_REQUESTS)
            || (self.readers.wants_pages() && self.pages_asked < MOST_PAGES)
    }

    /// Takes one step of what [`Self::has_work`] has found.
    pub fn advance(&mut self, parts: &mut Parts) -> Work {
        for _ in 0..COPIES_PER_STEP {
            if self.readers.has_spare_copies(parts.clients.now) {
                self.readers.drop_oldest_copy();
            }
        }
        if self.pages_asked < MOST_PAGES
            && let Some(wanted) = self.readers.next_wanted(parts.clients)
        {
            self.ask_for_page(parts, wanted);
        }
        self.ask_for_gap(parts);
        if self.asked.len() < MOST_REQUESTS
            && let Some(name) = self.due.pop_front()
        {
            self.channel(&name).is_due = false;
            return Work::SYSCALL + self.bring_up_to_date(parts, name);
        }
        Work::SYSCALL
    }

    pub(super) fn ask(&mut self, parts: &mut Parts, link: LinkId, request: &Request, asked: Asked) {
        self.last_number += 1;
        self.asked.insert(self.last_number, asked);
        request.send(parts.relay, link, self.last_number);
    }

    /// Asks the store about a channel if there is a reason to, or else stops following it if there
    /// is none for that.
    fn bring_up_to_date(&mut self, parts: &mut Parts, name: ChannelName) -> Work {
        let channel = self.channels.get_mut(&name).expect("it is followed");
        match parts.pubsub.history.rule_for(&name) {
            Some(rule) => channel.rule = rule.retention,
            // Its views would get nothing more.
            None => self.to_close.extend(viewers_of(parts.pubsub, &name)),
        }
        if channel.is_renewing {
            return Work::NONE;
        }
        let mut groups = channel
            .leases
            .wanted(groups_of(parts.pubsub, parts.clients, &name));
        let work = Work::STEP * groups.iter().map(|group| group.members).sum();
        if self.is_stopping {
            groups.clear();
        }
        let opens = !channel.waiting.is_empty();
        let is_used = channel.visits > 0 || views_of(parts.pubsub, &name).next().is_some();
        let must_renew = channel.must_renew && (is_used || !channel.leases.told.is_empty());
        if !opens && !must_renew && groups == channel.leases.told {
            if channel.leases.are_congested() {
                self.next_tick.insert(name);
            } else if !is_used && !channel.is_reading {
                self.stop_following(parts, name);
            }
            return work;
        }

        // The answer has to come behind the start of the notes and the shares, or some could be
        // missed unnoticed. The store also takes a relay that is not listening to be gone.
        let request = Request::renew(&name, channel.rule, &self.name, &groups, opens);
        let is_listening =
            !is_used || parts.relay.subscriptions.missing_from(channel.reservation) == 0;
        let Some(link) = request.link(parts.relay).filter(|_| is_listening) else {
            self.next_tick.insert(name);
            return work;
        };
        let waiting = std::mem::take(&mut channel.waiting);
        channel.leases.told = groups;
        channel.is_renewing = true;
        channel.must_renew = false;
        self.renewals.remove(&(channel.renew_at, name.clone()));
        channel.renew_at = parts.clients.now + channel.time_between_renewals();
        self.renewals.insert((channel.renew_at, name.clone()));
        let channel = name;
        self.ask(parts, link, &request, Asked::Renewal { channel, waiting });
        work
    }

    fn stop_following(&mut self, parts: &mut Parts, name: ChannelName) {
        let channel = self.channels.remove(&name).expect("it is followed");
        self.channel_memory -= memory_for(&name);
        self.renewals.remove(&(channel.renew_at, name));
        parts.relay.subscriptions.release(channel.reservation);
        self.readers.close_mirror(channel.mirror);
    }

    fn ask_for_page(&mut self, parts: &mut Parts, wanted: Wanted) {
        let name = wanted.channel;
        let channel = self.channel(&name);
        if std::mem::replace(&mut channel.is_reading, true) {
            return;
        }
        let Wanted { after, through, .. } = wanted;
        let request = Request::read(&name, after, through, channel.largest);
        let Some(link) = request.link(parts.relay) else {
            return self.stalled_reads.push(name);
        };
        self.pages_asked += 1;
        let channel = name;
        self.ask(parts, link, &request, Asked::Page { channel, after });
    }

    pub(super) fn end_reading(&mut self, parts: &mut Parts, name: &[u8]) {
        let channel = self.channel(name);
        channel.is_reading = false;
        let mirror = channel.mirror;
        self.readers.end_reading(parts.clients, mirror);
        self.look_at(name);
    }

    /// Asks for one of the gaps that are owed. Returns whether there was one to ask for.
    pub fn ask_for_gap(&mut self, parts: &mut Parts) -> bool {
        let history = &mut parts.pubsub.history;
        let has_room = self.asked.len() < MOST_REQUESTS;
        let owed = has_room.then(|| self.tally.next_owed_gap());
        let Some(name) = owed.flatten() else {
            return false;
        };
        // The store's own writes cause keyspace notifications, whose gaps would cause more.
        let is_notification = name.starts_with(b"__key") && !self.channels.contains_key(&*name);
        if let Some(rule) = history.rule_for(&name).filter(|_| !is_notification) {
            let request = Request::gap(&name, rule.retention);
            match request.link(parts.relay) {
                Some(link) => self.ask(parts, link, &request, Asked::Gap(name)),
                None => self.stalled_gaps.push(name),
            }
        }
        true
    }

    /// To be called often, since no message counts as unkept until this has seen the subscription.
    pub fn follow_link(&mut self, parts: &mut Parts) {
        let relay = &*parts.relay;
        let tally = &mut self.tally;
        if !tally.is_complete {
            let kind = if relay.topology.is_cluster() {
                Kind::Channel
            } else {
                Kind::Shard
            };
            tally.is_complete =
                relay.topology.is_up() && relay.subscriptions.is_live(kind, ANNOUNCEMENTS);
        }
        let is_doubtful = matches!(self.fitness, Fitness::Unknown | Fitness::Unfit);
        if is_doubtful && relay.topology.is_up() && parts.clients.now >= self.next_check {
            let request = Request::check();
            if let Some(link) = request.link(relay) {
                self.next_check = parts.clients.now + BETWEEN_WARNINGS;
                self.ask(parts, link, &request, Asked::Check);
            }
        }
    }

    /// Lets time pass. It is due about ten times a second.
    pub fn tick(&mut self, parts: &mut Parts) {
        let now = parts.clients.now;
        while let Some((due, name)) = self.renewals.first().cloned()
            && due <= now
        {
            self.renewals.pop_first();
            self.doubt(&name);
        }
        for name in std::mem::take(&mut self.next_tick) {
            self.look_at(&name);
        }
        for name in std::mem::take(&mut self.stalled_reads) {
            self.end_reading(parts, &name);
        }
        self.tally.tick(now);
        for name in std::mem::take(&mut self.stalled_gaps) {
            self.tally.owe_gap(&name);
        }
        if now >= self.next_warning
            && let Some(channel) = self.unkept_on.take()
        {
            self.next_warning = now + BETWEEN_WARNINGS;
            warn!(
                "A message on \"{:.200}\" reached the upstream without being kept, so its readers \
                 get a gap. Publish through a relay, or with keep.lua",
                channel.escape_ascii().to_string()
            );
        }
    }
}
