//! A relay's pace, on virtual time: a burst reaches the readers that keep up, and those that do not
//! delay other channels by less than a second.
//!
//! The pace is made of deadlines, so over real sockets these tests would measure the machine.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;

use super::cable::Cable;
use super::node::Node;
use crate::sim::machine::{Shared, VirtualHost, Wire};
use crate::sim::redis::Redis;
use crate::time::{MILLISECOND, Nanos, SECOND};

const MIB: usize = 1 << 20;
const PAYLOAD_BYTES: usize = 16 * 1024;
/// What the kernel holds for a reader.
const SOCKET_BYTES: usize = 256 * 1024;
const LOW_LIMIT: &str = "client-output-buffer-limit pubsub 2mb 0 0";
const LOW_SHARED_LIMIT: &str = "maxmemory-clients 2mb\nclient-output-buffer-limit pubsub 0 0 0";

struct Reader {
    wire: Shared,
    bytes_per_millisecond: usize,
    /// All that it has read since its confirmation.
    bytes: usize,
}

impl Reader {
    fn is_cut(&self) -> bool {
        let wire = self.wire.borrow();
        wire.closed || wire.finished
    }
}

struct Rig {
    now: Rc<Cell<Nanos>>,
    relay: Node,
    upstream: Redis,
    cables: Vec<Cable>,
    readers: Vec<Reader>,
    milliseconds: u64,
}

impl Rig {
    fn new(settings: &str) -> Self {
        let now = Rc::new(Cell::new(0));
        let host = VirtualHost {
            now: now.clone(),
            random: Rng::with_seed(0).into(),
            looks_per_leap: u32::MAX,
        };
        let settings = format!("upstream redis://node0\n{settings}");
        let mut rig = Self {
            now,
            relay: Node::on(host, &settings, 0),
            upstream: Redis::default(),
            cables: Vec::new(),
            readers: Vec::new(),
            milliseconds: 0,
        };
        (0..10).for_each(|_| rig.step());
        rig
    }

    /// Returns the reader's number.
    fn subscribe(&mut self, channel: &str, mib_per_second: usize) -> usize {
        let wire = Shared::new(Wire::new(0, SOCKET_BYTES, false).into());
        self.relay.accept(&wire);
        wire.borrow_mut()
            .send(format!("SUBSCRIBE {channel}\r\n").as_bytes());
        while !wire.borrow().written.ends_with(b":1\r\n") {
            self.step();
        }
        wire.borrow_mut().receive(usize::MAX);
        self.readers.push(Reader {
            wire,
            bytes_per_millisecond: mib_per_second * MIB / 1000,
            bytes: 0,
        });
        self.readers.len() - 1
    }

    /// Puts messages on the link, all at once. Returns the bytes that a subscriber is owed.
    fn publish(&mut self, channel: char, count: usize) -> usize {
        let payload = "x".repeat(PAYLOAD_BYTES);
        let push =
            format!(">3\r\n$7\r\nmessage\r\n$1\r\n{channel}\r\n${PAYLOAD_BYTES}\r\n{payload}\r\n");
        let mut link = self.cables[0].wire.borrow_mut();
        (0..count).for_each(|_| link.send(push.as_bytes()));
        count * push.len()
    }

    fn dial(&mut self) {
        while let Some(wish) = self.relay.next_wish() {
            let wire = Shared::new(Wire::new(0, usize::MAX, false).into());
            let connection = self.upstream.accept(&wish.host);
            self.relay.grant(wish, &wire);
            self.cables.push(Cable::sound(0, true, wire, connection));
        }
    }

    /// One millisecond, in which the relay does all that it can.
    fn step(&mut self) {
        if self.milliseconds.is_multiple_of(100) {
            self.relay.cron();
        }
        self.milliseconds += 1;
        self.now.update(|now| now + MILLISECOND);
        while self.relay.turn() {
            self.dial();
        }
        for cable in &mut self.cables {
            cable.carry_up(&mut self.upstream, usize::MAX);
            cable.carry_down(&mut self.upstream, usize::MAX);
        }
        for reader in &mut self.readers {
            let mut wire = reader.wire.borrow_mut();
            let length = reader.bytes_per_millisecond.min(wire.in_flight);
            wire.written.clear();
            wire.receive(length);
            reader.bytes += length;
        }
    }

    /// Returns how long it takes until a reader has so many bytes.
    #[track_caller]
    fn time_to_read(&mut self, reader: usize, bytes: usize) -> Nanos {
        let start = self.now.get();
        while self.readers[reader].bytes < bytes {
            assert!(!self.readers[reader].is_cut(), "it is cut");
            assert!(self.now.get() - start < 10 * SECOND, "it waits");
            self.step();
        }
        assert!(!self.cables[0].wire.borrow().closed, "the link is lost");
        self.now.get() - start
    }
}

/// The settings, and the MiB of a burst.
const BURSTS: [(&str, usize); 3] = [("", 64), (LOW_LIMIT, 16), (LOW_SHARED_LIMIT, 16)];

#[test]
fn a_burst_of_many_times_the_limit_reaches_a_reader_of_50_mib_a_second() {
    for (settings, burst) in BURSTS {
        let mut rig = Rig::new(settings);
        let reader = rig.subscribe("a", 50);
        let bytes = rig.publish('a', burst * MIB / PAYLOAD_BYTES);
        rig.time_to_read(reader, bytes);
    }
}

/// The stalled reader uses up more than half of the time for which a message may be held back.
#[test]
fn beside_a_stalled_reader_it_reaches_one_of_100_mib_a_second() {
    for (settings, burst) in BURSTS {
        let mut rig = Rig::new(settings);
        let stalled = rig.subscribe("a", 0);
        let reader = rig.subscribe("a", 100);
        let bytes = rig.publish('a', burst * MIB / PAYLOAD_BYTES);
        rig.time_to_read(reader, bytes);
        assert!(rig.readers[stalled].is_cut());
    }
}

/// To wait for these readers would keep the other channel waiting for five seconds.
#[test]
fn readers_that_stay_behind_are_cut_and_other_channels_wait_less_than_a_second() {
    for settings in [LOW_LIMIT, LOW_SHARED_LIMIT] {
        let mut rig = Rig::new(settings);
        let bystander = rig.subscribe("b", 100);
        // Each is brisk enough to be waited for.
        let slow = [6, 8, 10].map(|speed| rig.subscribe("a", speed));
        rig.publish('a', 32 * MIB / PAYLOAD_BYTES);
        let bytes = rig.publish('b', 1);
        assert!(rig.time_to_read(bystander, bytes) < SECOND);
        assert!(slow.iter().all(|&it| rig.readers[it].is_cut()));
    }
}
