//! The table of channels, patterns and shard channels that are wanted here or held upstream.

use std::ops;

use crate::arena::Index;
use crate::client::Kind;
use crate::dict::{Dict, Seed};
use crate::name::Name;
use crate::pubsub::PatternIndex;
use crate::relay::link::{LinkId, frame_cost};
use crate::stringmatch::{Passes, literal_prefix};

/// An echo that cannot be longer than this is not worth working out.
const SHORT_ECHO: usize = 4096;
/// The most that `+QUEUED` and the count take.
const REPLY_BYTES: usize = 24;
/// How the channels begin on which Redis announces changes of keys.
const KEY_EVENTS: &[u8] = b"__key";

/// A topic's entry in the dict of its kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub index: Index,
}

/// How far a topic's own subscription has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Unasked,
    /// There is no link for it.
    Unrouted,
    /// It is in the link's `to_subscribe`.
    Unsent(LinkId),
    /// The serial number tells its reply from that to an earlier request for the same name.
    Sent(LinkId, u64),
    Confirmed(LinkId),
    Refused(LinkId),
}

impl State {
    pub fn link(self) -> Option<LinkId> {
        match self {
            Self::Unasked | Self::Unrouted => None,
            Self::Unsent(id) | Self::Sent(id, _) | Self::Confirmed(id) | Self::Refused(id) => {
                Some(id)
            }
        }
    }

    /// The link on which the upstream has it, or will by the time that it reads a further request.
    pub fn held_on(self) -> Option<LinkId> {
        match self {
            Self::Sent(id, _) | Self::Confirmed(id) => Some(id),
            _ => None,
        }
    }
}

pub struct Topic {
    /// It has a local subscriber, or a command is about to subscribe to it.
    pub is_wanted: bool,
    /// It is a pattern that stands in for others.
    pub is_cover: bool,
    pub state: State,
    /// The link on which a wanted topic's messages arrive, by its own subscription or by a cover.
    pub live_on: Option<LinkId>,
    /// The link on which the upstream counts it, at this point of its stream: from the answer to a
    /// SUBSCRIBE until that to the UNSUBSCRIBE, whatever the relay has come to want meanwhile.
    pub counted_on: Option<LinkId>,
    /// For a pattern, the number of the last message that came by it.
    pub last_message: u64,
}

impl Topic {
    /// Whether the upstream may send messages by it.
    fn is_held(&self) -> bool {
        self.state.held_on().is_some() || self.counted_on.is_some()
    }
}

#[derive(Default)]
pub struct TopicCounts {
    pub unrouted: usize,
    pub confirmed: usize,
    /// Those of the confirmed for which [`may_hear_key_events`] holds.
    pub hearing_key_events: usize,
    pub unconfirmed_patterns: usize,
    /// Those that are wanted, and not live.
    pub pending: usize,
}

/// The patterns that the upstream holds. Each can bring a copy of a message.
#[derive(Default)]
struct HeldPatterns {
    index: PatternIndex,
    count: usize,
    bytes: usize,
    passes: Passes,
    matches: Vec<Index>,
}

pub struct Topics {
    /// By [`Kind`].
    dicts: [Dict<Name, Topic>; 3],
    held: HeldPatterns,
    pub counts: TopicCounts,
    /// Rises when a pattern is joined or left upstream, or loses its last subscriber here.
    pub pattern_changes: u64,
    last_serial: u64,
}

impl Topics {
    pub fn new(seed: &Seed) -> Self {
        Self {
            dicts: Kind::ALL.map(|_| Dict::new(seed)),
            held: HeldPatterns::default(),
            counts: TopicCounts::default(),
            pattern_changes: 0,
            last_serial: 0,
        }
    }

    /// About how many bytes they take. A pattern may be in the index too.
    pub fn memory(&self) -> usize {
        let [channels, patterns, shards] = self.dicts.each_ref().map(Dict::memory);
        channels + 2 * patterns + shards
    }

    pub fn name(&self, key: Key) -> &[u8] {
        self.dicts[key.kind as usize][key.index].key()
    }

