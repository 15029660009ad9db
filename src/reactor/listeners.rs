//! The listening sockets (Redis: `listenToPort`, `acceptTcpHandler`).
//!
//! They are built with socket2, because mio's own listener has a fixed backlog.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ae::{FileEvents, Interest};
use log::{debug, warn};
use mio::net::{TcpStream, UnixStream};
use mio::unix::SourceFd;
use socket2::{Domain, SockAddr, Socket, Type};

use super::stream::{self, Stream};
use super::tls::Acceptor;
use super::token::Source;
use crate::client::{Address, Peer};
use crate::config::Config;
use crate::host::Refusal;

struct Listener {
    socket: Socket,
    kind: Kind,
}

enum Kind {
    Tcp,
    Tls,
    /// The path as configured, and the file, which is removed with the listener.
    Unix(Rc<str>, PathBuf),
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Kind::Unix(_, file) = &self.kind {
            _ = fs::remove_file(file);
        }
    }
}

pub struct Listeners {
    file_events: FileEvents,
    listeners: Vec<Listener>,
    /// For new connections. Those that are open keep the one that they began with.
    tls: Option<Acceptor>,
}

impl Listeners {
    pub fn new(file_events: FileEvents) -> Self {
        Self {
            file_events,
            listeners: Vec::new(),
            tls: None,
        }
    }

    /// An error is one line that names the address or the file, and the cause.
    pub fn open(&mut self, config: &Config) -> Result<(), String> {
        self.tls = (config.tls.port > 0)
            .then(|| Acceptor::new(&config.tls))
            .transpose()?;
        self.open_ports(config)?;
        if let Some(path) = &config.unixsocket {
            let opened = listen_unix(path, config).and_then(|listener| self.add(listener));
            opened.map_err(|error| format!("Can't listen on the Unix socket {path:?}: {error}"))?;
        }
        if self.listeners.is_empty() {
            return Err(
                "Configured to not listen anywhere: set port, tls-port or unixsocket".into(),
            );
        }
        Ok(())
    }

    /// Redis's names for the kinds that are open.
    pub fn kinds(&self) -> Vec<&'static str> {
        let mut kinds = Vec::from_iter(self.listeners.iter().map(|listener| match listener.kind {
            Kind::Tcp => "tcp",
            Kind::Tls => "tls",
            Kind::Unix(..) => "unix",
        }));
        kinds.dedup();
        kinds
    }

    pub fn close(&mut self) {
        self.listeners.clear();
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
        ];
        if let Some(&(setting, _)) = changes.iter().find(|(_, changed)| *changed)
            && let Err(reason) = self.open_ports(new)
        {
            self.open_ports(old)
                .unwrap_or_else(|reason| warn!("{reason}"));
            return Err((setting, reason));
        }
        self.tls = tls;
        Ok(())
    }

    /// Replaces the TCP listeners. The old ones go first, as the new may overlap them.
    fn open_ports(&mut self, config: &Config) -> Result<(), String> {
        self.listeners
            .retain(|listener| matches!(listener.kind, Kind::Unix(..)));
        let ports = [(config.port, false), (config.tls.port, true)];
        for (port, is_tls) in ports.into_iter().filter(|&(port, _)| port > 0) {
            for bind in &config.bind {
                let kind = if is_tls { Kind::Tls } else { Kind::Tcp };
                let socket = listen_tcp(&bind.host, port, config.tcp_backlog);
                let Err(error) = socket.and_then(|socket| self.add(Listener { socket, kind }))
                else {
                    continue;
                };
                let reason = format!(
                    "Can't listen on {}:{port}: {error}",
                    bind.host.escape_debug()
                );
                let is_absent = error.kind() == ErrorKind::AddrNotAvailable && bind.optional;
                if !is_absent && error.raw_os_error() != Some(libc::EAFNOSUPPORT) {
                    return Err(reason);
                }
                debug!("{reason}");
            }
        }
        Ok(())
    }

    fn add(&mut self, listener: Listener) -> io::Result<()> {
        listener.socket.set_nonblocking(true)?;
        let source = &mut SourceFd(&listener.socket.as_raw_fd());
        self.file_events
            .create(source, Source::Listener.into(), Interest::READABLE)?;
        self.listeners.push(listener);
        Ok(())
    }

    /// The next waiting connection. `None` once every listener is empty.
    pub fn accept(&mut self, keepalive_seconds: u32) -> io::Result<Option<(Stream, Peer)>> {
        for _ in 0..self.listeners.len() {
            // Taking turns keeps a flood on one from shutting out the others.
            self.listeners.rotate_left(1);
            let listener = &self.listeners[0];
            match listener.socket.accept() {
                Ok((socket, remote)) => {
                    return self
                        .set_up(&listener.kind, socket, &remote, keepalive_seconds)
                        .map(Some);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn set_up(
        &self,
        kind: &Kind,
        socket: Socket,
        remote: &SockAddr,
        keepalive_seconds: u32,
    ) -> io::Result<(Stream, Peer)> {
        socket.set_nonblocking(true)?;
        let fd = socket.as_raw_fd();
        if let Kind::Unix(path, _) = kind {
            let (remote, local) = (Address::Unix(path.clone()), Address::Unix(path.clone()));
            return Ok((
                Stream::Unix(UnixStream::from_std(socket.into())),
                Peer { remote, local, fd },
            ));
        }
        stream::tune(&socket, keepalive_seconds)?;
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

fn listen_tcp(host: &str, port: u16, backlog: u32) -> io::Result<Socket> {
    // A name with both kinds of address means its IPv4 one, as in Redis.
    let address = (host, port)
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog.cast_signed())?;
    Ok(socket)
}

fn listen_unix(path: &Path, config: &Config) -> io::Result<Listener> {
    // A server that was killed leaves its socket behind. Any other file is not ours to remove.
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let kind = Kind::Unix(path.to_string_lossy().into(), std::path::absolute(path)?);
    let listener = Listener { socket, kind };
    // Before `listen`, so that nobody connects under the wider permissions.
    if config.unixsocketperm > 0 {
        fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
    }
    listener.socket.listen(config.tcp_backlog.cast_signed())?;
    Ok(listener)
}
