//! Writes the requests of the relays' clients.
//!
//! Every request whose place in the order matters carries a [`Tag`], in a payload, a value or the
//! name of a key that does not exist. So the upstream's log shows whose it was, whichever road it took.

use fastrand::Rng;

use super::client::{Client, Farewell, Place, Stamp};
use super::scenario::{CHANNELS, PATTERNS, Scenario};
use crate::client::Kind;
use crate::sim::model::Words;
use crate::sim::redis::{PASSWORD, PUBLISHING_SCRIPT, verb_prefix};

/// The forms of PUBSUB that relays answer together.
pub const QUESTIONS: [&str; 4] = ["NUMSUB", "SHARDNUMSUB", "CHANNELS", "SHARDCHANNELS"];
const KEYS: [&str; 2] = ["k0", "k1"];
/// Payloads and stored values are padded with different bytes, so that each can be counted.
pub const PAYLOAD_PADDING: Padding = Padding('~');
pub const VALUE_PADDING: Padding = Padding('^');

pub struct Padding(char);

impl Padding {
    pub fn count_in(&self, bytes: &[u8]) -> usize {
        let is_padding = |byte: &&u8| **byte == self.0 as u8;
        bytes.iter().filter(is_padding).count()
    }

    fn times(&self, length: usize) -> String {
        self.0.to_string().repeat(length)
    }
}

/// Written as `#client.request/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub client: usize,
    pub request: usize,
}

impl Tag {
    pub fn of_word(word: &[u8]) -> Option<Self> {
        let word = word.strip_prefix(b"#")?;
        let end = word.iter().position(|&byte| byte == b'/')?;
        let (client, request) = str::from_utf8(&word[..end]).ok()?.split_once('.')?;
        Some(Self {
            client: client.parse().ok()?,
            request: request.parse().ok()?,
        })
    }

    pub fn of(words: &Words) -> Option<Self> {
        words.iter().find_map(|word| Self::of_word(word))
    }
}

/// What a client is like for all its life.
#[derive(Clone, Copy, Debug)]
pub struct Persona {
    user: &'static str,
    resp3: bool,
    uses_data: bool,
    tracks: bool,
}

impl Persona {
    pub const PLAIN: Self = Self {
        user: "default",
        resp3: true,
        uses_data: false,
        tracks: false,
    };

    pub fn new(scenario: &Scenario, random: &mut Rng) -> Self {
        let uses_data = scenario.passthrough && random.u8(..5) > 0;
        let user = match random.u8(..10) {
            0 if uses_data => "narrow",
            0..4 => "app",
            _ => "default",
        };
        let resp3 = random.u8(..5) > 0;
        Self {
            user,
            resp3,
            uses_data,
            tracks: uses_data && resp3 && random.u8(..3) == 0,
        }
    }

    /// Whether the relay has no reason of its own to refuse a request that is well formed.
    pub fn is_unhindered(&self) -> bool {
        self.resp3 && self.user != "narrow"
    }
}

pub struct Author<'a> {
    pub scenario: &'a Scenario,
    pub random: &'a mut Rng,
    pub client: &'a mut Client,
    pub persona: Persona,
    pub now: Stamp,
    pub is_queuing: bool,
}

