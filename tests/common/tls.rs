//! Certificates that a test makes for itself, and a TLS client.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{ErrorCode, Ssl, SslContext, SslMethod, SslStream, SslVerifyMode, SslVersion};
use openssl::x509::extension::BasicConstraints;
use openssl::x509::{X509, X509Name};

use super::{Connection, Server};

/// A certificate and its key.
#[derive(Clone)]
pub struct Holder {
    certificate: X509,
    key: PKey<Private>,
}

impl Holder {
    /// Without an issuer it is an authority, and signs itself.
    fn new(common_name: &str, issuer: Option<&Holder>) -> Result<Self, openssl::error::ErrorStack> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
        let name = name.build();

        let mut certificate = X509::builder()?;
        certificate.set_version(2)?;
        certificate.set_subject_name(&name)?;
        certificate.set_pubkey(&key)?;
        certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
        certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        if let Some(issuer) = issuer {
            certificate.set_issuer_name(issuer.certificate.subject_name())?;
            certificate.sign(&issuer.key, MessageDigest::sha256())?;
        } else {
            certificate.set_issuer_name(&name)?;
            certificate.append_extension(BasicConstraints::new().ca().build()?)?;
            certificate.sign(&key, MessageDigest::sha256())?;
        }
        let certificate = certificate.build();
        Ok(Self { certificate, key })
    }
}

/// An authority, and a certificate for `localhost` that it has signed.
pub struct Identity {
    authority: Holder,
    pub holder: Holder,
}

impl Identity {
    pub fn generate() -> Self {
        let authority = Holder::new("Test authority", None).unwrap();
        let holder = Holder::new("localhost", Some(&authority)).unwrap();
        Self { authority, holder }
    }

    /// Another certificate from this authority.
    pub fn issue(&self, common_name: &str) -> Holder {
        Holder::new(common_name, Some(&self.authority)).unwrap()
    }

    /// The files `ca`, `cert` and `key`.
    pub fn files(&self) -> [(&'static str, Vec<u8>); 3] {
        [
            ("ca", self.authority.certificate.to_pem().unwrap()),
            ("cert", self.holder.certificate.to_pem().unwrap()),
            ("key", self.holder.key.private_key_to_pem_pkcs8().unwrap()),
        ]
    }

    /// A server whose `port` is for TLS. It takes plain connections on the Unix socket `socket`.
    pub fn serve(&self, flags: &[&str]) -> Server {
        Server::start_by(|port| self.spawn(port, flags))
    }

    pub fn spawn(&self, port: u16, flags: &[&str]) -> Server {
        let tls = format!(
            "--port 0 --tls-port {port} --unixsocket socket \
             --tls-cert-file cert --tls-key-file key --tls-ca-cert-file ca"
        );
        let arguments = Vec::from_iter(tls.split(' ').chain(flags.iter().copied()));
        let files = self.files();
        let files = files.each_ref().map(|(name, text)| (*name, &text[..]));
        Server::spawn(&files, &arguments, port)
    }

    /// Trusts this authority, and shows this certificate.
    pub fn client(&self, socket: Connection) -> Connection<TlsClient> {
        self.client_as(Some(&self.holder), SslVersion::TLS1_3, socket)
    }

    /// The handshake begins with the first read or write.
    pub fn client_as(
        &self,
        shown: Option<&Holder>,
        version: SslVersion,
        mut socket: Connection,
    ) -> Connection<TlsClient> {
        let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
        let authority = self.authority.certificate.clone();
        context.cert_store_mut().add_cert(authority).unwrap();
        context.set_verify(SslVerifyMode::PEER);
        context.set_max_proto_version(Some(version)).unwrap();
        if let Some(holder) = shown {
            context.set_certificate(&holder.certificate).unwrap();
            context.set_private_key(&holder.key).unwrap();
        }
        let mut ssl = Ssl::new(&context.build()).unwrap();
        ssl.set_connect_state();
        let socket = socket.stream().try_clone().unwrap();
        Connection::over(TlsClient(SslStream::new(ssl, socket).unwrap()))
    }
}

/// Its input ends in an orderly way only with a `close_notify`.
pub struct TlsClient(pub SslStream<TcpStream>);

impl Read for TlsClient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.ssl_read(buffer) {
            Ok(length) => Ok(length),
            Err(error) if error.code() == ErrorCode::ZERO_RETURN => Ok(0),
            Err(error) => Err(error
                .into_io_error()
                .unwrap_or_else(|error| io::Error::new(ErrorKind::InvalidData, error))),
        }
    }
}

impl Write for TlsClient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
