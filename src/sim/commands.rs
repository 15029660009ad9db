//! What the model does for each request that a scenario can make.

use super::model::{
    Bytes, EVENT_PREFIX, Guest, Model, Pause, State, Transaction, Who, Words, bulk,
};
use crate::client::{Kind, ReplyMode};
use crate::server::REDIS_VERSION;
use crate::stringmatch::string_match;

/// How far the server has got with a request that takes several turns.
#[derive(Clone, Copy)]
pub struct Unfinished {
    pub next_argument: usize,
    /// How many subscriptions of each kind the client has by now.
    pub counts: [usize; 3],
}

enum Denial {
    Command,
    Channel,
}

/// The name that errors use, such as `client|kill`.
fn name_of(words: &[Bytes]) -> String {
    let word = |at: usize| String::from_utf8_lossy(&words[at]).to_lowercase();
    match word(0).as_str() {
        "client" | "pubsub" | "acl" | "config" => format!("{}|{}", word(0), word(1)),
        _ => word(0),
    }
}

fn kind_of(name: &str) -> Kind {
    match name {
        "psubscribe" | "punsubscribe" => Kind::Pattern,
        "ssubscribe" | "sunsubscribe" | "spublish" | "pubsub|shardnumsub" => Kind::Shard,
        _ => Kind::Channel,
    }
}

fn subscribes(name: &str) -> bool {
    name.ends_with("subscribe") && !name.ends_with("unsubscribe")
}

fn publishes(words: &[Bytes]) -> bool {
    name_of(words).ends_with("publish")
}

fn number(word: &[u8]) -> usize {
    String::from_utf8_lossy(word).parse().unwrap()
}

impl Guest {
    fn allows(&self, kind: Kind, name: &[u8]) -> bool {
        let allows = |rule: &Bytes| match kind {
            Kind::Pattern => rule == name,
            _ => string_match(rule, name),
        };
        self.channels.iter().any(allows)
    }
}

impl Model {
    /// Runs a client's next request, to its end or as far as the server has.
    pub fn run_request(&mut self, who: Who, unfinished: Option<Unfinished>) {
        let client = &self.clients[who];
        assert!(
            client.state == State::Open,
            "a request of client {} ran after its end",
            who + 1
        );
        assert!(
            !client.held,
            "client {} was served over client-reply-backlog",
            who + 1
        );
        let Some(words) = client.requests[0].words.clone() else {
            self.reply(who, "-ERR Protocol error: expected '$', got '+'\r\n");
            self.tally.add("protocol errors", 1);
            return self.close_after_reply(who);
        };
        let has_begun = client.resume_at.is_some();
        self.follow_catch_up(who);
        self.current = Some(who);
        if has_begun || (!words.is_empty() && self.admit(who, &words)) {
            self.call(who, &words, unfinished);
        }
        self.follow_catch_up(who);
        self.current = None;
        self.clients[who].resume_at = unfinished.map(|it| it.next_argument);
        self.tally.add(
            if unfinished.is_some() {
                "suspensions"
            } else {
                "requests"
            },
            1,
        );
        if unfinished.is_none() {
            self.end_request(who);
        }
        self.check_limits(who);
    }

    fn end_request(&mut self, who: Who) {
        let client = &mut self.clients[who];
        client.requests.pop_front();
        client.reply_mode = match client.reply_mode {
            Some(ReplyMode::SkipNext) => Some(ReplyMode::SkipThis),
            mode => mode.filter(|&mode| mode == ReplyMode::Off),
        };
        client
            .backlog
            .extend(std::mem::take(&mut client.own_messages));
        client.held = self
            .scenario
            .reply_backlog
            .is_some_and(|at| client.backlog.len() >= at);
        self.tally.add("holds", u64::from(client.held));
    }

    /// Whether CLIENT PAUSE holds a request that passes its checks.
    pub fn is_paused(&self, who: Who, words: &[Bytes]) -> bool {
        match self.pause {
            None => false,
            Some(Pause::All) => true,
            Some(Pause::Write) => self.would_run(who, words, publishes),
        }
    }

    fn would_run(&self, who: Who, words: &[Bytes], is_it: fn(&[Bytes]) -> bool) -> bool {
        let transaction = self.clients[who].transaction.iter();
        let mut queued = transaction.flat_map(|open| &open.queued);
        is_it(words) || (name_of(words) == "exec" && queued.any(|words| is_it(words)))
    }

