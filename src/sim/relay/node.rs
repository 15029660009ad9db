//! A relay and its event loop. This is the only file of the simulation that knows its insides.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;

use super::tls::Stream;
use crate::client::{Address, ClientId, Peer};
use crate::commands::families;
use crate::config::from_bytes;
use crate::reactor::{Connector, Scheduler};
use crate::relay::passthrough::{Conduits, lose_conduit};
use crate::relay::{ConduitId, LinkId, Relay};
use crate::server::Server;
use crate::sim::machine::{Shared, Socket, VirtualHost};
use crate::time::Nanos;

/// What a socket is for.
#[derive(Clone, Copy)]
enum Purpose {
    Client(ClientId),
    Link(LinkId),
    Conduit(ConduitId),
}

/// A connection to the upstream that the relay asks for.
pub struct Wish {
    purpose: Purpose,
    pub host: String,
}

impl Wish {
    pub fn is_link(&self) -> bool {
        matches!(self.purpose, Purpose::Link(_))
    }
}

pub struct Node {
    server: Server,
    scheduler: Scheduler<Stream>,
    connector: Option<Connector>,
    sockets: Vec<(Purpose, Shared)>,
}

impl Node {
    pub fn new(settings: &str, now: &Rc<Cell<Nanos>>, random: &mut Rng) -> Self {
        let host = VirtualHost {
            now: now.clone(),
            random: random.fork().into(),
            looks_per_leap: random.choice([2, 20, 1000]).unwrap(),
        };
        Self::on(host, settings, random.u128(..))
    }

    /// `key` makes its hash seed and its id.
    pub fn on(host: VirtualHost, settings: &str, key: u128) -> Self {
        let config = from_bytes(settings.as_bytes()).unwrap();
        let connector = Connector::new(&config.upstream).unwrap();
        let commands = families(config.present_as);
        let seed = key.to_le_bytes();
        let run_id = format!("{key:040x}");
        let mut server = Server::new(config, &commands, Box::new(host), &seed, run_id).unwrap();
        crate::relay::install(&mut server, &seed);
        Self {
            server,
            scheduler: Scheduler::default(),
            connector,
            sockets: Vec::new(),
        }
    }

    pub fn accept(&mut self, wire: &Shared) {
        let address = Address::Unix("sim".into());
        let peer = Peer {
            remote: address.clone(),
            local: address,
            fd: 0,
        };
        let id = self.server.accept(peer).unwrap();
        self.scheduler
            .attach(id, Stream::plain(Socket(wire.clone())));
        self.sockets.push((Purpose::Client(id), wire.clone()));
    }

    /// One turn of the loop, if it is awake. Returns whether it was.
    pub fn turn(&mut self) -> bool {
        let Self {
            server, scheduler, ..
        } = self;
        self.sockets.retain(|(_, wire)| !wire.borrow().closed);
        let mut is_awake = scheduler.has_work(server);
        for (purpose, wire) in &self.sockets {
            let Some(ready) = wire.borrow_mut().take_event() else {
                continue;
            };
            match *purpose {
                Purpose::Client(id) => scheduler.event(server, id, ready),
                Purpose::Link(id) => scheduler.link_event(id, ready),
                Purpose::Conduit(id) => scheduler.conduit_event(server, id.client.slot, ready),
            }
            is_awake = true;
        }
        if is_awake {
            scheduler.turn(server);
            server.clients.check_invariants();
        }
        is_awake
    }

    pub fn has_work(&self) -> bool {
        self.scheduler.has_work(&self.server)
    }

    pub fn set_timeout(&mut self, seconds: u32) {
        self.server.config.upstream.timeout = seconds;
        let config = self.server.config.upstream.clone();
        Relay::of(&mut self.server).reconfigure(config);
    }

    pub fn shut_down(&mut self) {
        self.server.shut_down(false);
    }

    pub fn is_stopping(&self) -> bool {
        self.server.is_shutting_down()
    }

    /// Moves a shutdown on, and returns whether the process would exit now.
    pub fn has_stopped(&mut self) -> bool {
        self.is_stopping() && self.scheduler.is_finished(&mut self.server)
    }

    pub fn cron(&mut self) {
        self.scheduler.cron(&mut self.server);
    }

    pub fn next_wish(&mut self) -> Option<Wish> {
        let (purpose, endpoint) = match Relay::of(&mut self.server).to_connect.pop_front() {
            Some((id, endpoint)) => (Purpose::Link(id), endpoint),
            None => {
                Conduits::find(&self.server)?;
                let (id, endpoint) = Conduits::of(&mut self.server).next_to_connect()?;
                (Purpose::Conduit(id), endpoint)
            }
        };
        let host = endpoint.host;
        Some(Wish { purpose, host })
    }

    pub fn grant(&mut self, wish: Wish, wire: &Shared) {
        let socket = Socket(wire.clone());
        let stream = match &self.connector {
            Some(connector) => Stream::encrypted(socket, connector, &wish.host),
            None => Stream::plain(socket),
        };
        match wish.purpose {
            Purpose::Link(id) => self.scheduler.attach_link(id, stream),
            Purpose::Conduit(id) => self.scheduler.attach_conduit(id, stream),
            Purpose::Client(_) => unreachable!("a client is not dialled"),
        }
        self.sockets.push((wish.purpose, wire.clone()));
    }

    pub fn refuse(&mut self, wish: Wish) {
        match wish.purpose {
            Purpose::Link(id) => Relay::of(&mut self.server).fail(id, "refused"),
            Purpose::Conduit(id) => lose_conduit(&mut self.server, id.client, "refused"),
            Purpose::Client(_) => unreachable!("a client is not dialled"),
        }
    }

    /// How many clients it has yet to free.
    pub fn clients(&self) -> usize {
        self.server.clients.iter().count()
    }

    /// The bytes that `maxmemory-clients` counts.
    pub fn clients_memory(&self) -> usize {
        self.server.clients.memory()
    }
}