    pub fn find(&self, kind: Kind, name: &[u8]) -> Option<Key> {
        let index = self.dicts[kind as usize].peek(name)?;
        Some(Key { kind, index })
    }

    /// The topic with the lowest index from `key` on, which need not be in use.
    pub fn first_from(&self, key: Key) -> Option<Key> {
        let index = self.dicts[key.kind as usize].first_from(key.index)?;
        Some(Key { index, ..key })
    }

    /// The topic, if `link` has confirmed its own subscription.
    pub fn confirmed_on(&mut self, link: LinkId, kind: Kind, name: &[u8]) -> Option<&mut Topic> {
        let key = self.find(kind, name)?;
        Some(&mut self[key]).filter(|topic| topic.state == State::Confirmed(link))
    }

    /// Whether `link` has confirmed a shard channel.
    pub fn has_shard_channel(&self, link: LinkId, name: &[u8]) -> bool {
        let key = self.find(Kind::Shard, name);
        key.is_some_and(|key| self[key].state == State::Confirmed(link))
    }

    /// Finds a topic, or adds one that is not needed for anything yet.
    pub fn add(&mut self, kind: Kind, name: &[u8]) -> Key {
        let new = || Topic {
            is_wanted: false,
            is_cover: false,
            state: State::Unasked,
            live_on: None,
            counted_on: None,
            last_message: 0,
        };
        let (index, _) = self.dicts[kind as usize].find_or_add(name.into(), new);
        Key { kind, index }
    }

    pub fn delete(&mut self, key: Key) {
        self.dicts[key.kind as usize].delete(key.index);
    }

    /// Lets an idle dict finish a resize.
    pub fn rehash(&mut self) {
        const STEPS: usize = 2000;
        self.dicts.iter_mut().for_each(|dict| dict.rehash(STEPS));
    }

    pub fn new_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// The one place where a state changes, so that the counts and the held patterns follow it.
    pub fn set_state(&mut self, key: Key, new: State) {
        let was_held = self[key].is_held();
        let old = std::mem::replace(&mut self[key].state, new);
        let recount = |count: &mut usize, applies: fn(State) -> bool| {
            *count = *count + usize::from(applies(new)) - usize::from(applies(old));
        };
        recount(&mut self.counts.unrouted, |it| it == State::Unrouted);
        let is_confirmed = |it| matches!(it, State::Confirmed(_));
        recount(&mut self.counts.confirmed, is_confirmed);
        if may_hear_key_events(key.kind, self.name(key)) {
            recount(&mut self.counts.hearing_key_events, is_confirmed);
        }
        if key.kind != Kind::Pattern {
            return;
        }
        recount(&mut self.counts.unconfirmed_patterns, |it| {
            matches!(it, State::Unrouted | State::Unsent(_) | State::Sent(..))
        });
        self.follow_pattern(key, was_held);
    }

    pub fn set_counted(&mut self, key: Key, link: Option<LinkId>) {
        let was_held = self[key].is_held();
        self[key].counted_on = link;
        if key.kind == Kind::Pattern {
            self.follow_pattern(key, was_held);
        }
    }

    fn follow_pattern(&mut self, key: Key, was_held: bool) {
        self.pattern_changes += 1;
        let is_held = self[key].is_held();
        let pattern = self.dicts[Kind::Pattern as usize][key.index].key();
        match (was_held, is_held) {
            (false, true) => {
                self.held.count += 1;
                self.held.index.insert(key.index, pattern);
                self.held.bytes += pattern.len();
                self.held.passes += Passes::of(pattern);
            }
            (true, false) => {
                self.held.count -= 1;
                self.held.index.remove(key.index, pattern);
                self.held.bytes -= pattern.len();
                self.held.passes -= Passes::of(pattern);
            }
            _ => {}
        }
    }

    /// Whether the upstream still counts the link for a topic that is no longer wanted.
    pub fn is_being_left(&self, kind: Kind, name: &[u8]) -> bool {
        let topic = self.find(kind, name).map(|key| &self[key]);
        topic.is_some_and(|topic| topic.counted_on.is_some() && !topic.is_wanted)
    }

