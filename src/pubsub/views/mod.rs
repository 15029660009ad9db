//! Other names for a channel. Redis has nothing like them.
//!
//! A *view* is a name such as `__last__:news`, whose subscribers get the messages of the *real
//! channel* `news` in some special way. [History](super::history) and [queue groups](super::groups)
//! are both reached through views.
//!
//! A view is a topic in `pubsub_channels` like any other, so subscribing, counting and leaving need
//! no code of their own. It is tied to its real channel's topic, where a publish finds it without
//! a second lookup.
//!
//! Invariants:
//! - A topic is a view exactly if its name parses as one under the current [`Prefixes`].
//! - A real channel has a topic for as long as it has a view, even with no subscriber of its own.

mod deliver;
mod envelope;
mod name;
mod questions;
mod subscribe;

use std::collections::BTreeMap;

use super::PubSub;
use crate::adlist::{Linked, Links, List};
use crate::arena::{Arena, Index};
use crate::client::Kind;
pub use envelope::{Envelope, Payload};
pub use name::{Form, Prefixes, ViewName};

/// Marks the list of one channel's views.
pub struct OfChannel;

pub struct View {
    pub form: Form,
    /// Its own entry in `pubsub_channels`.
    pub topic: Index,
    /// Its real channel's entry.
    pub channel: Index,
    /// In a group, the subscription whose turn is next. `None` is the first.
    pub turn: Option<Index>,
    of_channel: Links,
}

impl Linked<OfChannel> for View {
    fn links(&self) -> &Links {
        &self.of_channel
    }

    fn links_mut(&mut self) -> &mut Links {
        &mut self.of_channel
    }
}

/// What a channel has while it has views.
#[derive(Default)]
pub struct Viewed {
    /// Oldest first.
    pub views: List<OfChannel>,
    /// How many of them read its history, and its log while any does.
    pub history_views: usize,
    pub log: Option<Index>,
}

#[derive(Default)]
pub struct Views {
    pub prefixes: Prefixes,
    pub nodes: Arena<View>,
    /// What [`Topic::viewed`](super::Topic::viewed) points at.
    pub viewed: Arena<Viewed>,
    /// From a view's entry in `pubsub_channels` to its node.
    pub by_topic: BTreeMap<Index, Index>,
    /// How many of the `distinct_patterns` are `__last__:GLOB`. Those are tied to nothing: the
    /// pattern index knows them by their GLOB.
    pub patterns: usize,
    pub counts: ViewCounts,
}

/// For INFO.
#[derive(Debug, Default, PartialEq)]
pub struct ViewCounts {
    pub groups: usize,
    pub group_members: usize,
    pub history_subscriptions: usize,
}

impl ViewCounts {
    pub fn subscriptions_mut(&mut self, form: Form) -> &mut usize {
        match form {
            Form::Group => &mut self.group_members,
            Form::Last | Form::Since => &mut self.history_subscriptions,
        }
    }
}

impl View {
    pub fn new(form: Form, topic: Index, channel: Index) -> Self {
        Self {
            form,
            topic,
            channel,
            turn: None,
            of_channel: Links::default(),
        }
    }

    /// The next view of its channel.
    pub fn next(&self) -> Option<Index> {
        self.of_channel.next()
    }
}

impl Views {
    /// The views of a channel, given its [`Topic::viewed`](super::Topic::viewed).
    pub fn of(&self, viewed: Option<Index>) -> impl Iterator<Item = &View> + use<'_> {
        let lists = viewed.map(|viewed| &self.viewed[viewed].views);
        lists.into_iter().flat_map(|list| list.iter(&self.nodes))
    }
}

impl PubSub {
    /// `name` taken apart, if it is a view's.
    #[inline]
    pub fn view_name<'a>(&self, kind: Kind, name: &'a [u8]) -> Option<ViewName<'a>> {
        let view = self.views.prefixes.parse(name);
        view.filter(|_| kind == Kind::Channel)
    }

    /// The topic whose messages a subscription to `name` gets.
    #[inline]
    pub fn real_name<'a>(&self, kind: Kind, name: &'a [u8]) -> &'a [u8] {
        self.views.prefixes.real_name(kind, name)
    }

    #[inline]
    pub fn prefixes(&self) -> Prefixes {
        self.views.prefixes
    }
}
