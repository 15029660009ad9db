//! Makes listening sockets (Redis: `anetTcpServer`, `anetUnixServer`).
//!
//! They are built with socket2, because mio's own listener has a fixed backlog.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use log::debug;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Config;
use crate::process::check_creatable;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("Can't listen on {}:{port}: {cause}", host.escape_debug())]
    Tcp {
        host: String,
        port: u16,
        cause: io::Error,
    },
    #[error("Can't listen on the Unix socket {path:?}: {cause}")]
    Unix { path: PathBuf, cause: io::Error },
}

impl BindError {
    pub fn is_in_use(&self) -> bool {
        let (Self::Tcp { cause, .. } | Self::Unix { cause, .. }) = self;
        cause.kind() == ErrorKind::AddrInUse
    }
}

impl From<BindError> for String {
    fn from(error: BindError) -> Self {
        error.to_string()
    }
}

/// One listener for each address of `bind` that the machine has, or none if `port` is 0.
pub fn listen_tcp(config: &Config, port: u16) -> Result<Vec<Socket>, BindError> {
    // Metrics and probes are about one process, so their port is never shared.
    let is_shared = config.reuse_port && port != config.metrics_port;
    for_each_address(config, port, |address| {
        let socket = bound_to(address, is_shared)?;
        socket.listen(config.tcp_backlog.cast_signed())?;
        Ok(socket)
    })
}

/// Counts the listeners that [`listen_tcp`] would make. It neither listens nor asks for `port`,
/// which a running server may have.
pub fn check_tcp(config: &Config, port: u16) -> Result<usize, BindError> {
    let sockets = for_each_address(config, port, |mut address| {
        address.set_port(0);
        bound_to(address, false)
    })?;
    Ok(sockets.len())
}

fn for_each_address(
    config: &Config,
    port: u16,
    open: impl Fn(SocketAddr) -> io::Result<Socket>,
) -> Result<Vec<Socket>, BindError> {
    let mut sockets = Vec::new();
    for bind in config.bind.iter().filter(|_| port > 0) {
        match resolve(&bind.host, port).and_then(&open) {
            Ok(socket) => sockets.push(socket),
            Err(cause) => {
                let is_absent = cause.kind() == ErrorKind::AddrNotAvailable && bind.optional;
                let is_unsupported = cause.raw_os_error() == Some(libc::EAFNOSUPPORT);
                let host = bind.host.clone();
                let error = BindError::Tcp { host, port, cause };
                if !is_absent && !is_unsupported {
                    return Err(error);
                }
                debug!("{error}");
            }
        }
    }
    Ok(sockets)
}

/// A name with both kinds of address means its IPv4 one, as in Redis.
pub fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses = (host, port).to_socket_addrs()?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or(ErrorKind::AddrNotAvailable.into())
}

fn bound_to(address: SocketAddr, is_shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(is_shared)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// A Unix socket's file. Dropping this removes it, unless a successor has put its own there.
///
/// Drop it before the socket, which keeps the inode's number from being used again.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}

pub fn listen_unix(config: &Config, path: &Path) -> Result<(SocketFile, Socket), BindError> {
    let listen = || {
        if is_socket(path) {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        let file = SocketFile {
            path: path::absolute(path)?,
            // An abstract socket has no file.
            inode: fs::symlink_metadata(path).map_or(0, |file| file.ino()),
        };
        // Before `listen`, so that nobody connects under the wider permissions.
        if config.unixsocketperm > 0 {
            fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
        }
        socket.listen(config.tcp_backlog.cast_signed())?;
        Ok((file, socket))
    };
    listen().map_err(|cause| unix_error(path, cause))
}

/// Finds what [`listen_unix`] would fail at, and touches no file.
pub fn check_unix(path: &Path) -> Result<(), BindError> {
    let check = || {
        SockAddr::unix(path)?;
        if path.symlink_metadata().is_ok() && !is_socket(path) {
            return Err(io::Error::from_raw_os_error(libc::EADDRINUSE));
        }
        check_creatable(path)
    };
    check().map_err(|cause| unix_error(path, cause))
}

/// A server that was killed leaves its socket behind. Any other file is not ours to remove.
fn is_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
}

fn unix_error(path: &Path, cause: io::Error) -> BindError {
    let path = path.into();
    BindError::Unix { path, cause }
}