    /// Refuses a request, or queues it, or returns that it is to run.
    fn admit(&mut self, who: Who, words: &Words) -> bool {
        let name = name_of(words);
        if let Some(error) = self.refusal(who, &name, words) {
            if name == "exec" {
                self.clients[who].transaction = None;
                let cause = error.trim_start_matches("ERR ");
                self.reply(
                    who,
                    format!("-EXECABORT Transaction discarded because of: {cause}\r\n"),
                );
            } else {
                self.clients[who]
                    .transaction
                    .iter_mut()
                    .for_each(|open| open.spoilt = true);
                self.reply(who, format!("-{error}\r\n"));
            }
            return false;
        }
        assert!(
            !self.is_paused(who, words),
            "{name} of client {} ran in a pause",
            who + 1
        );
        let needs_messages = |words: &[Bytes]| publishes(words) || subscribes(&name_of(words));
        if self.shutting_down && self.would_run(who, words, needs_messages) {
            self.close_after_reply(who);
            return false;
        }
        let runs_at_once = ["multi", "exec", "discard", "quit", "reset"].contains(&name.as_str());
        let Some(open) = self.clients[who]
            .transaction
            .as_mut()
            .filter(|_| !runs_at_once)
        else {
            return true;
        };
        open.queued.push(words.clone());
        self.reply(who, "+QUEUED\r\n");
        false
    }

    fn refusal(&self, who: Who, name: &str, words: &[Bytes]) -> Option<String> {
        let client = &self.clients[who];
        let suits_subscribers =
            name.ends_with("subscribe") || ["ping", "quit", "reset"].contains(&name);
        Some(match self.denial(who, name, words) {
            _ if name == "nosuch" => "ERR unknown command 'nosuch'".into(),
            _ if name.ends_with("publish") && words.len() != 3 => {
                format!("ERR wrong number of arguments for '{name}' command")
            }
            Some(Denial::Command) => {
                format!("NOPERM User guest has no permissions to run the '{name}' command")
            }
            Some(Denial::Channel) => "NOPERM No permissions to access a channel".into(),
            None if client.is_subscribed() && !client.resp3 && !suits_subscribers => format!(
                "ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT \
                 / RESET are allowed in this context"
            ),
            None => return None,
        })
    }

    fn denial(&self, who: Who, name: &str, words: &[Bytes]) -> Option<Denial> {
        let guest = self.guest.as_ref().filter(|_| self.clients[who].is_guest)?;
        let names = match name {
            "publish" if !guest.may_publish => return Some(Denial::Command),
            "publish" | "spublish" => words.get(1..2)?,
            _ if subscribes(name) => &words[1..],
            _ => return None,
        };
        let judged = |it| {
            if subscribes(name) {
                self.real_name(kind_of(name), it)
            } else {
                it
            }
        };
        names
            .iter()
            .any(|it| !guest.allows(kind_of(name), judged(it)))
            .then_some(Denial::Channel)
    }

    fn call(&mut self, who: Who, words: &[Bytes], unfinished: Option<Unfinished>) {
        let name = name_of(words);
        let is_new_subscribe = name == "subscribe" && self.clients[who].resume_at.is_none();
        if let Some(error) = self.missing_rule(&words[1..]).filter(|_| is_new_subscribe) {
            return self.reply(who, error);
        }
        let reply = match name.as_str() {
            "ssubscribe" if self.clients[who].transaction.is_some() => {
                "-ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client\r\n".into()
            }
            name if name.ends_with("subscribe") => {
                self.change_subscriptions(who, name, words, unfinished);
                Bytes::new()
            }
            "reset" => self.reset(who, unfinished),
            name => self.answer(who, name, words),
        };
        self.reply(who, reply);
        if unfinished.is_none() {
            self.announce_changes();
        }
    }

