//! The listening sockets (Redis: `listenToPort`, `acceptTcpHandler`).

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::rc::Rc;

use ae::{FileEvents, Interest};
use log::warn;
use mio::net::{TcpStream, UnixStream};
use mio::unix::SourceFd;
use socket2::{SockAddr, Socket};

use super::bind::{self, SocketFile};
use super::probe::take_over_metrics_port;
use super::stream::{self, Stream};
use super::tls::{self, Acceptor};
use super::token::Source;
use crate::client::{Address, Peer};
use crate::config::Config;
use crate::host::Refusal;
use crate::sys;

const NOWHERE: &str = "Configured to not listen anywhere: set port, tls-port or unixsocket";
const SHARED_WITHOUT_UPSTREAM: &str = "'reuse-port' needs an 'upstream': without one, the clients \
    of the servers that share a port would not hear each other";

struct Listener {
    /// First, so that a Unix socket's file is dropped before the socket.
    kind: Kind,
    socket: Socket,
    /// What it was tuned for. Its connections inherit that, which spares each six system calls.
    keepalive_seconds: u32,
}

enum Kind {
    Tcp,
    Tls,
    Unix {
        /// As configured.
        path: Rc<str>,
        _file: SocketFile,
    },
}

pub struct Listeners {
    file_events: FileEvents,
    listeners: Vec<Listener>,
    /// Those of `metrics-port`. They outlast the others, to say that the server is draining.
    http: Vec<Socket>,
    /// For new connections. Those that are open keep the one that they began with.
    tls: Option<Acceptor>,
}

impl Listeners {
    pub fn new(file_events: FileEvents) -> Self {
        Self {
            file_events,
            listeners: Vec::new(),
            http: Vec::new(),
            tls: None,
        }
    }

    /// An error is one line that names the address or the file, and the cause.
    pub fn open(&mut self, config: &Config) -> Result<(), String> {
        self.tls = load_tls(config)?;
        self.open_ports(config)?;
        if let Some(path) = &config.unixsocket {
            let (_file, socket) = bind::listen_unix(config, path)?;
            let path = path.to_string_lossy().into();
            self.add(config, socket, Kind::Unix { path, _file })?;
        }
        if self.listeners.is_empty() {
            return Err(NOWHERE.into());
        }
        let http = match bind::listen_tcp(config, config.metrics_port) {
            Err(error) if error.is_in_use() && take_over_metrics_port(config) => {
                bind::listen_tcp(config, config.metrics_port)
            }
            outcome => outcome,
        };
        self.add_http(http?)
    }

    /// Fails as [`Self::open`] would on a machine where no port is taken, and opens none.
    pub fn check(config: &Config) -> Result<(), String> {
        load_tls(config)?;
        refuse_shared_ports(config)?;
        let mut listeners = bind::check_tcp(config, config.port)?;
        listeners += bind::check_tcp(config, config.tls.port)?;
        if let Some(path) = &config.unixsocket {
            bind::check_unix(path)?;
            listeners += 1;
        }
        if listeners == 0 {
            return Err(NOWHERE.into());
        }
        bind::check_tcp(config, config.metrics_port)?;
        Ok(())
    }

