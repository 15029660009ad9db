//! A RESP3 client that acts at random, checks each reply as it comes, and remembers the rest.

use std::collections::VecDeque;

use fastrand::Rng;

use super::Shared;
use super::scenario::Scenario;
use crate::resp::reply::{self, Value};
use crate::resp::{push_bulk, push_header};
use crate::sim::machine::Ending;

pub const CHANNELS: [&str; 4] = ["a", "ab", "b", "shut"];
const PATTERNS: [&str; 8] = ["a*", "a*", "ab*", "ab*", "a?", "*b", "?", "s*"];

/// The prefix of its verbs (none, `p` or `s`), and its name.
pub type Topic = (String, String);

/// What the next reply has to be.
#[derive(Debug)]
pub enum Due {
    Hello,
    Exactly(String),
    /// The answer to these publishes: one, or those of a transaction.
    Answer(Vec<String>, bool),
    /// A confirmation, or else one refusal for this and so many more.
    Joined(Topic, usize),
    Left(Topic),
}

/// One subscription, from its confirmation on.
pub struct Spell {
    pub topic: Topic,
    /// How many messages the upstream had published by then.
    pub since: usize,
    pub heard: Vec<String>,
    pub is_over: bool,
}

/// Publishes that were answered together.
pub struct Answer {
    pub payloads: Vec<String>,
    /// One for each. An error for a whole transaction is repeated.
    pub replies: Vec<String>,
}

pub struct Client {
    pub node: usize,
    pub wire: Shared,
    scenario: Scenario,
    number: usize,
    sent: usize,
    is_leaving: bool,
    pub due: VecDeque<Due>,
    input: Vec<u8>,
    pub spells: Vec<Spell>,
    /// Every payload that it was sent.
    pub heard: Vec<String>,
    pub answers: Vec<Answer>,
}

impl Client {
    pub fn new(number: usize, node: usize, wire: Shared, scenario: Scenario) -> Self {
        let mut client = Self {
            node,
            wire,
            scenario,
            number,
            sent: 0,
            is_leaving: false,
            due: VecDeque::new(),
            input: Vec::new(),
            spells: Vec::new(),
            heard: Vec::new(),
            answers: Vec::new(),
        };
        client.send("HELLO 3".into(), [Due::Hello]);
        client
    }

    pub fn is_active(&self) -> bool {
        !self.is_leaving && !self.is_closed()
    }

    pub fn was_cut(&self) -> bool {
        self.is_closed() && (!self.is_leaving || !self.due.is_empty())
    }

    /// One that hangs up while its SUBSCRIBE waits for a link is not waited for.
    pub fn has_given_up(&self) -> bool {
        self.is_leaving && self.node > 0 && matches!(self.due.front(), Some(Due::Joined(..)))
    }

    pub fn is_closed(&self) -> bool {
        self.wire.borrow().closed || self.wire.borrow().finished
    }

    fn send(&mut self, line: String, due: impl IntoIterator<Item = Due>) {
        let words = Vec::from_iter(line.split(' '));
        let mut request = Vec::new();
        push_header(&mut request, b'*', words.len());
        for word in words {
            push_bulk(&mut request, word.as_bytes());
        }
        self.wire.borrow_mut().send(&request);
        self.due.extend(due);
    }

    pub fn listen_to_all(&mut self) {
        self.subscribe("", &CHANNELS);
        self.subscribe("s", &CHANNELS);
    }

    fn subscribe(&mut self, prefix: &str, names: &[&str]) {
        let due = names.iter().zip((0..names.len()).rev());
        let due = due.map(|(&name, more)| Due::Joined((prefix.into(), name.into()), more));
        self.send(format!("{prefix}subscribe {}", names.join(" ")), due);
    }

    /// A command, and its payload, which tells all about it: `prefix/channel/client/number/padding`.
    fn publish(&mut self, random: &mut Rng) -> (String, String) {
        let prefix = random.choice(["", "", "s"]).unwrap();
        let channel = random.choice(CHANNELS).unwrap();
        let padding = "x".repeat(self.scenario.padding(random));
        self.sent += 1;
        let payload = format!("{prefix}/{channel}/{}/{}/{padding}", self.number, self.sent);
        (format!("{prefix}publish {channel} {payload}"), payload)
    }

