//! Publishes that the upstream keeps: they go up as calls of `keep.lua`.
//!
//! A call carries the script's text. That costs the upstream a hash, but nothing has to be loaded
//! first, and no restart or SCRIPT FLUSH can make a call fail and lose its place in the order.

use std::ops::Range;
use std::sync::LazyLock;

use crate::config::Retention;
use crate::relay::link::{Limit, Limits, Load, frame_cost, request_cost};

/// The channel on which the script announces the messages that it keeps. All its names begin so.
pub const ANNOUNCEMENTS: &[u8] = b"__aecast__:history";
/// The braces put a channel's names in one slot of a Cluster, and the `#` keeps them from being empty.
const BEFORE_CHANNEL: &[u8] = b"__aecast__:history:{#";
/// As much of the upstream's error is passed on.
const QUOTED_BYTES: usize = 200;

static KEEP: LazyLock<Vec<u8>> = LazyLock::new(|| compact(include_str!("keep.lua")));

/// Where the upstream keeps one channel.
pub struct Keys {
    /// It is also the name of the shard channel for readers.
    pub stream: Vec<u8>,
    pub state: Vec<u8>,
}

impl Keys {
    pub fn of(channel: &[u8]) -> Self {
        let stream = [BEFORE_CHANNEL, channel, b"}"].concat();
        let state = [&stream[..], b":state"].concat();
        Self { stream, state }
    }

    /// The shard channel on which a relay gets its groups' shares.
    pub fn inbox(&self, relay: &str) -> Vec<u8> {
        [&self.stream, &b":"[..], relay.as_bytes()].concat()
    }

    pub fn channel_of_stream(name: &[u8]) -> Option<&[u8]> {
        name.strip_prefix(BEFORE_CHANNEL)?.strip_suffix(b"}")
    }

    pub fn channel_of_inbox<'a>(name: &'a [u8], relay: &str) -> Option<&'a [u8]> {
        Self::channel_of_stream(name.strip_suffix(relay.as_bytes())?.strip_suffix(b":")?)
    }
}

/// A call of the script for one channel, but for its payloads.
pub struct Keep<'a> {
    keys: Keys,
    channel: &'a [u8],
    count: String,
    seconds: String,
}

impl<'a> Keep<'a> {
    pub fn new(channel: &'a [u8], rule: Retention) -> Self {
        Self {
            keys: Keys::of(channel),
            channel,
            count: rule.count.to_string(),
            seconds: rule.seconds.to_string(),
        }
    }

    pub fn script() -> &'static [u8] {
        &KEEP
    }

    /// The whole request.
    pub fn words<'b>(&'b self, payloads: impl IntoIterator<Item = &'b [u8]>) -> Vec<&'b [u8]> {
        let Keys { stream, state } = &self.keys;
        let mut words = vec![b"EVAL", Self::script(), b"2", stream, state, self.channel];
        words.extend([self.count.as_bytes(), self.seconds.as_bytes()]);
        words.extend(payloads);
        words
    }

    /// One request that does the work of several calls, each of which is given by its [`Self::words`].
    /// `lengths` is room for the numbers that it needs.
    pub fn join<'b>(calls: &[Vec<&'b [u8]>], lengths: &'b mut Vec<String>) -> Vec<&'b [u8]> {
        const KEYS: Range<usize> = 3..5;
        lengths.push((calls.len() * KEYS.len()).to_string());
        lengths.extend(calls.iter().map(|call| (call.len() - KEYS.end).to_string()));

        let mut words = vec![b"EVAL", Self::script(), lengths[0].as_bytes()];
        words.extend(calls.iter().flat_map(|call| &call[KEYS]));
        for (call, length) in calls.iter().zip(&lengths[1..]) {
            words.push(length.as_bytes());
            words.extend(&call[KEYS.end..]);
        }
        words
    }

    /// What a call adds to the load of the plain publishes. A message also comes down for the
    /// readers, and for a group. The room that the window leaves has to do for further groups.
    pub fn extra_load<'b>(
        channel: &[u8],
        payloads: impl Iterator<Item = &'b [u8]>,
        limits: &Limits,
    ) -> Result<Load, Limit> {
        let key_bytes = BEFORE_CHANNEL.len() + channel.len() + "}:state".len();
        let note_bytes = key_bytes + payloads.map(|it| request_cost(it.len())).sum::<usize>();
        let load = Load {
            request_bytes: request_cost(KEEP.len()) + 2 * request_cost(key_bytes),
            echo_bytes: frame_cost(key_bytes) + 2 * frame_cost(note_bytes),
        };
        // Whoever listens here, another relay may get all four copies.
        let echo_bytes = 2 * load.echo_bytes;
        limits.check(key_bytes, Load { echo_bytes, ..load })?;
        Ok(load)
    }
}

/// A script without its comments and indentation, which the upstream would hash at every call.
pub fn compact(script: &str) -> Vec<u8> {
    let lines = script.lines().map(str::trim);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with("--"));
    Vec::from_iter(code).join("\n").into()
}

/// The upstream's error to a script, in words for someone who has asked for no script. It keeps
/// its code, by which libraries tell errors apart.
pub fn store_error(error: &[u8]) -> Vec<u8> {
    let error = String::from_utf8_lossy(&error[..error.len().min(QUOTED_BYTES)]);
    let error = error.replace(char::is_control, " ");
    let (code, reason) = error.split_once(' ').unwrap_or(("ERR", &error));
    let advice = match code {
        "ERR" | "NOPERM" => "needs Redis 7 or Valkey, and rights there. The upstream says",
        _ => "has been refused",
    };
    format!("{code} history-store upstream {advice}: {reason}").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash_slot::slot_of;

    #[test]
    fn the_names_of_any_channel_share_a_slot_and_lead_back_to_it() {
        for channel in ["a", "", "}", "{a}", "a}:state", "a}:1f"].map(str::as_bytes) {
            let keys = Keys::of(channel);
            let inbox = keys.inbox("1f");
            let slots = [&keys.state, &inbox].map(|name| slot_of(name));
            assert_eq!(slots, [slot_of(&keys.stream); 2]);
            assert_eq!(Keys::channel_of_stream(&keys.stream), Some(channel));
            assert_eq!(Keys::channel_of_inbox(&inbox, "1f"), Some(channel));
            assert_eq!(Keys::channel_of_stream(&inbox), None);
        }
    }
}