    /// Redis's names for the kinds that are open.
    pub fn kinds(&self) -> Vec<&'static str> {
        let mut kinds = Vec::from_iter(self.listeners.iter().map(|listener| match listener.kind {
            Kind::Tcp => "tcp",
            Kind::Tls => "tls",
            Kind::Unix { .. } => "unix",
        }));
        kinds.dedup();
        kinds
    }

    pub fn close(&mut self) {
        self.listeners.clear();
    }

    pub fn close_http(&mut self) {
        self.http.clear();
    }

    /// Follows CONFIG SET. After a failure the old ports and certificates are in use again.
    pub fn reconfigure(
        &mut self,
        old: &Config,
        new: &Config,
        reload_tls: bool,
    ) -> Result<(), Refusal> {
        let mut tls = self.tls.clone();
        if reload_tls && new.tls.port > 0 {
            tls = Some(Acceptor::new(&new.tls).map_err(|reason| ("tls-cert-file", reason))?);
        }
        let changes = [
            ("bind", old.bind != new.bind),
            ("port", old.port != new.port),
            ("tls-port", old.tls.port != new.tls.port),
            ("metrics-port", old.metrics_port != new.metrics_port),
        ];
        if let Some(&(setting, _)) = changes.iter().find(|(_, changed)| *changed)
            && let Err(reason) = self.reopen_ports(new)
        {
            self.reopen_ports(old)
                .unwrap_or_else(|reason| warn!("{reason}"));
            return Err((setting, reason));
        }
        self.tls = tls;
        Ok(())
    }

    /// Replaces the TCP listeners. The old ones go first, as the new may overlap them.
    fn reopen_ports(&mut self, config: &Config) -> Result<(), String> {
        self.listeners
            .retain(|listener| matches!(listener.kind, Kind::Unix { .. }));
        self.close_http();
        self.open_ports(config)?;
        self.add_http(bind::listen_tcp(config, config.metrics_port)?)
    }

    fn open_ports(&mut self, config: &Config) -> Result<(), String> {
        refuse_shared_ports(config)?;
        for socket in bind::listen_tcp(config, config.port)? {
            self.add(config, socket, Kind::Tcp)?;
        }
        for socket in bind::listen_tcp(config, config.tls.port)? {
            self.add(config, socket, Kind::Tls)?;
        }
        Ok(())
    }

    fn add(&mut self, config: &Config, socket: Socket, kind: Kind) -> Result<(), String> {
        let keepalive_seconds = config.tcp_keepalive;
        if !matches!(kind, Kind::Unix { .. }) {
            stream::tune(&socket, keepalive_seconds)
                .map_err(|error| format!("Can't set up a listener: {error}"))?;
        }
        self.watch(&socket, Source::Listener)?;
        self.listeners.push(Listener {
            kind,
            socket,
            keepalive_seconds,
        });
        Ok(())
    }

    fn add_http(&mut self, sockets: Vec<Socket>) -> Result<(), String> {
        for socket in sockets {
            self.watch(&socket, Source::Http)?;
            self.http.push(socket);
        }
        Ok(())
    }

    fn watch(&self, socket: &Socket, source: Source) -> Result<(), String> {
        let watch = || {
            socket.set_nonblocking(true)?;
            let descriptor = &mut SourceFd(&socket.as_raw_fd());
            self.file_events
                .create(descriptor, source.into(), Interest::READABLE)
        };
        watch().map_err(|error| format!("Can't watch a listener: {error}"))
    }

    /// The next connection that waits at `metrics-port`.
    pub fn accept_http(&mut self) -> io::Result<Option<TcpStream>> {
        for _ in 0..self.http.len() {
            self.http.rotate_left(1);
            match self.http[0].accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(true)?;
                    return Ok(Some(TcpStream::from_std(socket.into())));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The next waiting connection. `None` once every listener is empty.
    ///
    /// TLS connections stay in the kernel's queue while OpenSSL holds as much memory as it may.
    pub fn accept(&mut self, config: &Config) -> io::Result<Option<(Stream, Peer)>> {
        let is_tls_full = (1..=tls::estimated_bytes()).contains(&config.tls_memory());
        let mut outcome = Ok(None);
        for _ in 0..self.listeners.len() {
            // Taking turns keeps a flood on one from shutting out the others.
            self.listeners.rotate_left(1);
            let listener = &self.listeners[0];
            if is_tls_full && matches!(listener.kind, Kind::Tls) {
                let reason = "TLS sessions have used their share of memory-limit";
                outcome = Err(io::Error::new(ErrorKind::OutOfMemory, reason));
                continue;
            }
            match sys::accept(&listener.socket) {
                Ok((socket, remote)) => {
                    return self
                        .set_up(listener, socket, &remote, config.tcp_keepalive)
                        .map(Some);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    fn set_up(
        &self,
        listener: &Listener,
        socket: Socket,
        remote: &SockAddr,
        keepalive_seconds: u32,
    ) -> io::Result<(Stream, Peer)> {
        let kind = &listener.kind;
        let fd = socket.as_raw_fd();
        if let Kind::Unix { path, .. } = kind {
            let remote = Address::Unix(path.clone());
            let local = Address::Unix(path.clone());
            return Ok((
                Stream::Unix(UnixStream::from_std(socket.into())),
                Peer { remote, local, fd },
            ));
        }
        if !sys::OPTIONS_ARE_INHERITED || listener.keepalive_seconds != keepalive_seconds {
            stream::tune(&socket, keepalive_seconds)?;
        }
        let socket = TcpStream::from_std(socket.into());
        let remote = Address::Tcp(remote.as_socket().ok_or(ErrorKind::ConnectionAborted)?);
        let peer = Peer {
            remote,
            local: Address::Tcp(socket.local_addr()?),
            fd,
        };
        let Kind::Tls = kind else {
            return Ok((Stream::Tcp(socket), peer));
        };
        let acceptor = self.tls.as_ref().ok_or(ErrorKind::ConnectionAborted)?;
        Ok((Stream::Tls(Box::new(acceptor.accept(socket)?)), peer))
    }
}

fn load_tls(config: &Config) -> Result<Option<Acceptor>, String> {
    (config.tls.port > 0)
        .then(|| Acceptor::new(&config.tls))
        .transpose()
}

fn refuse_shared_ports(config: &Config) -> Result<(), String> {
    if config.reuse_port && config.upstream.seeds.is_empty() {
        return Err(SHARED_WITHOUT_UPSTREAM.into());
    }
    let ports = [
        ("port", config.port),
        ("tls-port", config.tls.port),
        ("metrics-port", config.metrics_port),
    ];
    for (at, &(setting, port)) in ports.iter().enumerate() {
        if let Some((other, _)) = ports[..at].iter().find(|&&(_, taken)| taken == port)
            && port > 0
        {
            return Err(format!(
                "Can't listen on {setting} {port}: already in use as {other}"
            ));
        }
    }
    Ok(())
}
