//! The names of views: `__last__:CHANNEL`, `__since__:ID:CHANNEL` and `__group__:NAME:CHANNEL`.

use crate::client::Kind;

const LAST: &[u8] = Form::Last.prefix();
const SINCE: &[u8] = Form::Since.prefix();
const GROUP: &[u8] = Form::Group.prefix();

/// Which prefixes mean something. With a feature off, its names are ordinary channels.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Prefixes {
    pub history: bool,
    pub groups: bool,
}

/// What a view makes of its channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Last,
    Since,
    Group,
}

impl Form {
    pub const fn prefix(self) -> &'static [u8] {
        match self {
            Self::Last => b"__last__:",
            Self::Since => b"__since__:",
            Self::Group => b"__group__:",
        }
    }

    /// What its readers get of a message's `stamp`: only `__since__` shows IDs.
    pub fn shown(self, stamp: &[u8]) -> &[u8] {
        if self == Self::Since { stamp } else { &[] }
    }
}

/// A view's name, taken apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ViewName<'a> {
    pub form: Form,
    /// The ID or the group's name. Empty for `Last`.
    pub argument: &'a [u8],
    pub channel: &'a [u8],
}

impl Prefixes {
    #[inline]
    pub fn any(self) -> bool {
        self.history || self.groups
    }

    /// The form that `name` begins as, and the rest of it.
    #[inline]
    pub fn strip(self, name: &[u8]) -> Option<(Form, &[u8])> {
        if !self.any() || !name.starts_with(b"__") {
            return None;
        }
        let forms = [
            (self.history, LAST, Form::Last),
            (self.history, SINCE, Form::Since),
            (self.groups, GROUP, Form::Group),
        ];
        forms.into_iter().find_map(|(is_on, prefix, form)| {
            let rest = name.strip_prefix(prefix).filter(|_| is_on)?;
            Some((form, rest))
        })
    }

    /// Whether `name` belongs to a feature that is on, well formed or not.
    #[inline]
    pub fn reserve(self, name: &[u8]) -> bool {
        self.strip(name).is_some()
    }

    /// `None` for an ordinary channel, and for a name that stops short of its channel.
    #[inline]
    pub fn parse(self, name: &[u8]) -> Option<ViewName<'_>> {
        let (form, rest) = self.strip(name)?;
        let (argument, channel) = if form == Form::Last {
            (&[][..], rest)
        } else {
            let colon = memchr::memchr(b':', rest)?;
            (&rest[..colon], &rest[colon + 1..])
        };
        Some(ViewName {
            form,
            argument,
            channel,
        })
    }

    /// The channel whose messages a subscription to `name` gets.
    #[inline]
    pub fn real_channel(self, name: &[u8]) -> &[u8] {
        self.parse(name).map_or(name, |view| view.channel)
    }

    /// The topic whose messages a subscription to `name` gets.
    #[inline(always)]
    pub fn real_name(self, kind: Kind, name: &[u8]) -> &[u8] {
        match kind {
            _ if !self.any() => name,
            Kind::Channel => self.real_channel(name),
            Kind::Pattern if self.history => name.strip_prefix(LAST).unwrap_or(name),
            Kind::Pattern | Kind::Shard => name,
        }
    }

    /// Whether a subscription to `name` means the same under `other` prefixes.
    pub fn agree_on(self, other: Self, name: &[u8]) -> bool {
        let names = [name, self.real_channel(name)];
        names.iter().all(|it| self.reserve(it) == other.reserve(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_its_channel() {
        let prefixes = Prefixes {
            history: true,
            groups: true,
        };
        let cases = [
            ("__last__:a:b", "a:b", "a channel may have colons"),
            ("__since__:0:a:b", "a:b", "an ID has none"),
            ("__group__:g:a:b", "a:b", "nor has a group's name"),
            ("__group__:g:", "", "the empty channel is one"),
            ("__group__:g", "__group__:g", "no channel is named"),
            ("__last__:__last__:a", "__last__:a", "one prefix comes off"),
            ("__LAST__:a", "__LAST__:a", "case counts"),
        ];
        for (name, channel, why) in cases {
            let name = name.as_bytes();
            assert_eq!(prefixes.real_channel(name), channel.as_bytes(), "{why}");
            assert_eq!(Prefixes::default().real_channel(name), name);
        }
    }
}
