//! Dialling an endpoint, and the stream of bytes that comes of it: TCP, a Unix socket or TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use openssl::ssl::SslStream;
use socket2::Socket;

use crate::endpoint::{Address, Endpoint};
use crate::error::{Context, Result};
use crate::tls::{Records, Tls};

pub enum Stream {
    Plain(Socket),
    Tls(SslStream<Records>),
}

impl Stream {
    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().socket(),
        }
    }

    /// Takes note that bytes may have arrived since the last read. Their event does not come again,
    /// so the socket has to be read even if older bytes are still buffered.
    pub fn expect_input(&mut self) {
        if let Self::Tls(stream) = self {
            stream.get_mut().forget_drained();
        }
    }

    /// After a read that did not fill its buffer, whether another could give more at once.
    pub fn may_have_more(&self) -> bool {
        match self {
            Self::Plain(_) => false,
            // TLS gives one record at a time.
            Self::Tls(stream) => stream.get_ref().may_have_more(),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Dialler {
    pub timeout: Duration,
    /// There if any endpoint needs it.
    pub tls: Option<Tls>,
}

impl Dialler {
    /// The stream blocks, for at most the timeout.
    pub fn dial(&self, endpoint: &Endpoint) -> Result<Stream> {
        let (socket, host) = match &endpoint.address {
            Address::Tcp { host, port } => (self.dial_tcp(host, *port)?, host.as_str()),
            Address::Unix(path) => {
                let stream = UnixStream::connect(path).context("cannot connect")?;
                (Socket::from(stream), "localhost")
            }
        };
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        if !endpoint.tls {
            return Ok(Stream::Plain(socket));
        }
        let tls = self.tls.as_ref().expect("the plan saw this endpoint");
        let stream = tls
            .connect(host, socket)
            .context("the TLS handshake failed")?;
        Ok(Stream::Tls(stream))
    }

    fn dial_tcp(&self, host: &str, port: u16) -> Result<Socket> {
        let addresses = (host, port).to_socket_addrs();
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in addresses.context(format_args!("cannot find {host}"))? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let stream = outcome.context("cannot connect")?;
        stream.set_nodelay(true)?;
        Ok(stream.into())
    }
}
