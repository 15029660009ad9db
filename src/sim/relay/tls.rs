//! TLS between a relay and the model, by the relay's real code and OpenSSL.
//!
//! That code wants a socket of the kernel's. It gets one of a Unix pair, whose other end is emptied
//! into the wire, and filled from it, around every call. Ed25519 gives every handshake the same
//! length, so a seed still replays its run.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};
use openssl::x509::{X509, X509Name};
use socket2::SockRef;
use tempfile::NamedTempFile;

use crate::reactor::{self, Connector, Transport};
use crate::sim::machine::{Ending, Socket};

const SERVER_NAME: &str = "redis";

/// A relay's end of a connection.
pub struct Stream {
    socket: Socket,
    tunnel: Option<Tunnel>,
}

struct Tunnel {
    near: reactor::Stream,
    far: UnixStream,
}

impl Stream {
    pub fn plain(socket: Socket) -> Self {
        let tunnel = None;
        Self { socket, tunnel }
    }

    pub fn encrypted(socket: Socket, connector: &Connector, host: &str) -> Self {
        let (near, far) = UnixStream::pair().unwrap();
        near.set_nonblocking(true).unwrap();
        far.set_nonblocking(true).unwrap();
        // As small as can be, so that records have to wait in the session.
        SockRef::from(&near).set_send_buffer_size(4096).unwrap();
        let near = mio::net::TcpStream::from_std(OwnedFd::from(near).into());
        let near = reactor::Stream::Tls(Box::new(connector.connect(near, host).unwrap()));
        let tunnel = Some(Tunnel { near, far });
        Self { socket, tunnel }
    }

    fn top(&self) -> &dyn Transport {
        match &self.tunnel {
            Some(tunnel) => &tunnel.near,
            None => &self.socket,
        }
    }
}

impl Tunnel {
    fn fill(&mut self, socket: &Socket) {
        let wire = &mut *socket.0.borrow_mut();
        let arrived = Vec::from(std::mem::take(&mut wire.arrived));
        let length = self.far.write(&arrived).unwrap_or(0);
        // What did not fit arrives again, with an event of its own.
        wire.send(&arrived[length..]);
        if wire.ending.is_some() && length == arrived.len() {
            _ = self.far.shutdown(Shutdown::Write);
        }
    }

    fn empty(&mut self, socket: &Socket) {
        let wire = &mut *socket.0.borrow_mut();
        let before = wire.written.len();
        _ = self.far.read_to_end(&mut wire.written);
        wire.in_flight += wire.written.len() - before;
    }
}

impl Transport for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tunnel) = &mut self.tunnel else {
            return self.socket.read(buffer);
        };
        tunnel.fill(&self.socket);
        let outcome = tunnel.near.read(buffer);
        tunnel.empty(&self.socket);
        outcome
    }

    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let Some(tunnel) = &mut self.tunnel else {
            return self.socket.write(slices);
        };
        if self.socket.0.borrow().ending == Some(Ending::Reset) {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let outcome = tunnel.near.write(slices);
        tunnel.empty(&self.socket);
        self.socket.0.borrow_mut().blocked |= outcome.is_err();
        outcome
    }

    fn is_buffered(&self) -> bool {
        self.top().is_buffered()
    }

    fn is_handshaking(&self) -> bool {
        self.top().is_handshaking()
    }

    fn finish(&mut self) {
        if let Some(tunnel) = &mut self.tunnel {
            tunnel.near.finish();
            tunnel.empty(&self.socket);
        }
        self.socket.finish();
    }

    fn has_unacknowledged(&self) -> bool {
        self.socket.has_unacknowledged()
    }

    fn untaken_bytes(&self) -> usize {
        self.socket.untaken_bytes()
    }
}

/// The upstream's certificate, which is its own authority.
pub struct Identity {
    context: SslContext,
    certificate_file: NamedTempFile,
}

impl Identity {
    pub fn generate() -> io::Result<Self> {
        let key = PKey::generate_ed25519()?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_text("CN", SERVER_NAME)?;
        let name = name.build();
        let mut certificate = X509::builder()?;
        certificate.set_subject_name(&name)?;
        certificate.set_issuer_name(&name)?;
        certificate.set_pubkey(&key)?;
        certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
        certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        certificate.sign(&key, MessageDigest::null())?;
        let certificate = certificate.build();

        let mut context = SslContext::builder(SslMethod::tls_server())?;
        context.set_certificate(&certificate)?;
        context.set_private_key(&key)?;
        let mut certificate_file = NamedTempFile::new()?;
        certificate_file.write_all(&certificate.to_pem()?)?;
        Ok(Self {
            context: context.build(),
            certificate_file,
        })
    }

    /// The settings with which a relay trusts it.
    pub fn relay_settings(&self) -> String {
        let path = self.certificate_file.path();
        format!("upstream-tls-ca-cert-file {path:?}\nupstream-tls-server-name {SERVER_NAME}\n")
    }

    pub fn accept(&self) -> Session {
        let mut ssl = Ssl::new(&self.context).unwrap();
        ssl.set_accept_state();
        Session(SslStream::new(ssl, Records::default()).unwrap())
    }
}

/// The upstream's end of a connection.
pub struct Session(SslStream<Records>);

#[derive(Default)]
struct Records {
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

impl Read for Records {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.incoming.read(buffer)
    }
}

impl Write for Records {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        self.outgoing.write(records)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    pub fn decrypt(&mut self, records: &[u8]) -> Vec<u8> {
        self.0.get_mut().incoming.extend(records);
        let mut plaintext = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut plaintext) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
        }
        plaintext
    }

    /// The records come behind any that the handshake has made.
    pub fn encrypt(&mut self, plaintext: &[u8]) -> Vec<u8> {
        self.0.write_all(plaintext).unwrap();
        std::mem::take(&mut self.0.get_mut().outgoing)
    }
}
