//! The requests that the clients of a run make.

use fastrand::Rng;

use super::model::{Bytes, Client, Model};
use super::scenario::{CHANNELS, ERA, PATTERNS, RULES, Scenario, one_of};
use crate::client::Kind;
use crate::time::MILLISECOND;

/// A request's bytes. A few are inline, and a few have other bytes where Redis does not check for
/// a line's end: those must never reach a subscriber.
pub fn encode(words: &[Bytes], random: &mut Rng) -> Bytes {
    let is_plain = |word: &Bytes| !word.is_empty() && word.iter().all(u8::is_ascii_graphic);
    if random.u8(..50) == 0 && words.iter().all(is_plain) {
        return [words.join(&b' '), "\r\n".into()].concat();
    }
    let mut or_odd = |odd: &'static str| if random.u16(..300) == 0 { odd } else { "\r\n" };
    let mut bytes = Bytes::from(format!("*{}{}", words.len(), or_odd("\r?")));
    for word in words {
        bytes.extend_from_slice(format!("${}{}", word.len(), or_odd("\r?")).as_bytes());
        bytes.extend_from_slice(word);
        bytes.extend_from_slice(or_odd("??").as_bytes());
    }
    bytes
}

/// What a client mostly does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Subscriber,
    Publisher,
    /// It speaks RESP3, and publishes while it is subscribed.
    Both,
}

/// Writes one client's next requests.
pub struct Author<'a> {
    pub scenario: &'a Scenario,
    pub random: &'a mut Rng,
    /// Where it finds the IDs of clients, and those of messages.
    pub model: &'a Model,
    pub requests: Vec<Vec<Bytes>>,
}