    /// How many of the receivers that the upstream counts for a publish are this relay's link.
    pub fn copies(&mut self, kind: Kind, channel: &[u8]) -> usize {
        let own = self.find(kind, channel);
        let is_counted = |topic: &Topic| topic.counted_on.is_some();
        let own_copy = usize::from(own.is_some_and(|key| is_counted(&self[key])));
        own_copy + self.count_patterns(kind, channel, is_counted)
    }

    /// The copies that come by patterns which are neither being joined nor being left.
    pub fn steady_copies(&mut self, kind: Kind, channel: &[u8]) -> usize {
        self.count_patterns(kind, channel, |it| matches!(it.state, State::Confirmed(_)))
    }

    /// Whether a message can come by more than one pattern.
    #[inline]
    pub fn may_overlap(&self) -> bool {
        self.held.count > 1
    }

    /// Whether one on this channel does.
    pub fn overlap_on(&mut self, kind: Kind, channel: &[u8]) -> bool {
        self.count_patterns(kind, channel, |_| true) > 1
    }

    fn count_patterns(&mut self, kind: Kind, channel: &[u8], counts: fn(&Topic) -> bool) -> usize {
        // Where the patterns cost too much to try, the count comes out high, and so never 0.
        if kind != Kind::Channel || self.held.count == 0 || !self.held.passes.can_afford(channel) {
            return 0;
        }
        let HeldPatterns { index, matches, .. } = &mut self.held;
        index.find_matches(channel, matches);
        let patterns = &self.dicts[Kind::Pattern as usize];
        let matches = matches.drain(..).map(|pattern| &patterns[pattern].value);
        matches.filter(|topic| counts(topic)).count()
    }

    /// [`Self::exact_echo`], or more if that is short anyway. It will do for waiting, but a sum of
    /// many is no reason to refuse them.
    #[inline]
    pub fn echo(&mut self, kind: Kind, channel: &[u8], bytes: usize) -> usize {
        match self.worst_echo(bytes) {
            short @ ..SHORT_ECHO => short,
            _ => self.exact_echo(kind, channel, bytes),
        }
    }

    /// The most that the upstream sends back for a publish with `bytes` of channel and payload.
    pub fn exact_echo(&mut self, kind: Kind, channel: &[u8], bytes: usize) -> usize {
        if kind == Kind::Channel && !self.held.passes.can_afford(channel) {
            return self.worst_echo(bytes);
        }
        REPLY_BYTES + self.copies_cost(kind, channel, bytes)
    }

    /// The same for a channel that is not known, and may match every pattern.
    #[inline]
    pub fn worst_echo(&self, bytes: usize) -> usize {
        REPLY_BYTES + frame_cost(bytes) * (1 + self.held.count) + self.held.bytes
    }

    fn copies_cost(&mut self, kind: Kind, channel: &[u8], bytes: usize) -> usize {
        let own = self.find(kind, channel);
        let is_held = own.is_some_and(|key| self[key].is_held());
        let mut cost = if is_held { frame_cost(bytes) } else { 0 };
        if kind == Kind::Channel {
            let HeldPatterns { index, matches, .. } = &mut self.held;
            index.find_matches(channel, matches);
            for pattern in matches.drain(..) {
                let pattern = self.dicts[Kind::Pattern as usize][pattern].key();
                cost += frame_cost(pattern.len() + bytes);
            }
        }
        cost
    }
}

/// Whether a subscription may bring Redis's announcements, which any data command can cause.
pub fn may_hear_key_events(kind: Kind, name: &[u8]) -> bool {
    if kind != Kind::Pattern {
        return name.starts_with(KEY_EVENTS);
    }
    literal_prefix(name)
        .zip(KEY_EVENTS)
        .all(|(byte, &wanted)| byte == wanted)
}

impl ops::Index<Key> for Topics {
    type Output = Topic;

    fn index(&self, key: Key) -> &Topic {
        &self.dicts[key.kind as usize][key.index].value
    }
}

impl ops::IndexMut<Key> for Topics {
    fn index_mut(&mut self, key: Key) -> &mut Topic {
        &mut self.dicts[key.kind as usize][key.index].value
    }
}
