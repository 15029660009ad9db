//! The order and the number of writes, under a clock on which only writes take time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::time::Duration;

use ae::Ready;

use super::{Scheduler, Transport};
use crate::client::{Address, ClientId, Peer};
use crate::commands::FAMILIES;
use crate::config::{Config, from_bytes};
use crate::host::{Host, Refusal, Reload, Usage};
use crate::relay::{self, Relay};
use crate::server::Server;
use crate::time::{MICROSECOND, MILLISECOND, Nanos};

/// What a write to loopback takes.
const WRITE_TIME: Nanos = 7 * MICROSECOND;
const PUBLISH: &str =
    "PUBLISH news 0123456789012345678901234567890123456789012345678901234567890123\r\n";
const MESSAGE_BYTES: usize = 98;
const READY: Ready = Ready {
    readable: true,
    writable: true,
    peer_closed: false,
};

#[derive(Default)]
struct Kernel {
    now: Cell<Nanos>,
    /// Who was written to, in order.
    writes: RefCell<Vec<usize>>,
}

impl Host for Rc<Kernel> {
    fn now(&self) -> Nanos {
        self.now.get()
    }

    fn unix_time(&self) -> Duration {
        Duration::ZERO
    }

    fn used_memory(&self) -> usize {
        0
    }

    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn reconfigure(&mut self, _: &Config, _: &Config, _: Reload) -> Result<(), Refusal> {
        Ok(())
    }
}

struct Pipe {
    kernel: Rc<Kernel>,
    number: usize,
    request: Cell<&'static str>,
    room: Cell<usize>,
    received: Cell<usize>,
}

impl Transport for Rc<Pipe> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let request = self.request.take().as_bytes();
        if request.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        buffer[..request.len()].copy_from_slice(request);
        Ok(request.len())
    }

    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        let length = offered.min(self.room.get());
        if length == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.room.update(|room| room - length);
        self.received.update(|received| received + length);
        self.kernel.now.update(|now| now + WRITE_TIME);
        self.kernel.writes.borrow_mut().push(self.number);
        Ok(length)
    }

    fn is_buffered(&self) -> bool {
        false
    }

    fn is_handshaking(&self) -> bool {
        false
    }

    fn finish(&mut self) {}

    fn has_unacknowledged(&self) -> bool {
        false
    }

    fn untaken_bytes(&self) -> usize {
        0
    }
}

/// Clients are numbered from 0: the subscribers of one channel, and then the publishers.
struct Rig {
    server: Server,
    scheduler: Scheduler<Rc<Pipe>>,
    kernel: Rc<Kernel>,
    ids: Vec<ClientId>,
    pipes: Vec<Rc<Pipe>>,
    subscribers: usize,
    published: usize,
}

impl Rig {
    fn new(config: Config, subscribers: usize, publishers: usize) -> Self {
        let kernel = Rc::new(Kernel::default());
        let host = Box::new(kernel.clone());
        let mut rig = Self {
            server: Server::new(config, FAMILIES, host, &[0; 16], "rig".into()).unwrap(),
            scheduler: Scheduler::default(),
            kernel,
            ids: Vec::new(),
            pipes: Vec::new(),
            subscribers,
            published: 0,
        };
        for number in 0..subscribers + publishers {
            rig.connect();
            let is_subscriber = number < subscribers;
            rig.send(
                number,
                if is_subscriber {
                    "SUBSCRIBE news\r\n"
                } else {
                    "PING\r\n"
                },
            );
        }
        rig.settle();
        rig.kernel.writes.take();
        for subscriber in &rig.pipes[..subscribers] {
            subscriber.received.set(0);
        }
        rig
    }

    fn connect(&mut self) {
        let address = Address::Unix("".into());
        let peer = Peer {
            remote: address.clone(),
            local: address,
            fd: 0,
        };
        let id = self.server.accept(peer).unwrap();
        let pipe = self.new_pipe();
        self.scheduler.attach(id, pipe.clone());
        self.ids.push(id);
        self.pipes.push(pipe);
    }

    fn new_pipe(&self) -> Rc<Pipe> {
        Rc::new(Pipe {
            kernel: self.kernel.clone(),
            number: self.pipes.len(),
            request: Cell::new(""),
            room: Cell::new(usize::MAX),
            received: Cell::new(0),
        })
    }

    fn send(&mut self, number: usize, request: &'static str) {
        self.pipes[number].request.set(request);
        self.raise_event(number);
    }

    fn raise_event(&mut self, number: usize) {
        self.scheduler
            .event(&mut self.server, self.ids[number], READY);
    }

    /// Each publisher that has had its reply publishes again, and the server takes a turn.
    fn publish_and_turn(&mut self) {
        for publisher in self.subscribers..self.pipes.len() {
            if self.pipes[publisher].received.take() > 0 {
                self.send(publisher, PUBLISH);
                self.published += 1;
            }
        }
        self.scheduler.turn(&mut self.server);
    }

    fn settle(&mut self) {
        while self.scheduler.has_work(&self.server) {
            self.scheduler.turn(&mut self.server);
        }
    }