impl Author<'_> {
    pub fn greet(&mut self, role: Role) {
        if role == Role::Both || self.one_in(3) {
            self.say("hello 3");
        }
        if self.scenario.acl && self.one_in(2) {
            self.set_user();
            self.say("auth guest x");
        }
        if role != Role::Publisher {
            (0..self.random.u8(1..4)).for_each(|_| self.change_subscriptions("subscribe"));
        }
    }

    pub fn go_on(&mut self, role: Role) {
        let role = if self.one_in(30) { Role::Both } else { role };
        match (role, self.random.u8(..20)) {
            (Role::Subscriber, 0..9) | (Role::Both, 0..3) => self.change_subscriptions("subscribe"),
            (Role::Subscriber, 9..14) | (Role::Both, 3..5) => {
                self.change_subscriptions("unsubscribe");
            }
            (Role::Subscriber, 14..19) => self.say("ping"),
            (_, 19) => self.miscellany(),
            (_, 18) => self.transaction(),
            (_, 17) => self.administer(),
            (_, 11..17) => self.burst(),
            _ => self.publish(),
        }
    }

    /// Publishes what takes `subscriber`'s backlog to `limit` or one byte short, then a bit more.
    pub fn fill_backlog(&mut self, subscriber: &Client, limit: usize) {
        let Some(channel) = subscriber.names[Kind::Channel as usize].front() else {
            return;
        };
        let framing = subscriber.push(&[b"message", channel, b""], 0).len() - 1;
        let size = |length: usize| framing + length.to_string().len() + length;
        let mut gap = limit.saturating_sub(subscriber.backlog.len() + self.random.usize(..2));
        // Only a full socket lets small messages add up.
        let mut lengths = vec![
            20;
            if subscriber.blocked {
                self.random.usize(..30)
            } else {
                0
            }
        ];
        lengths.truncate((gap / size(20)).saturating_sub(1));
        gap -= lengths.len() * size(20);
        let at = self.random.usize(..=lengths.len());
        lengths.splice(at..at, (0..gap).rev().find(|&length| size(length) <= gap));
        lengths.extend(vec![20; self.random.usize(..3)]);
        for length in lengths {
            let words = vec!["PUBLISH".into(), channel.clone(), self.payload(length)];
            self.requests.push(words);
        }
    }

    /// Makes a transaction of the requests so far, and of one whose reply may pass `limit`.
    pub fn put_in_transaction(&mut self, limit: usize) {
        self.requests.insert(0, vec!["multi".into()]);
        let at = self.random.usize(1..=self.requests.len());
        let length = self.random.usize(..2 * limit);
        let echo = vec!["echo".into(), self.payload(length)];
        self.requests.insert(at, echo);
        self.say("exec");
    }

    /// A transaction of publishes with about `bytes` of payload in all.
    pub fn large_transaction(&mut self, bytes: usize) {
        let count = one_of(self.random, &[3, 10, 100]);
        self.say("reset");
        self.say("multi");
        for _ in 0..count {
            let words = vec![
                "PUBLISH".into(),
                self.channel(),
                self.payload(bytes / count),
            ];
            self.requests.push(words);
        }
        self.say("exec");
    }

    fn transaction(&mut self) {
        self.say("multi");
        for _ in 0..self.random.u8(..6) {
            match self.random.u8(..10) {
                0 => self.change_subscriptions("subscribe"),
                1 => self.change_subscriptions("unsubscribe"),
                2 => self.miscellany(),
                3 => self.burst(),
                _ => self.publish(),
            }
        }
        let ending = if self.one_in(5) { "discard" } else { "exec" };
        self.say(ending);
    }

    fn change_subscriptions(&mut self, verb: &str) {
        let Scenario {
            patterns,
            fillers,
            giants,
            ..
        } = *self.scenario;
        let prefix = one_of(
            self.random,
            &["", "", "", "s", if patterns > 0 { "p" } else { "" }],
        );
        let mut words = vec![format!("{prefix}{verb}").into()];
        if verb == "unsubscribe" && self.one_in(4) {
            return self.requests.push(words);
        }
        if self.one_in(if giants { 4 } else { 8 }) {
            let most = if prefix == "p" {
                fillers.min(30)
            } else {
                fillers
            };
            let first = if self.one_in(2) {
                0
            } else {
                self.random.usize(..most)
            };
            words.extend((first..most).map(|number| format!("f{number}").into()));
            // The rules may come to forbid just this one, while the list is being worked through.
            words.extend((prefix != "p").then(|| self.channel()));
        } else {
            for _ in 0..self.random.u8(1..4) {
                words.push(match prefix {
                    "p" => one_of(self.random, &PATTERNS[..patterns]).into(),
                    _ if self.scenario.events && self.one_in(5) => {
                        one_of(self.random, &["__pubsub__:occupied", "__pubsub__:vacated"]).into()
                    }
                    _ if self.is_time_for_view() => self.view(),
                    _ => self.channel(),
                });
            }
        }
        self.requests.push(words);
    }

    fn publish(&mut self) {
        let length = self.payload_length();
        let words = vec![self.publish_verb(), self.channel(), self.payload(length)];
        self.requests.push(words);
    }

    /// A pipeline of publishes that are alike, except that each part changes at its own rate and
    /// that another request may come between them.
    fn burst(&mut self) {
        let [verb_odds, channel_odds, length_odds, other_odds] =
            [[5, 99, 9999], [1, 12, 9999], [1, 12, 9999], [12, 99, 9999]]
                .map(|odds| one_of(self.random, &[odds[0], odds[1], odds[2], odds[2]]));
        let mut verb = self.publish_verb();
        let mut channel = self.channel();
        let mut length = self.payload_length();
        let mut room = 3 * self.scenario.largest_payload;
        room = room.max(40_000);
        let longest = one_of(self.random, &[4, 20, 70, 400]);
        for _ in 0..self.random.usize(2..=longest) {
            self.one_in(verb_odds).then(|| verb = self.publish_verb());
            self.one_in(channel_odds).then(|| channel = self.channel());
            self.one_in(length_odds)
                .then(|| length = self.payload_length());
            if self.one_in(other_odds) {
                match self.random.u8(..4) {
                    0 => self
                        .requests
                        .push(vec!["subscribe".into(), channel.clone()]),
                    1 => self
                        .requests
                        .push(vec!["unsubscribe".into(), channel.clone()]),
                    _ => self.say_one_of(&["client reply skip", "ping", "", "PUBLISH news.a"]),
                }
            }
            let payload = self.payload(length);
            self.requests
                .push(vec![verb.clone(), channel.clone(), payload]);
            let Some(left) = room.checked_sub(length) else {
                break;
            };
            room = left;
        }
    }

    fn miscellany(&mut self) {
        match self.random.u8(..12) {
            0 => self.say_one_of(&["quit", "reset", "reset"]),
            1 => self.say_one_of(&["hello 2", "hello 3", "hello 3"]),
            2 => self.say_one_of(&["nosuch", "publish a", "exec", "discard", ""]),
            3 => self.say_one_of(&["client reply off", "client reply skip"]),
            4 | 5 => self.say("client reply on"),
            6 if self.scenario.acl => self.say("auth guest x"),
            7 if self.scenario.acl => self.set_user(),
            8 => {
                let clients = self.model.clients.len();
                let victim = clients + 1 - self.random.usize(..=clients.min(8));
                self.say(&format!("client kill id {victim} skipme no"));
            }
            _ => {
                let length = self.random.usize(..=self.scenario.largest_payload);
                let words = vec![
                    one_of(self.random, &["echo", "ping"]).into(),
                    self.payload(length),
                ];
                self.requests.push(words);
            }
        }
    }

    fn administer(&mut self) {
        let pause = format!("client pause {}", ERA / 2 / MILLISECOND);
        match self.random.u8(..10) {
            0 => self.say_one_of(&[
                "config set pattern-index no",
                "config set pattern-index yes",
            ]),
            1..4 if self.scenario.pauses => {
                let write = format!("{pause} write");
                let all = format!("{pause} all");
                self.say_one_of(&[&write, &write, &all, "client unpause", "client unpause"]);
            }
            4..7 if self.scenario.acl => self.set_user(),
            7 if self.scenario.acl => self.say("acl deluser guest"),
            _ if self.scenario.giants => self.say("reset"),
            8 => self.say("pubsub numpat"),
            _ => {
                let question = one_of(self.random, &["numsub", "numsub", "shardnumsub"]);
                let words = vec!["pubsub".into(), question.into(), self.channel()];
                self.requests.push(words);
            }
        }
    }

    fn set_user(&mut self) {
        let mut line = String::from("acl setuser guest reset on nopass +@all");
        for rule in RULES {
            line += &if self.one_in(6) {
                String::new()
            } else {
                format!(" {rule}")
            };
        }
        line += if self.one_in(6) { " -publish" } else { "" };
        self.say(&line);
    }

    fn publish_verb(&mut self) -> Bytes {
        one_of(
            self.random,
            &["PUBLISH", "PUBLISH", "PUBLISH", "publish", "SPUBLISH"],
        )
        .into()
    }

    fn channel(&mut self) -> Bytes {
        if self.one_in(30) {
            self.view()
        } else {
            self.real_channel()
        }
    }

    fn real_channel(&mut self) -> Bytes {
        if self.one_in(6) {
            return format!("f{}", self.random.usize(..self.scenario.fillers)).into();
        }
        one_of(self.random, &CHANNELS[..self.scenario.channels]).into()
    }

    /// With both features off, their names are now and then used as ordinary ones.
    fn is_time_for_view(&mut self) -> bool {
        let has_views = self.scenario.history.is_some() || self.scenario.groups;
        self.one_in(if has_views { 2 } else { 40 })
    }

    fn view(&mut self) -> Bytes {
        let channel = self.real_channel();
        let wants_group = self.scenario.history.is_none() || self.one_in(2);
        let prefix = match self.random.u8(..6) {
            _ if self.scenario.groups && wants_group => {
                format!("__group__:{}:", one_of(self.random, &["a", "a", "b"]))
            }
            0 | 1 => "__last__:".into(),
            2 => "__since__:0:".into(),
            3 => "__since__:other-2:".into(),
            _ => {
                let id = self.model.recent_id(&channel, self.random.u64(..8));
                format!("__since__:{}:", id.unwrap_or("0".into()))
            }
        };
        [prefix.into(), channel].concat()
    }

    fn payload_length(&mut self) -> usize {
        let largest = self.scenario.largest_payload;
        let most = one_of(self.random, &[12, 40, 200, 200, 2000, largest]);
        self.random.usize(..=most.min(largest))
    }

    /// No two are alike but the shortest, and the longer ones seem to contain requests.
    fn payload(&mut self, length: usize) -> Bytes {
        let unit = format!(
            "{:08x}\r\n*3\r\n$7\r\nPUBLISH\r\n$1\r\na\r\n",
            self.random.u32(..)
        );
        unit.repeat(length / unit.len() + 1)[..length].into()
    }

    fn say(&mut self, line: &str) {
        self.requests
            .push(line.split_whitespace().map(Bytes::from).collect());
    }

    fn say_one_of(&mut self, lines: &[&str]) {
        let line = one_of(self.random, lines);
        self.say(line);
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }
}
