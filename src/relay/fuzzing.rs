//! What the fuzzer checks of the code that reads an upstream.

use super::{Download, Event, LinkId, Model, Publish, Readiness, Received, Relay, Ticket};
use crate::client::{ClientId, Kind};
use crate::config::from_bytes;
use crate::resp::reply::{self, ReplyEnd, Value};
use crate::time::{Nanos, SECOND};

/// The first byte picks the upstream and how the rest is cut into reads. The rest is what it sends.
pub fn upstream(input: &[u8]) {
    let Some((&choice, stream)) = input.split_first() else {
        return;
    };
    let piece = [1, 7, 100, usize::MAX][usize::from(choice) % 4];
    check_reader(stream, piece);
    let transcript = |uses_batches| {
        let mut run = Run::new(usize::from(choice) / 4 % SET_UPS.len(), uses_batches);
        run.feed(stream, piece);
        run.transcript
    };
    let plain = transcript(false);
    let batched = transcript(true);
    assert_eq!(plain, batched, "batches differ from the plain path");
}

/// A reply ends in the same place however it is cut, and that is where the parser ends it.
fn check_reader(stream: &[u8], piece: usize) {
    let end_in_pieces_of = |piece: usize| {
        let mut end = ReplyEnd::default();
        let mut scanned = 0;
        let mut arrived = 0;
        for bytes in stream.chunks(piece) {
            arrived += bytes.len();
            scanned += end.scan(&stream[scanned..arrived]).ok()?;
        }
        end.is_reached().then(|| (scanned, end.is_push()))
    };
    let whole = end_in_pieces_of(usize::MAX);
    assert_eq!(end_in_pieces_of(piece), whole, "in pieces");
    if let Ok(reply) = reply::parse(stream) {
        let is_push = matches!(reply.value, Value::Push(_));
        assert_eq!(whole, Some((reply.length, Some(is_push))), "parsed");
        walk(reply.value);
    }
}

fn walk(value: Value) {
    value.items().for_each(walk);
}

struct SetUp {
    settings: &'static str,
    /// What each link is told as it opens, until one is left to the fuzzer.
    scripts: &'static [&'static str],
}

const GREETED: &str = "%2 +mode +standalone +role +master -NOPERM";
const NODE: &str = "%1 +mode +cluster -NOPERM";
const SEED: &str = "%1 +mode +cluster -NOPERM *1 *3 :0 :16383 *3 +a :1 +id";
const VALKEY: &str = "%3 +mode +standalone +server +valkey +version +9.0 -NOPERM";
const ONE_URL: &str = "upstream redis://a:1";
const SET_UPS: [SetUp; 8] = [
    set_up(ONE_URL, &[GREETED]),
    set_up(ONE_URL, &[VALKEY]),
    set_up("upstream redis://a:1\nupstream-max-patterns 1", &[GREETED]),
    set_up("upstream redis://a:1 redis://b:1", &[""]),
    set_up("upstream redis://a:1\nupstream-sentinel-master m", &[""]),
    set_up(ONE_URL, &[SEED]),
    set_up(ONE_URL, &[SEED, NODE]),
    set_up(ONE_URL, &[SEED, NODE, NODE]),
];

const fn set_up(settings: &'static str, scripts: &'static [&'static str]) -> SetUp {
    SetUp { settings, scripts }
}

/// A relay that has subscribed and published, and all that it has told its server since.
struct Run {
    relay: Relay,
    link: LinkId,
    now: Nanos,
    uses_batches: bool,
    transcript: Vec<String>,
}

impl Run {
    fn new(set_up: usize, uses_batches: bool) -> Self {
        let SetUp { settings, scripts } = SET_UPS[set_up];
        let config = from_bytes(settings.as_bytes()).unwrap();
        let mut run = Self {
            relay: Relay::new(config.upstream, &[0; 16], "id"),
            link: 0,
            now: 0,
            uses_batches,
            transcript: Vec::new(),
        };
        run.relay.tick(0);
        for script in scripts {
            run.link = run.relay.to_connect.pop_front().unwrap().0;
            let lines = script.split_whitespace().map(|line| format!("{line}\r\n"));
            run.feed(String::from_iter(lines).as_bytes(), usize::MAX);
        }
        for (kind, name) in Kind::ALL.into_iter().zip(["a", "a*", "a"]) {
            run.relay.subscriptions.want(kind, name.as_bytes());
        }
        run.relay.subscriptions.want(Kind::Pattern, b"?b");
        run.relay.advance();
        run.publish();
        run
    }

    /// Some by themselves, and then a transaction.
    fn publish(&mut self) {
        let publish = |number| Publish {
            rule: None,
            ticket: Ticket {
                client: ClientId {
                    slot: 0,
                    generation: 0,
                },
                number,
                is_ordered: number >= 4,
                needs_multi: false,
            },
            kind: [Kind::Channel, Kind::Shard][number as usize % 2],
            channel: b"a",
            payload: b"x",
        };
        if self.relay.readiness(Kind::Shard, b"a") == Readiness::Ready {
            (0..5).for_each(|number| self.relay.publish(publish(number)));
            self.relay.publish_together((5..9).map(publish).collect());
        }
    }

    fn feed(&mut self, stream: &[u8], piece: usize) {
        let mut consumed = 0;
        let mut arrived = 0;
        for bytes in stream.chunks(piece) {
            arrived += bytes.len();
            consumed += self.take(&stream[consumed..arrived]);
            // Time passes slowly enough for the link to outlive the longest input.
            self.now += SECOND / 500;
            self.relay.tick(self.now);
            while self.relay.subscriptions.is_reconciling() {
                self.relay.subscriptions.reconcile_next();
            }
            self.relay.output(self.link);
        }
        self.note_events();
    }

    fn take(&mut self, bytes: &[u8]) -> usize {
        let mut consumed = 0;
        let mut model: Option<Model> = None;
        let mut messages = Vec::new();
        loop {
            let rest = &bytes[consumed..];
            let mut download = Download::new();
            if self.uses_batches {
                let relay = &self.relay;
                relay.scan_download(self.link, model.as_ref(), rest, &mut download, |_| true);
            }
            // As a server that is short of time would.
            let published = download.messages().len().min(3);
            for message in &download.messages()[..published] {
                let kind = model.as_ref().unwrap().kind;
                messages.push(format!(
                    "{:?}",
                    (kind, message.channel(), message.payload())
                ));
            }
            if let length @ 1.. = self.relay.finish_download(self.link, &download, published) {
                consumed += length;
                continue;
            }
            let Some(Received {
                length, message, ..
            }) = self.relay.receive(self.link, rest)
            else {
                break;
            };
            consumed += length;
            model = message.and_then(|it| {
                messages.push(format!("{:?}", (it.kind, it.channel, it.payload)));
                Model::of(it.kind, &rest[..length])
            });
        }
        self.transcript.extend(messages);
        self.note_events();
        consumed
    }

    fn note_events(&mut self) {
        while let Some(event) = self.relay.next_event() {
            self.transcript.push(match event {
                Event::Accepted { ticket, count, .. } => format!("{count} from {ticket:?}"),
                Event::Failed { ticket, error } => format!("{ticket:?}: {error:?}"),
                Event::Gap { kind, name } => format!("gap in {kind:?} {:?}", &name[..]),
                _ => continue,
            });
        }
    }
}
