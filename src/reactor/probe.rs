//! Short, blocking calls to another aecast on this machine, made before any loop runs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};

use super::bind::resolve;
use crate::config::Config;
use crate::metrics::HAND_OVER;

const PATIENCE: Duration = Duration::from_secs(2);
const HTTP_OK: &[u8] = b"HTTP/1.1 200";

/// `--health-check`: whether the loop of the server that runs with `config` is turning.
pub fn check_health(config: &Config) -> io::Result<()> {
    // Any reply will do, since the server may want a password.
    let is_resp = |reply: Vec<u8>| matches!(reply[..], [b'+' | b'-', ..]);
    let is_healthy = if config.metrics_port > 0 {
        ask_port(config, config.metrics_port, "GET /healthz HTTP/1.0\r\n\r\n")?.starts_with(HTTP_OK)
    } else if config.port > 0 {
        is_resp(ask_port(config, config.port, "PING\r\n")?)
    } else if let Some(path) = &config.unixsocket {
        is_resp(ask(&SockAddr::unix(config.dir.join(path))?, "PING\r\n")?)
    } else {
        // A handshake may need a certificate that we lack. But only a loop that turns hangs up.
        ask_port(config, config.tls.port, "")?;
        true
    };
    if is_healthy {
        Ok(())
    } else {
        Err(io::Error::other("something else answered"))
    }
}

/// Has the server that holds `metrics-port` give it up, and returns whether it did.
///
/// A draining server keeps that port in order to say that it is draining, but must not keep its
/// successor from starting. Any other server refuses.
pub fn take_over_metrics_port(config: &Config) -> bool {
    ask_port(config, config.metrics_port, HAND_OVER).is_ok_and(|reply| reply.starts_with(HTTP_OK))
}

/// Tries the addresses of `bind` in turn, as some may be optional.
fn ask_port(config: &Config, port: u16, request: &str) -> io::Result<Vec<u8>> {
    let mut first_failure = None;
    for bind in &config.bind {
        let address = resolve(&bind.host, port).map(reachable);
        match address.and_then(|address| ask(&address.into(), request)) {
            Ok(reply) => return Ok(reply),
            Err(failure) => _ = first_failure.get_or_insert(failure),
        }
    }
    Err(first_failure.unwrap_or(io::ErrorKind::AddrNotAvailable.into()))
}

/// One who listens on every address is called on loopback.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

/// The beginning of the reply, which is empty if the peer just hangs up.
fn ask(address: &SockAddr, request: &str) -> io::Result<Vec<u8>> {
    let mut socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(request.as_bytes())?;
    if request.is_empty() {
        socket.shutdown(Shutdown::Write)?;
    }
    let mut reply = [0; 512];
    let count = socket
        .read(&mut reply)
        .map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
            _ => error,
        })?;
    Ok(reply[..count].into())
}
