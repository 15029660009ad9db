//! TLS, with certificates that each test makes for itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use rustls::{DEFAULT_VERSIONS, SupportedProtocolVersion};

use crate::common::{Connection, Server, free_port, message, request};
use crate::{expect_numbered, publish_numbered};

type Tls = Connection<StreamOwned<ClientConnection, TcpStream>>;

/// An authority, and a certificate for `localhost` that it has signed, all as PEM.
struct Identity {
    authority: String,
    certificate: String,
    key: String,
}

impl Identity {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".into()]).unwrap();
        let certificate = params.signed_by(&key, &issuer).unwrap().pem();
        Self {
            authority: issuer.pem(),
            certificate,
            key: key.serialize_pem(),
        }
    }

    fn files(&self) -> [(&str, &[u8]); 3] {
        [
            ("ca", &self.authority),
            ("cert", &self.certificate),
            ("key", &self.key),
        ]
        .map(|(name, text)| (name, text.as_bytes()))
    }

    /// A server whose `port` is for TLS. It takes plain connections on the Unix socket `socket`.
    fn serve(&self, flags: &[&str]) -> Server {
        Server::start_by(|port| self.spawn(port, flags))
    }

    fn spawn(&self, port: u16, flags: &[&str]) -> Server {
        let tls = format!(
            "--port 0 --tls-port {port} --unixsocket socket \
             --tls-cert-file cert --tls-key-file key --tls-ca-cert-file ca"
        );
        let arguments = Vec::from_iter(tls.split(' ').chain(flags.iter().copied()));
        Server::spawn(&self.files(), &arguments, port)
    }

    /// Trusts this authority, and shows this certificate.
    fn client(&self, socket: Connection) -> Tls {
        self.client_as(Some(self), DEFAULT_VERSIONS, socket)
    }

    fn client_as(
        &self,
        shown: Option<&Self>,
        versions: &[&'static SupportedProtocolVersion],
        mut socket: Connection,
    ) -> Tls {
        let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(der(&self.authority)).unwrap();
        #[allow(
            deprecated,
            reason = "it is the provider that the server is built with"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match shown {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
                builder
                    .with_client_auth_cert(vec![der(&own.certificate)], key)
                    .unwrap()
            }
        };
        let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
        Connection::over(StreamOwned::new(
            session.unwrap(),
            socket.stream().try_clone().unwrap(),
        ))
    }
}

fn is_served(mut client: Tls) -> bool {
    let (stream, mut reply) = (client.stream(), [0; 7]);
    let result = stream
        .write_all(b"PING\r\n")
        .and_then(|()| stream.read_exact(&mut reply));
    result.is_ok() && &reply == b"+PONG\r\n"
}

#[test]
fn large_messages_and_pipelines_pass_both_ways_in_either_version() {
    let identity = Identity::new();
    let server = identity.serve(&[]);
    let [mut subscriber, mut publisher] =
        [&TLS12, &TLS13].map(|only| identity.client_as(Some(&identity), &[only], server.connect()));
    subscriber.join("SUBSCRIBE c");
    let large = Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8));
    publisher
        .send(request(&[b"PUBLISH", &b"c"[..], &large]))
        .expect(":1\r\n");
    publisher
        .send("PUBLISH c m\r\n".repeat(10_000))
        .expect(":1\r\n".repeat(10_000));
    subscriber
        .expect(message("c", large))
        .expect(message("c", "m").repeat(10_000));
    assert_eq!(subscriber.ok("QUIT").read_to_end(), (Vec::new(), true));
}

#[test]
fn tls_auth_clients_decides_who_needs_a_certificate() {
    let (ours, foreign) = (Identity::new(), Identity::new());
    for (setting, expected) in [
        ("yes", [true, false, false]),
        ("optional", [true, true, false]),
        ("no", [true; 3]),
    ] {
        let server = ours.serve(&["--tls-auth-clients", setting]);
        let served = [Some(&ours), None, Some(&foreign)]
            .map(|shown| is_served(ours.client_as(shown, DEFAULT_VERSIONS, server.connect())));
        assert_eq!(served, expected, "{setting}");
    }
}