impl Author<'_> {
    /// Sends a request. A `#` in it becomes its tag.
    pub fn say(&mut self, line: &str) {
        let tag = format!("#{}.{}/", self.client.number, self.client.requests.len());
        let line = line.replacen('#', &tag, 1);
        let words = Words::from_iter(line.split(' ').map(|word| word.as_bytes().into()));
        self.client.send(words, self.is_queuing, self.now);
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        self.random.choice(choices).unwrap()
    }

    fn may_publish(&self) -> bool {
        !self.scenario.has_output_limit || self.client.place == Place::Relay(0)
    }

    pub fn greet(&mut self) {
        let Persona { user, resp3, .. } = self.persona;
        self.client.uses_data |= self.persona.uses_data;
        let version = 2 + u8::from(resp3);
        match (user, self.random.bool()) {
            ("default", _) => self.say(&format!("HELLO {version}")),
            (_, true) => self.say(&format!("HELLO {version} AUTH {user} {PASSWORD}")),
            (_, false) => {
                self.say(&format!("AUTH {user} {PASSWORD}"));
                self.say(&format!("HELLO {version}"));
            }
        }
        // What libraries say as they connect.
        for line in ["CLIENT SETNAME name", "INFO keyspace"] {
            if self.persona.uses_data && self.random.bool() {
                self.say(line);
            }
        }
        if self.persona.tracks {
            self.say("CLIENT TRACKING ON");
        }
    }

    /// Sends a short pipeline, and may leave behind it.
    pub fn go_on(&mut self) {
        for _ in 0..self.random.choice([1, 1, 2, 4]).unwrap() {
            self.ask();
        }
        match self.random.u8(..100) {
            0 => {
                self.say("QUIT");
                self.client.leave(Farewell::Quit, self.now);
            }
            1 => self.client.leave(Farewell::HalfClose, self.now),
            2 => self.client.leave(Farewell::Close, self.now),
            3 => self.client.leave(Farewell::Reset, self.now),
            // The oracle cannot tell just when a RESET has ended the tracking.
            4 if !self.persona.tracks => {
                self.say("RESET");
                self.greet();
            }
            _ => {}
        }
    }

    /// Does what workers do all day: they write, and tell others of it.
    pub fn rush(&mut self) {
        for _ in 0..self.random.u8(1..6) {
            match (self.persona.uses_data, self.may_publish()) {
                (false, false) => self.ask(),
                (has_data, _) => self.transaction(has_data),
            }
        }
    }

    fn ask(&mut self) {
        let most = if self.persona.uses_data { 160 } else { 100 };
        match self.random.u8(..most) {
            0..30 if self.may_publish() => {
                (0..self.random.u8(1..5)).for_each(|_| self.publish());
            }
            30..40 if self.may_publish() => self.transaction(false),
            0..66 => self.change_subscriptions("SUBSCRIBE"),
            66..86 => self.change_subscriptions("UNSUBSCRIBE"),
            86..90 => self.say("PING"),
            90..93 => {
                let verb = self.pick(&QUESTIONS);
                self.ask_about_channels(verb);
            }
            93..96 => self.say("ECHO hello"),
            // A relay refuses such a user a name that may be a module's, and need not ask.
            96..100 if self.persona.user == "narrow" => {}
            96..100 => {
                self.client.uses_data |= self.scenario.passthrough;
                self.say("X");
            }
            100..130 => self.read_or_write(),
            130..145 => self.transaction(true),
            145..149 => {
                let key = self.pick(&KEYS);
                self.say(&format!("WATCH {key} #"));
            }
            149..151 => self.say("BLPOP jobs # 0"),
            151..155 => self.say("RPUSH jobs #"),
            _ => {
                let lines = ["SELECT 0", "SELECT 1", "UNWATCH", "INFO keyspace"];
                let line = self.pick(&lines);
                self.say(line);
            }
        }
    }

    /// The name of a view. A reader goes on from the last ID that the client has seen, now and then.
    fn view(&mut self) -> String {
        let prefix = self.pick(&["__since__:0:", "__since__:$:", "__last__:", "__group__:g:"]);
        let channel = self.pick(&["a", "b"]);
        let last_id = self.client.frames.iter().rev().find_map(|frame| {
            let [b"message", name, text] = frame.words()[..] else {
                return None;
            };
            let is_of_channel =
                name.starts_with(b"__since__") && name.ends_with(channel.as_bytes());
            is_of_channel.then(|| {
                String::from_utf8_lossy(text)
                    .split(' ')
                    .next()
                    .unwrap()
                    .to_owned()
            })
        });
        match last_id.filter(|_| self.random.u8(..4) == 0) {
            Some(id) => format!("__since__:{id}:{channel}"),
            None => format!("{prefix}{channel}"),
        }
    }

    pub fn ask_about_channels(&mut self, verb: &str) {
        match verb.ends_with("NUMSUB") {
            true => self.say(&format!("PUBSUB {verb} {}", CHANNELS.join(" "))),
            false => self.say(&format!("PUBSUB {verb}")),
        }
    }

    fn change_subscriptions(&mut self, verb: &str) {
        if self.scenario.has_store && self.random.u8(..4) > 0 {
            let view = self.view();
            return self.say(&format!("{verb} {view}"));
        }
        let kind = self.random.choice(Kind::ALL).unwrap();
        let mut line = format!("{}{verb}", verb_prefix(kind).to_uppercase());
        for _ in 0..self.random.u8(1..=3) {
            line += " ";
            line += match kind {
                Kind::Pattern => self.pick(&PATTERNS),
                Kind::Channel | Kind::Shard => self.pick(&CHANNELS),
            };
        }
        self.say(&line);
    }

    fn publish(&mut self) {
        let verb = self.pick(&["PUBLISH", "PUBLISH", "SPUBLISH"]);
        let channel = self.pick(&CHANNELS);
        let padding = PAYLOAD_PADDING.times(self.scenario.padding(self.random));
        self.say(&format!("{verb} {channel} #{padding}"));
    }

    fn read_or_write(&mut self) {
        let key = self.pick(&KEYS);
        match self.random.u8(..10) {
            0..2 if self.may_publish() => {
                let channel = self.pick(&CHANNELS);
                self.say(&format!("EVAL {PUBLISHING_SCRIPT} 0 {channel} #"));
            }
            0..6 => self.say(&format!("MGET {key} #")),
            _ => {
                let length = self.random.choice([0, 0, 0, 0, 300, 6000]).unwrap();
                self.say(&format!("SET {key} #{}", VALUE_PADDING.times(length)));
            }
        }
    }

    /// It has one name, or EXEC's array would have more items than it says.
    fn maybe_queue_a_change(&mut self, may_subscribe: bool) {
        if !may_subscribe || self.random.u8(..8) > 0 {
            return;
        }
        let verb = self.pick(&["SUBSCRIBE", "SUBSCRIBE", "UNSUBSCRIBE"]);
        let (prefix, name) = match self.random.bool() {
            true => ("", self.pick(&["a", "ab", "b"])),
            false => ("P", self.pick(&["a*", "ab*", "*b"])),
        };
        self.say(&format!("{prefix}{verb} {name}"));
    }

    fn transaction(&mut self, has_data: bool) {
        // A relay refuses it beside data, and a subscriber in RESP2 has no transactions.
        let earlier = self.client.requests.iter().rev();
        let is_watching = earlier
            .take_while(|it| !it.is("exec"))
            .any(|it| it.is("watch"));
        let may_subscribe = self.scenario.subscribes_in_transactions
            && self.persona.resp3
            && !(has_data || is_watching);
        self.say("MULTI");
        self.is_queuing = true;
        self.maybe_queue_a_change(may_subscribe);
        for _ in 0..self.random.u8(1..4) {
            if has_data && (self.random.bool() || !self.may_publish()) {
                self.read_or_write();
            } else {
                self.publish();
            }
            self.maybe_queue_a_change(may_subscribe);
        }
        if has_data && self.random.u8(..8) == 0 {
            self.say("SET k0");
        }
        self.is_queuing = false;
        let may_discard = self.persona.user != "narrow" && self.random.u8(..10) == 0;
        self.say(if may_discard { "DISCARD" } else { "EXEC" });
    }
}
