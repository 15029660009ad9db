//! The stream under a socket, of any kind (Redis: `ConnectionType`). TLS steps in here and nowhere else.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};
use socket2::{Socket, TcpKeepalive};

use super::tls::TlsStream;
use super::transport::Transport;
use crate::sys;

/// The kernel would keep up to 4 MiB for each reader that stalls, as a copy of its own. Past this
/// much, the backlog stays in our shared blocks, where the limits count it. Bytes that are on their
/// way to the peer are not limited, so a long round trip costs no throughput.
const MOST_UNSENT_BYTES: u32 = 128 * 1024;

/// Pieces that add up to no more than this are cheaper to copy together here than in the kernel.
const MOST_JOINED_BYTES: usize = 4096;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream>),
}

impl Stream {
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(socket) => socket,
            Self::Unix(socket) => socket,
            Self::Tls(stream) => stream.socket_mut(),
        }
    }

    /// Drops what the peer has sent so far, without decrypting it.
    pub fn discard_input(&mut self) {
        let scrap = &mut [0; 4096];
        _ = match self {
            Self::Tls(stream) => stream.socket_mut().read(scrap),
            plain => plain.read(scrap),
        };
    }

    fn tcp(&self) -> Option<&TcpStream> {
        match self {
            Self::Tcp(socket) => Some(socket),
            Self::Unix(_) => None,
            Self::Tls(stream) => Some(stream.socket()),
        }
    }
}

impl Transport for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(socket) => socket.read(buffer),
            Self::Unix(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match (self, slices) {
            // This is `send`, which skips the file layer that `writev` goes through.
            (Self::Tcp(socket), [only]) => socket.write(only),
            (Self::Tcp(socket), _) if are_worth_joining(slices) => write_joined(socket, slices),
            (Self::Tcp(socket), _) => socket.write_vectored(slices),
            (Self::Unix(socket), _) => socket.write_vectored(slices),
            (Self::Tls(stream), _) => stream.write(slices),
        }
    }

    fn is_buffered(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.is_buffered())
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Tls(stream) => stream.held_bytes(),
            Self::Tcp(_) | Self::Unix(_) => 0,
        }
    }

    fn is_handshaking(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.is_handshaking())
    }

    fn certified_name(&self) -> Option<Vec<u8>> {
        match self {
            Self::Tls(stream) => stream.certified_name().map(<[u8]>::to_vec),
            Self::Tcp(_) | Self::Unix(_) => None,
        }
    }

    fn finish(&mut self) {
        match self {
            Self::Tcp(socket) => _ = socket.shutdown(Shutdown::Write),
            Self::Unix(socket) => _ = socket.shutdown(Shutdown::Write),
            Self::Tls(stream) => stream.finish(),
        }
    }

    fn untaken_bytes(&self) -> usize {
        match self {
            Self::Tcp(socket) => sys::unacknowledged_bytes(socket),
            Self::Unix(socket) => sys::unacknowledged_bytes(socket),
            Self::Tls(stream) => sys::unacknowledged_bytes(stream.socket()),
        }
    }

    fn has_unacknowledged(&self) -> bool {
        self.tcp()
            .is_some_and(|socket| sys::unacknowledged_bytes(socket) > 0)
    }
}

fn are_worth_joining(slices: &[IoSlice]) -> bool {
    slices.iter().map(|slice| slice.len()).sum::<usize>() <= MOST_JOINED_BYTES
}

fn write_joined(socket: &mut TcpStream, slices: &[IoSlice]) -> io::Result<usize> {
    let mut joined = [0; MOST_JOINED_BYTES];
    let length = joined.as_mut_slice().write_vectored(slices)?;
    socket.write(&joined[..length])
}

/// Sets a TCP socket up for small messages, and to notice a vanished peer within about twice
/// `keepalive_seconds`, whether it is quiet (the probes) or is being sent to (the timeout).
pub fn tune(socket: &Socket, keepalive_seconds: u32) -> io::Result<()> {
    /// Linux takes no longer time between probes.
    const LONGEST: u32 = i16::MAX as u32;
    const PROBES: u32 = 3;
    socket.set_tcp_nodelay(true)?;
    sys::limit_unsent_bytes(socket, MOST_UNSENT_BYTES)?;
    if keepalive_seconds > 0 {
        let idle = Duration::from_secs(keepalive_seconds.min(LONGEST).into());
        let interval = (idle / PROBES).max(Duration::from_secs(1));
        let probing = TcpKeepalive::new().with_time(idle).with_interval(interval);
        socket.set_tcp_keepalive(&probing.with_retries(PROBES))?;
        sys::set_delivery_timeout(socket, idle * 2)?;
    } else {
        socket.set_keepalive(false)?;
        sys::set_delivery_timeout(socket, Duration::ZERO)?;
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_connection_inherits_the_tuning_of_its_listener_and_can_shed_it() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let listener = Socket::from(listener);
        tune(&listener, 30).unwrap();
        let _client = std::net::TcpStream::connect(address).unwrap();
        let (socket, _) = sys::accept(&listener).unwrap();

        let seconds = Duration::from_secs;
        assert!(socket.nonblocking().unwrap());
        assert!(socket.tcp_nodelay().unwrap());
        assert_eq!(socket.tcp_notsent_lowat().unwrap(), MOST_UNSENT_BYTES);
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), seconds(30));
        assert_eq!(socket.tcp_keepalive_interval().unwrap(), seconds(10));
        assert_eq!(socket.tcp_keepalive_retries().unwrap(), 3);
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(seconds(60)));

        tune(&socket, 0).unwrap();
        assert!(!socket.keepalive().unwrap());
        assert_eq!(socket.tcp_user_timeout().unwrap(), None);
    }
}