#[test]
fn tls_protocols_rules_a_version_out() {
    let identity = Identity::new();
    let server = identity.serve(&["--tls-protocols", "TLSv1.3"]);
    let served = [&TLS12, &TLS13]
        .map(|only| is_served(identity.client_as(Some(&identity), &[only], server.connect())));
    assert_eq!(served, [false, true]);
}

#[test]
fn config_set_reloads_certificates_and_drops_nobody() {
    let (old, new) = (Identity::new(), Identity::new());
    let server = old.serve(&[]);
    let (mut subscriber, mut admin) = (old.client(server.connect()), server.connect_unix("socket"));
    subscriber.join("SUBSCRIBE c");
    std::fs::write(server.path("cert"), &new.certificate).unwrap();
    admin.refused("CONFIG SET tls-cert-file cert", "its key");
    assert!(is_served(old.client(server.connect())));

    new.files()
        .iter()
        .for_each(|(name, text)| std::fs::write(server.path(name), text).unwrap());
    admin.ok("CONFIG SET tls-cert-file cert");
    assert!(!is_served(old.client(server.connect())));
    new.client(server.connect()).check("PUBLISH c m", ":1\r\n");
    subscriber.expect(message("c", "m"));
}

#[test]
fn a_file_that_will_not_do_stops_the_start_and_is_named() {
    let identity = Identity::new();
    for (setting, file) in [
        ("tls-cert-file", "key"),
        ("tls-key-file", "cert"),
        ("tls-ca-cert-file", "absent"),
    ] {
        let mut server = identity.spawn(free_port(), &[&format!("--{setting}"), file]);
        assert_eq!(server.exit_status().code(), Some(1));
        server.await_log(&format!("Can't use {setting} \"{file}\""));
    }
}

#[test]
fn bytes_inside_tls_count_towards_the_output_limit() {
    let identity = Identity::new();
    let server = identity.serve(&["--client-output-buffer-limit", "pubsub 48kb 0 0"]);
    let (mut stalled, mut admin) = (
        identity.client(server.connect_narrow()),
        server.connect_unix("socket"),
    );
    stalled.join("SUBSCRIBE c");
    let accepted = publish_numbered(&mut admin, "c", 0..100) as usize * crate::PAYLOAD_BYTES;
    assert_eq!(admin.count("client_output_buffer_limit_disconnections"), 1);
    // What the kernel had taken still arrives. The rest was held in the server.
    let held = accepted - stalled.read_to_end().0.len();
    assert!(held <= 64 * 1024, "{held}");
}

#[test]
fn a_shutdown_delivers_a_backlog_and_says_goodbye() {
    let identity = Identity::new();
    let server = identity.serve(&[]);
    let mut reader = identity.client(server.connect_narrow());
    reader.join("SUBSCRIBE c");
    publish_numbered(&mut server.connect_unix("socket"), "c", 0..100);
    server.signal("TERM");
    server.await_log("shutting down");
    expect_numbered(&mut reader, "c", 0..100);
    assert_eq!(reader.read_to_end(), (Vec::new(), true));
}

#[test]
fn a_handshake_that_fails_or_never_ends_is_closed() {
    let identity = Identity::new();
    let server = identity.serve(&[]);
    let mut bystander = identity.client(server.connect());
    bystander.ok("CONFIG SET tls-handshake-timeout 1");
    let mut strangers = [&b""[..], b"\x16\x03\x01\x02\x00\x01", b"PING\r\n"].map(|start| {
        let mut stranger = server.connect();
        stranger.send(start);
        stranger
    });
    for stranger in &mut strangers {
        assert!(!stranger.read_to_end().0.starts_with(b"+PONG"));
    }
    bystander.await_info("connected_clients", 1);
}