    pub fn act(&mut self, random: &mut Rng) {
        let prefix = random.choice(["", "p", "s"]).unwrap();
        let choices: &[&str] = if prefix == "p" { &PATTERNS } else { &CHANNELS };
        let names = [(); 3].map(|()| *random.choice(choices).unwrap());
        let only_listens = self.scenario.has_output_limit && self.node != 1;
        match random.u8(if only_listens { 50..100 } else { 0..100 }) {
            0..40 => (0..random.u8(1..8)).for_each(|_| {
                let (line, payload) = self.publish(random);
                self.send(line, [Due::Answer(vec![payload], false)]);
            }),
            40..50 => {
                self.send("MULTI".into(), [Due::Exactly("OK".into())]);
                let (lines, payloads): (Vec<_>, _) =
                    (0..random.u8(1..4)).map(|_| self.publish(random)).unzip();
                lines
                    .into_iter()
                    .for_each(|line| self.send(line, [Due::Exactly("QUEUED".into())]));
                self.send("EXEC".into(), [Due::Answer(payloads, true)]);
            }
            50..75 => self.subscribe(prefix, &names[..random.usize(1..=3)]),
            75..88 => {
                let due = Due::Left((prefix.into(), names[0].into()));
                self.send(format!("{prefix}unsubscribe {}", names[0]), [due]);
            }
            88..93 => self.send(
                format!("ECHO {}", self.sent),
                [Due::Exactly(self.sent.to_string())],
            ),
            93..98 => self.send(
                "X".into(),
                [Due::Exactly("-ERR unknown command 'X'".into())],
            ),
            98 => {
                self.is_leaving = true;
                self.send("QUIT".into(), [Due::Exactly("OK".into())]);
            }
            _ => {
                self.is_leaving = true;
                self.wire.borrow_mut().end(Ending::HalfClose);
            }
        }
    }

    /// Takes all that it has been sent. So far the upstream has `published` messages.
    pub fn read(&mut self, published: usize) {
        self.input.append(&mut self.wire.borrow_mut().written);
        self.wire.borrow_mut().receive(usize::MAX);
        while let Ok(reply) = reply::parse(&self.input) {
            let words = flatten(reply.value);
            self.input.drain(..reply.length);
            self.take(words.iter().map(String::as_str).collect(), published);
        }
    }

    fn spell(&mut self, topic: &Topic) -> Option<&mut Spell> {
        self.spells
            .iter_mut()
            .find(|spell| spell.topic == *topic && !spell.is_over)
    }

    fn take(&mut self, words: Vec<&str>, published: usize) {
        if let Some(prefix) = words.get(1).and_then(|verb| verb.strip_suffix("message")) {
            let payload = words[words.len() - 1].to_owned();
            // A transaction that went by several links is answered only when the last of them has.
            let sequence = self.scenario.sequence_of(&payload);
            let is_alike = |other: &String| self.scenario.sequence_of(other) == sequence;
            let is_early = |due: &Due| match due {
                Due::Answer(own, _) => own.contains(&payload) && own.iter().all(is_alike),
                _ => false,
            };
            assert!(
                !self.due.iter().any(is_early),
                "{payload} overtook its publish's answer"
            );
            let spell = self
                .spell(&(prefix.into(), words[2].into()))
                .expect("it is subscribed");
            spell.heard.push(payload.clone());
            return self.heard.push(payload);
        }
        let confirms = |(prefix, name): &Topic, verb| {
            assert_eq!(words[1..3], [&format!("{prefix}{verb}"), name]);
        };
        match self.due.pop_front().expect("a reply has a request") {
            Due::Hello => assert_eq!(words[0], "%7"),
            Due::Exactly(line) => assert_eq!(words, [line]),
            Due::Answer(payloads, in_exec) => {
                let success = if in_exec {
                    format!("*{}", payloads.len())
                } else {
                    ":".into()
                };
                assert!(
                    words[0].starts_with('-') || words[0].starts_with(&success),
                    "{words:?}"
                );
                let replies = match words[0].starts_with('*') {
                    true => &words[1..],
                    false => &words.repeat(payloads.len()),
                };
                let replies = replies.iter().map(|&it| it.into()).collect();
                self.answers.push(Answer { payloads, replies });
            }
            Due::Joined((_, name), more) if words[0].starts_with("-NOPERM") => {
                let others = self.due.drain(..more).map(|due| format!("{due:?}"));
                let names = format!("{name:?}{}", String::from_iter(others));
                assert!(
                    names.contains("shut") || names.contains("s*"),
                    "another's refusal"
                );
            }
            Due::Joined(topic, _) => {
                confirms(&topic, "subscribe");
                if self.spell(&topic).is_none() {
                    self.spells.push(Spell {
                        topic,
                        since: published,
                        heard: Vec::new(),
                        is_over: false,
                    });
                }
            }
            Due::Left(topic) => {
                confirms(&topic, "unsubscribe");
                self.spell(&topic)
                    .into_iter()
                    .for_each(|spell| spell.is_over = true);
            }
        }
    }

    pub fn payloads(&self) -> Vec<&str> {
        self.heard.iter().map(String::as_str).collect()
    }
}

/// A value as words. An aggregate begins with its header, such as `*2`.
fn flatten(value: Value) -> Vec<String> {
    let first = match value {
        Value::Text(text) => String::from_utf8_lossy(text).into(),
        Value::Error(error) => format!("-{}", String::from_utf8_lossy(error)),
        Value::Integer(integer) => format!(":{integer}"),
        Value::Null => "_".into(),
        Value::List(items) => format!("*{}", items.len()),
        Value::Map(items) => format!("%{}", items.len() / 2),
        Value::Push(items) => format!(">{}", items.len()),
    };
    let items = value.items().flat_map(flatten);
    std::iter::once(first).chain(items).collect()
}
