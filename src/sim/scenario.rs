//! What a seed chooses: the settings of a run, and the names that it uses.
//!
//! Each run leaves out some features, so that the others meet more often and live longer.

use fastrand::Rng;

use crate::config::{self, Config};
use crate::time::{Nanos, SECOND};

/// Time moves in leaps of an *era*, and by far less in between. A pause lasts half an era; the
/// soft limit and a shutdown wait for one and a half. So the model need not know when exactly the
/// server looks at its clock.
pub const ERA: Nanos = 100_000 * SECOND;

/// Some have the same length, so that requests for them differ in one byte.
pub const CHANNELS: [&[u8]; 10] = [
    b"news.a",
    b"news.b",
    b"news.ab",
    b"chat.a",
    b"chat.room.17",
    b"a",
    b"",
    b"\0\xff\r\n",
    b"a.channel.whose.name.is.too.long.to.be.stored.inline.a",
    b"__pubsub__:vacated",
];
pub const PATTERNS: [&str; 11] = [
    "news.*",
    "*",
    "*.a",
    "news.?",
    "news.[ab]*",
    "*room*",
    "chat.*.17",
    "a",
    "",
    "f1*",
    "__pubsub__:*",
];
pub const RULES: [&str; 7] = [
    "&__last__:*",
    "&news.*",
    "&*.a",
    "&chat.*",
    "&f*",
    "&a",
    "&__pubsub__:*",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimit {
    pub hard: Option<usize>,
    pub soft: Option<usize>,
}

/// Its messages are kept for an era and a half.
#[derive(Clone, Copy, Debug)]
pub struct HistoryRule {
    pub glob: &'static str,
    pub count: usize,
    /// `history-memory`.
    pub memory: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub pubsub: OutputLimit,
    pub normal: OutputLimit,
    pub reply_backlog: Option<usize>,
    pub clients_memory: Option<usize>,
    pub events: bool,
    pub history: Option<HistoryRule>,
    pub groups: bool,
    /// Clients may have so many subscriptions that dropping them takes several turns. The model
    /// drops a closed client's at once, so such a run has nothing that would show the difference.
    pub giants: bool,
    pub acl: bool,
    pub pauses: bool,
    pub write_interval_ms: u32,
    /// The names in use are the first so many.
    pub channels: usize,
    pub patterns: usize,
    pub fillers: usize,
    pub largest_payload: usize,
    pub most_clients: usize,
    pub looks_per_leap: u32,
    pub times_each_call: bool,
}

pub fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let giants = random.u8(..12) == 0;
        let mut limit = |odds: u8, least: usize| {
            let spread = one_of(random, &[4 << 10, 40 << 10, 300 << 10]);
            (!giants && random.u8(..odds) == 0).then(|| least + random.usize(..spread))
        };
        let pubsub = OutputLimit {
            hard: limit(2, 16 << 10),
            soft: limit(3, 16 << 10),
        };
        let normal = OutputLimit {
            hard: limit(5, 16 << 10),
            soft: limit(8, 16 << 10),
        };
        Self {
            pubsub,
            normal,
            reply_backlog: limit(3, 1 << 10),
            clients_memory: limit(5, 128 << 10),
            events: !giants && random.u8(..3) == 0,
            history: (!giants && random.u8(..5) < 2).then(|| HistoryRule {
                // The model cannot tell whether a sweep came before or after an announcement.
                glob: one_of(random, &["[^_]*", "[^_]*", "news.*"]),
                count: one_of(random, &[1, 5, 60, 1000]),
                // From a copy, so that the seeds of rare runs keep the rest of their choices.
                memory: one_of(&mut random.clone(), &[1 << 10, 8 << 10, 200 << 10, 1 << 40]),
            }),
            groups: !giants && random.u8(..3) == 0,
            giants,
            acl: !giants && random.u8(..3) == 0,
            pauses: random.u8(..4) == 0,
            write_interval_ms: one_of(random, &[0, 0, 0, 5]),
            channels: one_of(random, &[1, 2, 4, CHANNELS.len(), CHANNELS.len()]),
            patterns: one_of(random, &[0, 0, 1, 3, PATTERNS.len(), PATTERNS.len()]),
            fillers: if giants {
                1200
            } else {
                one_of(random, &[4, 20, 250])
            },
            largest_payload: one_of(random, &[40, 200, 200, 2000, 2000, 90_000, 400_000]),
            most_clients: one_of(random, &[3, 5, 8, 20]),
            looks_per_leap: one_of(random, &[1, 3, 20, 1_000_000]),
            times_each_call: random.u8(..10) == 0,
        }
    }

    pub fn config(&self) -> Config {
        let seconds = ERA * 3 / 2 / SECOND;
        let mut text = format!("shutdown-timeout {seconds}\nshutdown-stall-timeout 0\n");
        for (class, limit) in [("normal", self.normal), ("pubsub", self.pubsub)] {
            let hard = limit.hard.unwrap_or(0);
            let soft = limit.soft.unwrap_or(0);
            text += &format!("client-output-buffer-limit {class} {hard} {soft} {seconds}\n");
        }
        text += &format!("client-reply-backlog {}\n", self.reply_backlog.unwrap_or(0));
        text += &format!("write-interval-ms {}\n", self.write_interval_ms);
        text += &format!("maxmemory-clients {}\n", self.clients_memory.unwrap_or(0));
        if let Some(HistoryRule {
            glob,
            count,
            memory,
        }) = self.history
        {
            text += &format!("history {glob} {count} {seconds}\nhistory-memory {memory}\n");
        }
        text += if self.groups {
            "queue-groups yes\n"
        } else {
            ""
        };
        text += if self.events {
            "notify-pubsub-events yes\n"
        } else {
            ""
        };
        text += if self.times_each_call {
            "slowlog-log-slower-than 0\n"
        } else {
            ""
        };
        config::from_bytes(text.as_bytes()).unwrap()
    }
}