    fn answer(&mut self, who: Who, name: &str, words: &[Bytes]) -> Bytes {
        let count = |count: usize| Bytes::from(format!(":{count}\r\n"));
        let client = &mut self.clients[who];
        match name {
            "publish" | "spublish" => return self.publish_command(kind_of(name), words),
            "ping" if client.is_subscribed() && !client.resp3 => {
                return client.push(&[b"pong", words.get(1).map_or(b"", |word| word)], 0);
            }
            "ping" | "echo" => return words.get(1).map_or("+PONG\r\n".into(), |word| bulk(word)),
            "hello" => return self.hello(who, number(&words[1])),
            "quit" => self.close_after_reply(who),
            "multi" if client.transaction.is_some() => {
                return "-ERR MULTI calls can not be nested\r\n".into();
            }
            "multi" => client.transaction = Some(Transaction::default()),
            "exec" | "discard" if client.transaction.is_none() => {
                return format!("-ERR {} without MULTI\r\n", name.to_uppercase()).into();
            }
            "exec" => return self.exec(who),
            "discard" => client.transaction = None,
            "client|reply" => match words[2].as_slice() {
                b"on" => client.reply_mode = None,
                _ if client.transaction.is_some() => {
                    return "-ERR CLIENT REPLY OFF and SKIP are not allowed inside a transaction\r\n"
                        .into();
                }
                b"skip" if client.reply_mode != Some(ReplyMode::Off) => {
                    client.reply_mode = Some(ReplyMode::SkipNext);
                }
                _ => client.reply_mode = Some(ReplyMode::Off),
            },
            "client|kill" => {
                let victim = number(&words[3]) - 1;
                let exists = self
                    .clients
                    .get(victim)
                    .is_some_and(|it| it.state != State::Closed);
                exists.then(|| self.kill(victim));
                return count(exists.into());
            }
            "client|pause" if words[3] == b"all" => self.pause = Some(Pause::All),
            "client|pause" => self.pause = self.pause.or(Some(Pause::Write)),
            "client|unpause" => self.pause = None,
            "config|set" => self
                .clients
                .iter_mut()
                .for_each(|client| client.held = false),
            "pubsub|numpat" => {
                return count(
                    self.topics
                        .keys()
                        .filter(|key| key.0 == Kind::Pattern)
                        .count(),
                );
            }
            "pubsub|numsub" | "pubsub|shardnumsub" => {
                let count = count(self.listeners(kind_of(name), &words[2]));
                return ["*2\r\n".into(), bulk(&words[2]), count].concat();
            }
            "auth" if self.guest.is_none() => {
                return "-WRONGPASS invalid username-password pair or user is disabled.\r\n".into();
            }
            "auth" if client.is_guest => {}
            "auth" => {
                client.is_guest = true;
                self.close_revoked(who..who + 1);
            }
            "acl|setuser" => {
                let channels = words.iter().filter_map(|rule| rule.strip_prefix(b"&"));
                let may_publish = !words.iter().any(|rule| rule == b"-publish");
                self.guest = Some(Guest {
                    channels: channels.map(Vec::from).collect(),
                    may_publish,
                });
                self.close_revoked(0..self.clients.len());
            }
            "acl|deluser" => {
                let existed = self.guest.take().is_some();
                self.close_revoked(0..if existed { self.clients.len() } else { 0 });
                return count(existed.into());
            }
            _ => unreachable!("the model lacks {name}"),
        }
        "+OK\r\n".into()
    }

    fn publish_command(&mut self, kind: Kind, words: &[Bytes]) -> Bytes {
        self.tally.add(
            if kind == Kind::Shard {
                "spublish"
            } else {
                "publish"
            },
            1,
        );
        if self.scenario.events && kind != Kind::Shard && words[1].starts_with(EVENT_PREFIX) {
            "-ERR Only the server may publish on __pubsub__: channels while notify-pubsub-events \
             is on\r\n"
                .into()
        } else if self.real_name(kind, &words[1]) != words[1] {
            "-ERR __last__:, __since__: and __group__: names are for SUBSCRIBE: publish on the \
             channel itself\r\n"
                .into()
        } else {
            format!(":{}\r\n", self.publish(kind, &words[1], &words[2])).into()
        }
    }

    fn change_subscriptions(
        &mut self,
        who: Who,
        verb: &str,
        words: &[Bytes],
        unfinished: Option<Unfinished>,
    ) {
        let kind = kind_of(verb);
        let client = &self.clients[who];
        let names = if words.len() > 1 {
            let end = unfinished.map_or(words.len(), |it| it.next_argument);
            words[client.resume_at.unwrap_or(1)..end].to_vec()
        } else {
            let all = &client.names[kind as usize];
            let kept = unfinished.map(|it| it.counts);
            all.range(..all.len() - kept.unwrap_or_default()[kind as usize])
                .cloned()
                .collect()
        };
        if names.is_empty() && client.resume_at.is_none() {
            self.confirm(
                who,
                verb,
                if client.resp3 { "_\r\n" } else { "$-1\r\n" }.into(),
            );
        }
        for name in names {
            let change = if subscribes(verb) {
                Self::subscribe
            } else {
                Self::unsubscribe
            };
            change(self, who, kind, &name);
            self.confirm(who, verb, bulk(&name));
        }
    }