    fn assert_all_delivered(&self) {
        for subscriber in &self.pipes[..self.subscribers] {
            assert_eq!(subscriber.received.get(), self.published * MESSAGE_BYTES);
        }
    }
}

#[test]
fn an_idle_server_writes_to_a_small_audience_first_and_in_one_turn() {
    let mut rig = Rig::new(Config::default(), 10, 1);
    rig.publish_and_turn();
    assert_eq!(rig.kernel.writes.take(), Vec::from_iter(0..=10));
}

#[test]
fn publishers_that_wait_for_replies_share_writes_and_starve_nobody() {
    // The subscribers, the publishers, and the least messages that the average write carries.
    for (subscribers, publishers, least) in [(200, 1, 25), (200, 10, 100), (1000, 4, 100)] {
        let mut rig = Rig::new(Config::default(), subscribers, publishers);
        let mut publishes_at = Vec::new();
        while rig.published < 1500 {
            let (published, writes) = (rig.published, rig.kernel.writes.borrow().len());
            rig.publish_and_turn();
            publishes_at.extend((rig.published > published).then_some(writes));
        }
        rig.settle();
        rig.assert_all_delivered();

        let writes = rig.kernel.writes.take();
        let is_subscriber = |to: &&usize| **to < subscribers;
        let carried = rig.published * subscribers / writes.iter().filter(is_subscriber).count();
        assert!(carried >= least, "{carried} messages in a write");

        // A message reaches everyone before anyone is written to twice, and replies take at most
        // as long meanwhile.
        for start in publishes_at {
            let soon = writes[start..].iter().take(2 * (subscribers + publishers));
            let reached = BTreeSet::from_iter(soon.filter(is_subscriber).take(subscribers));
            assert_eq!(reached.len(), subscribers);
        }
    }
}

/// Publishes twice the output limit, while the first subscriber takes `bytes` every 10 ms.
fn publish_beside_a_slow_reader(bytes: usize) -> Rig {
    let mut config = Config::default();
    config.output_limits.pubsub.hard = 128 * 1024;
    let mut rig = Rig::new(config, 100, 1);
    let mut next_read = 0;
    while rig.published * MESSAGE_BYTES < 256 * 1024 {
        if rig.kernel.now.get() >= next_read {
            next_read += 10 * MILLISECOND;
            rig.pipes[0].room.set(bytes);
            rig.raise_event(0);
        }
        rig.publish_and_turn();
    }
    rig.pipes[0].room.set(usize::MAX);
    rig.raise_event(0);
    rig.settle();
    rig
}

#[test]
fn early_answers_do_not_outrun_a_reader_who_keeps_up_with_whole_rounds() {
    // A message for each round is 1400 bytes in 10 ms. Early answers make it 20 times as much.
    publish_beside_a_slow_reader(2000).assert_all_delivered();
}

#[test]
fn a_stalled_reader_does_not_hold_publishers_back() {
    let rig = publish_beside_a_slow_reader(0);
    assert!(rig.server.clients.get(rig.ids[0]).is_none());
    let writes = rig.kernel.writes.borrow().len();
    assert!(writes < rig.published * 10, "{writes} writes");
}

/// The upstream here answers every publish before the next turn, as it does at a busy relay.
#[test]
fn a_flooder_at_a_relay_keeps_no_other_publisher_from_the_link() {
    for (is_woken_once, keeps_sending) in [(false, true), (true, false)] {
        let mut rig = Rig::new(Config::default(), 0, 2);
        let settings = b"upstream redis://a:1\nupstream-queue-limit 1kb";
        rig.server.config = from_bytes(settings).unwrap();
        relay::install(&mut rig.server, &[0; 16]);
        rig.server.cron();
        let (link, _) = Relay::of(&mut rig.server).to_connect.pop_front().unwrap();
        let upstream = rig.new_pipe();
        rig.scheduler.attach_link(link, upstream.clone());
        let answer = |rig: &mut Rig, replies: String| {
            upstream.request.set(replies.leak());
            rig.scheduler.link_event(link, READY);
            rig.scheduler.turn(&mut rig.server);
        };
        let greeting = "%2\r\n+mode\r\n+standalone\r\n+role\r\n+master\r\n-NOPERM\r\n";
        answer(&mut rig, greeting.into());

        let (flooder, other) = (0, 1);
        rig.send(flooder, PUBLISH.repeat(150).leak());
        rig.send(other, PUBLISH);
        rig.pipes[other].received.set(0);
        answer(&mut rig, String::new());
        if is_woken_once {
            rig.server.clients.wake(rig.ids[flooder]);
        }
        for _ in 0..10 {
            if keeps_sending {
                rig.raise_event(flooder);
            }
            let unanswered = Relay::of(&mut rig.server).topology.links[&link].publishes;
            answer(&mut rig, ":0\r\n".repeat(unanswered));
        }
        assert!(rig.pipes[other].received.get() > 0, "{is_woken_once}");
    }
}
