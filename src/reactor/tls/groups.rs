//! Steers a client of TLS 1.3 from a slow key exchange to a cheap one that it also offers.
//!
//! A client's hello lists the groups that it knows, and carries a key for its favourite. Before 3.5,
//! OpenSSL takes that key even if it is for P-384 or P-521, which cost the server several times the
//! rest of the handshake. Later versions ask the client to try again with a cheap group. This file
//! makes the earlier ones do the same.
//!
//! Invariant: it changes nobody's verdict. A session is narrowed only to groups that both ends accept.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use openssl::nid::Nid;
use openssl::ssl::{
    ClientHelloResponse, ErrorCode, Ssl, SslContext, SslContextBuilder, SslMethod, SslRef,
    SslStream, SslVersion,
};

use super::unwrapped;

const OPENSSL_3_5: i64 = 0x3050_0000;

// Extensions of the hello (RFC 8446, section 4.2). Each is a length, and then codes of two bytes.
const SUPPORTED_GROUPS: u32 = 10;
const SUPPORTED_VERSIONS: u32 = 43;

type Code = [u8; 2];

const TLS_1_3: Code = [3, 4];
const P_384: Code = [0, 24];
const P_521: Code = [0, 25];

#[derive(Clone, Copy)]
struct Group {
    code: Code,
    nid: Nid,
}

/// The cheapest is first.
const CHEAP_GROUPS: [Group; 2] = [
    Group {
        code: [0, 29],
        nid: Nid::from_raw(openssl_sys::NID_X25519),
    },
    Group {
        code: [0, 23],
        nid: Nid::X9_62_PRIME256V1,
    },
];

/// Finishes a server's context.
pub fn build_preferring_cheap(mut builder: SslContextBuilder) -> SslContext {
    if openssl::version::number() >= OPENSSL_3_5 {
        return builder.build();
    }
    // Only the finished context can tell which groups it allows.
    let allowed = Arc::new(OnceLock::<Vec<Group>>::new());
    let allowed_later = Arc::clone(&allowed);
    builder.set_client_hello_callback(move |ssl, _alert| {
        if let Some(cheap) = allowed_later.get()
            && should_steer(ssl, cheap)
        {
            let nids = Vec::from_iter(cheap.iter().map(|group| group.nid));
            unwrapped::set_groups(ssl, &nids)?;
        }
        Ok(ClientHelloResponse::SUCCESS)
    });
    let context = builder.build();
    let is_allowed = |group: &Group| answers_hello(&context, *group).unwrap_or(false);
    let cheap = Vec::from_iter(CHEAP_GROUPS.into_iter().filter(is_allowed));
    _ = allowed.set(cheap);
    context
}

/// Whether the client favours a slow group, but knows one of `cheap`.
fn should_steer(ssl: &SslRef, cheap: &[Group]) -> bool {
    // In TLS 1.2, the groups also decide which certificates a client may have.
    let versions = offered(ssl, SUPPORTED_VERSIONS, 1);
    if !versions.contains(&TLS_1_3) {
        return false;
    }
    let groups = offered(ssl, SUPPORTED_GROUPS, 2);
    let favours_slow = matches!(groups.first(), Some(&(P_384 | P_521)));
    favours_slow && cheap.iter().any(|group| groups.contains(&group.code))
}

/// The codes in an extension of the hello. OpenSSL refuses a malformed one later.
fn offered(ssl: &SslRef, extension: u32, length_bytes: usize) -> &[Code] {
    let body = unwrapped::hello_extension(ssl, extension);
    let (codes, _odd_byte) = body.get(length_bytes..).unwrap_or_default().as_chunks();
    codes
}

/// Whether `server` goes on with a client that offers only TLS 1.3 and `group`.
///
/// `tls-protocols`, the security level or `openssl.cnf` may each forbid that. OpenSSL has no call
/// that tells, so we try it.
fn answers_hello(server: &SslContext, group: Group) -> io::Result<bool> {
    let mut client = SslContextBuilder::new(SslMethod::tls_client())?;
    client.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    let mut client = Ssl::new(&client.build())?;
    unwrapped::set_groups(&mut client, &[group.nid])?;

    let (client_end, server_end) = UnixStream::pair()?;
    client_end.set_nonblocking(true)?;
    server_end.set_nonblocking(true)?;
    let mut client = SslStream::new(client, client_end)?;
    let mut server = SslStream::new(Ssl::new(server)?, server_end)?;

    // An end that is content waits for the other's next message.
    let waits = |error: openssl::ssl::Error| error.code() == ErrorCode::WANT_READ;
    Ok(client.connect().is_err_and(waits) && server.accept().is_err_and(waits))
}