    fn confirm(&mut self, who: Who, verb: &str, name: Bytes) {
        self.follow_catch_up(who);
        let client = &mut self.clients[who];
        let [channels, patterns, shards] = client.counts();
        let count = if kind_of(verb) == Kind::Shard {
            shards
        } else {
            channels + patterns
        };
        let frame = [
            client.push(&[verb.as_bytes()], 2),
            name,
            format!(":{count}\r\n").into(),
        ];
        if client.state != State::Closed {
            client.backlog.extend(&frame.concat());
        }
    }

    fn reply(&mut self, who: Who, bytes: impl AsRef<[u8]>) {
        self.follow_catch_up(who);
        let client = &mut self.clients[who];
        if client.state != State::Closed && client.reply_mode.is_none() {
            client.backlog.extend(bytes.as_ref());
        }
    }

    fn hello(&mut self, who: Who, protocol: usize) -> Bytes {
        self.clients[who].resp3 = protocol == 3;
        let bulks = |text: &str| {
            text.split(' ')
                .flat_map(|word| bulk(word.as_bytes()))
                .collect()
        };
        let parts: [Bytes; 7] = [
            if protocol == 3 { "%7\r\n" } else { "*14\r\n" }.into(),
            bulks(&format!("server redis version {REDIS_VERSION} proto")),
            format!(":{protocol}\r\n").into(),
            bulks("id"),
            format!(":{}\r\n", who + 1).into(),
            bulks("mode standalone role master modules"),
            "*0\r\n".into(),
        ];
        parts.concat()
    }

    fn reset(&mut self, who: Who, unfinished: Option<Unfinished>) -> Bytes {
        self.drop_subscriptions(who, unfinished.map_or([0; 3], |it| it.counts));
        if unfinished.is_some() {
            return Bytes::new();
        }
        let client = &mut self.clients[who];
        client.resp3 = false;
        client.is_guest = false;
        client.transaction = None;
        client.reply_mode = client
            .reply_mode
            .filter(|&mode| mode == ReplyMode::SkipThis);
        "+RESET\r\n".into()
    }

    fn exec(&mut self, who: Who) -> Bytes {
        let open = self.clients[who]
            .transaction
            .replace(Transaction::default())
            .unwrap();
        if open.spoilt {
            self.clients[who].transaction = None;
            return "-EXECABORT Transaction discarded because of previous errors.\r\n".into();
        }
        self.tally.add("transactions", 1);
        self.reply(who, format!("*{}\r\n", open.queued.len()));
        for (at, words) in open.queued.into_iter().enumerate() {
            self.follow_cuts_in_exec(at);
            let changed = "-NOPERM ACLs rules changed between the moment the transaction was \
                           accumulated and the EXEC call. This command is no longer allowed for \
                           the following reason: no permission to";
            let denied = self
                .denial(who, &name_of(&words), &words)
                .map(|denial| match denial {
                    Denial::Command => "execute the command or subcommand",
                    Denial::Channel => "access one of the channels used as arguments",
                });
            match denied {
                Some(what) => self.reply(who, format!("{changed} {what}\r\n")),
                None => self.call(who, &words, None),
            }
            self.check_limits(who);
        }
        self.clients[who].transaction = None;
        Bytes::new()
    }

    /// Closes the guests among `clients` who have, or are in the middle of adding, a subscription
    /// that the rules forbid.
    fn close_revoked(&mut self, clients: std::ops::Range<Who>) {
        for who in clients {
            let client = &self.clients[who];
            let may_stay = |guest: &Guest| {
                let allows = |kind, name: &[u8]| guest.allows(kind, self.real_name(kind, name));
                let may_keep = |kind| {
                    client.names[kind as usize]
                        .iter()
                        .all(|name| allows(kind, name))
                };
                let begun = client.resume_at.and_then(|at| {
                    let words = client.requests[0].words.as_ref()?;
                    Some((name_of(words), &words[at..])).filter(|(name, _)| subscribes(name))
                });
                let may_finish = begun.is_none_or(|(verb, names)| {
                    names.iter().all(|name| allows(kind_of(&verb), name))
                });
                may_finish && Kind::ALL.into_iter().all(may_keep)
            };
            let is_present = client.state != State::Closed || self.current == Some(who);
            if client.is_guest && is_present && !self.guest.as_ref().is_some_and(may_stay) {
                self.tally.add("revocations", 1);
                self.kill(who);
            }
        }
    }
}
