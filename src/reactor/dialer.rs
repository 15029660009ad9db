//! Makes the connections that the relay wishes for, without ever blocking the loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use ae::{FileEvents, Interest};
use mio::net::{TcpStream, UnixStream};
use socket2::SockRef;

use super::stream::{Stream, tune};
use super::tls::Connector;
use super::token::Source;
use crate::config::Endpoint;
use crate::relay::{ConduitId, LinkId, Relay};

enum Step {
    /// The system's resolver blocks, so a thread asks it. The thread closes the other end of
    /// `_bell` when it is done, which raises an event.
    Resolving {
        _bell: UnixStream,
        found: mpsc::Receiver<io::Result<Vec<SocketAddr>>>,
    },
    Connecting {
        socket: TcpStream,
        others: Vec<SocketAddr>,
    },
    Connected(TcpStream),
}

pub struct Dialer {
    file_events: FileEvents,
    /// Shared with the server's host, through which CONFIG SET changes it.
    tls: Rc<RefCell<Option<Connector>>>,
    /// Each with its host's name.
    attempts: BTreeMap<LinkId, (String, Step)>,
    /// Where a link last reached each host that has a name.
    reached: BTreeMap<String, SocketAddr>,
}

impl Dialer {
    pub fn new(file_events: FileEvents, tls: Rc<RefCell<Option<Connector>>>) -> Self {
        Self {
            file_events,
            tls,
            attempts: BTreeMap::new(),
            reached: BTreeMap::new(),
        }
    }

    /// Starts the attempts that the relay asks for, and drops those that it has given up.
    pub fn follow(&mut self, relay: &mut Relay) {
        self.attempts.retain(|&id, _| relay.has_link(id));
        while let Some((id, endpoint)) = relay.to_connect.pop_front() {
            // A name may lead to several servers, and a side link has to reach the main link's.
            let reached = self.reached.get(&endpoint.host).copied();
            let reached = reached.filter(|_| relay.is_side_link(id));
            let given = relay.topology.links.get(&id).and_then(|link| link.address);
            let step = match given.or(reached).or_else(|| numeric(&endpoint)) {
                Some(mut address) => {
                    address.set_port(endpoint.port);
                    self.connect(id, vec![address], None)
                }
                None => self.resolve(id, endpoint.clone()),
            };
            match step {
                Ok(step) => _ = self.attempts.insert(id, (endpoint.host, step)),
                Err(error) => relay.fail(id, &error.to_string()),
            }
        }
    }

    /// Moves an attempt on after an event, and returns its connection once that is made.
    pub fn event(&mut self, relay: &mut Relay, id: LinkId) -> Option<Stream> {
        let (host, step) = self.attempts.remove(&id)?;
        let outcome = self.advance(id, step).and_then(|step| match step {
            Step::Connected(socket) => {
                let address = socket.peer_addr()?;
                if let Some(link) = relay.topology.links.get_mut(&id) {
                    link.address = Some(address);
                }
                if relay.topology.is_main_link(id) {
                    self.reached.insert(host.clone(), address);
                }
                self.secure(socket, host).map(Some)
            }
            step => {
                self.attempts.insert(id, (host, step));
                Ok(None)
            }
        });
        outcome
            .inspect_err(|error| relay.fail(id, &error.to_string()))
            .ok()
            .flatten()
    }

    /// Starts a conduit's connection. A name is not looked up again, since it could lead to another
    /// server than the link's.
    pub fn connect_conduit(
        &self,
        id: ConduitId,
        endpoint: Endpoint,
        keepalive_seconds: u32,
    ) -> io::Result<Stream> {
        let reached = self.reached.get(&endpoint.host).copied();
        let address = reached.or_else(|| numeric(&endpoint));
        let mut address = address.ok_or(ErrorKind::HostUnreachable)?;
        address.set_port(endpoint.port);
        let mut socket = TcpStream::connect(address)?;
        tune(&SockRef::from(&socket), keepalive_seconds)?;
        let token = Source::Conduit(id.client.slot).into();
        let both = Interest::READABLE | Interest::WRITABLE;
        self.file_events.create(&mut socket, token, both)?;
        self.secure(socket, endpoint.host)
    }

    fn advance(&self, id: LinkId, step: Step) -> io::Result<Step> {
        match step {
            Step::Resolving { ref found, .. } => match found.try_recv() {
                Ok(addresses) => {
                    let mut addresses = addresses?;
                    // One that never answers must not be the first of every attempt.
                    let turn = (id as usize).checked_rem(addresses.len()).unwrap_or(0);
                    addresses.rotate_left(turn);
                    self.connect(id, addresses, None)
                }
                Err(_) => Ok(step),
            },
            Step::Connecting { socket, others } => match (socket.take_error()?, socket.peer_addr())
            {
                (None, Ok(_)) => Ok(Step::Connected(socket)),
                (None, Err(error)) if error.kind() == ErrorKind::NotConnected => {
                    Ok(Step::Connecting { socket, others })
                }
                (Some(error), _) | (None, Err(error)) => self.connect(id, others, Some(error)),
            },
            Step::Connected(_) => Ok(step),
        }
    }

    fn resolve(&self, id: LinkId, Endpoint { host, port }: Endpoint) -> io::Result<Step> {
        let (mut bell, rope) = UnixStream::pair()?;
        let (report, found) = mpsc::channel();
        self.file_events
            .create(&mut bell, Source::Link(id).into(), Interest::READABLE)?;
        thread::Builder::new()
            .name("aecast-lookup".into())
            .spawn(move || {
                _ = report.send((host, port).to_socket_addrs().map(Vec::from_iter));
                drop(rope);
            })?;
        Ok(Step::Resolving { _bell: bell, found })
    }

    /// Starts on the next of `addresses`. If none is left, it fails as the last one did.
    fn connect(
        &self,
        id: LinkId,
        mut addresses: Vec<SocketAddr>,
        mut failure: Option<io::Error>,
    ) -> io::Result<Step> {
        while let Some(address) = addresses.pop() {
            match TcpStream::connect(address) {
                Ok(mut socket) => {
                    let both = Interest::READABLE | Interest::WRITABLE;
                    self.file_events
                        .create(&mut socket, Source::Link(id).into(), both)?;
                    return Ok(Step::Connecting {
                        socket,
                        others: addresses,
                    });
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("the name has no address")))
    }

    fn secure(&self, socket: TcpStream, host: String) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(connector) = &*self.tls.borrow() else {
            return Ok(Stream::Tcp(socket));
        };
        Ok(Stream::Tls(Box::new(connector.connect(socket, &host)?)))
    }
}

/// The address of an endpoint whose host is no name.
fn numeric(endpoint: &Endpoint) -> Option<SocketAddr> {
    let host: IpAddr = endpoint.host.parse().ok()?;
    Some((host, endpoint.port).into())
}
