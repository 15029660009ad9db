//! A server with no scheduler and no sockets, for the tests of one part. The test hands in each
//! peer's bytes, and looks at what is queued for each.
//!
//! Bytes are written here as text, with a space for each line end.

use std::io::IoSlice;

use super::machine::VirtualHost;
use crate::client::{Address, ClientId, Clients, Peer};
use crate::commands::FAMILIES;
use crate::config::from_bytes;
use crate::networking::{Input, process_input};
use crate::relay::handlers::take_from_link;
use crate::relay::{self, LinkId, Relay};
use crate::server::Server;
use crate::time::Nanos;

pub fn server(settings: &str) -> Server {
    let host = Box::new(VirtualHost {
        now: Default::default(),
        random: fastrand::Rng::with_seed(0).into(),
        looks_per_leap: u32::MAX,
    });
    let config = from_bytes(settings.as_bytes()).unwrap();
    Server::new(config, FAMILIES, host, &[0; 16], "0".repeat(40)).unwrap()
}

pub fn peer() -> Peer {
    let address = Address::Unix("sim".into());
    Peer {
        remote: address.clone(),
        local: address,
        fd: 0,
    }
}

pub fn bytes(text: &str) -> Vec<u8> {
    let lines = text.split_whitespace().map(|line| format!("{line}\r\n"));
    String::from_iter(lines).into()
}

/// The other way round. The lengths of bulk strings are left out.
pub fn text(bytes: &[u8]) -> String {
    let lines = str::from_utf8(bytes).unwrap().lines();
    Vec::from_iter(lines.filter(|line| !line.starts_with('$'))).join(" ")
}

/// Takes what has been queued for a client, as if it were written.
pub fn take_output(clients: &mut Clients, id: ClientId) -> Vec<u8> {
    let mut slices = [IoSlice::new(&[]); 16];
    let slices = clients[id].output().gather(&clients.blocks, &mut slices);
    let bytes = Vec::from_iter(slices.iter().flat_map(|slice| slice.iter().copied()));
    clients.written(id, bytes.len());
    bytes
}

/// A relay whose link is up.
pub struct RelayRig {
    pub server: Server,
    input: Input,
    link: LinkId,
}

impl RelayRig {
    pub fn new(settings: &str) -> Self {
        let mut server = server(&format!("upstream redis://a:1\n{settings}"));
        relay::install(&mut server, &[0; 16]);
        server.set_deadline(Nanos::MAX);
        server.cron();
        let (link, _) = Relay::of(&mut server).to_connect.pop_front().unwrap();
        let input = Input::default();
        let mut rig = Self {
            server,
            input,
            link,
        };
        rig.link_says("%2 +mode +standalone +role +master -NOPERM");
        rig.sent_up_link();
        rig
    }

    pub fn connect(&mut self) -> ClientId {
        self.server.accept(peer()).unwrap()
    }

    /// A client sends inline requests, all in one read.
    pub fn client_says(&mut self, id: ClientId, requests: &[&str]) {
        let bytes = requests.join("\r\n") + "\r\n";
        self.input.space()[..bytes.len()].copy_from_slice(bytes.as_bytes());
        self.run(id, bytes.len());
        self.settle();
    }

    pub fn link_says(&mut self, text: &str) {
        let mut rest = &bytes(text)[..];
        while !rest.is_empty() {
            let intake = take_from_link(&mut self.server, self.link, rest, usize::MAX, false);
            assert!(intake.consumed > 0, "{text}");
            rest = &rest[intake.consumed..];
            self.settle();
        }
    }

    pub fn sent_to_client(&mut self, id: ClientId) -> String {
        text(&take_output(&mut self.server.clients, id))
    }

    pub fn sent_up_link(&mut self) -> String {
        let relay = Relay::of(&mut self.server);
        let sent = relay.output(self.link).to_vec();
        relay.written(self.link, sent.len());
        text(&sent)
    }

    /// Does what the scheduler would between two reads.
    pub fn settle(&mut self) {
        self.server.before_sleep();
        while let Some(id) = self.server.clients.woken.pop_front() {
            self.run(id, 0);
            self.server.before_sleep();
        }
    }

    fn run(&mut self, id: ClientId, fresh: usize) {
        process_input(&mut self.server, &mut self.input, id, fresh, usize::MAX);
    }
}
