//! A secret that a KeyUpdate has replaced is wiped from the server's memory (RFC 8446, section 7.2).

#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};

use super::update_keys;
use crate::common::tls::{Identity, TlsClient};
use crate::common::{Connection, Server};

const UPDATES: usize = 50;

/// `HKDF-Expand-Label` with SHA-256, for an output of at most one hash.
fn expand(secret: &[u8], label: &str, length: u8) -> Vec<u8> {
    let label = format!("tls13 {label}");
    let info = [&[0, length, label.len() as u8], label.as_bytes(), &[0, 1]].concat();
    let key = PKey::hmac(secret).unwrap();
    let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
    signer.sign_oneshot_to_vec(&info).unwrap()[..length.into()].to_vec()
}

/// All that the server can write to: its heap, its stack and its variables.
fn memory_of(server: &Server) -> Vec<u8> {
    let process = format!("/proc/{}", server.process.id());
    let file = File::open(format!("{process}/mem")).unwrap();
    let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
    let mut memory = Vec::new();
    for line in maps.lines().filter(|line| line.contains(" rw-p ")) {
        let mut words = line.split(['-', ' ']);
        let mut address = || u64::from_str_radix(words.next().unwrap(), 16).unwrap();
        let (start, end) = (address(), address());
        let mut region = vec![0; (end - start) as usize];
        file.read_exact_at(&mut region, start).unwrap();
        // Most pages are blank, and searching them is slow.
        let pages = region.chunks(4096).filter(|page| page != &[0; 4096]);
        pages.for_each(|page| memory.extend_from_slice(page));
    }
    memory
}

#[test]
#[cfg_attr(
    not(target_arch = "x86_64"),
    ignore = "an emulator's memory is too large to search"
)]
fn only_the_latest_secrets_are_in_memory() {
    let suite = "TLS_AES_128_GCM_SHA256";
    let flags = ["--tls-auth-clients", "no", "--tls-ciphersuites", suite];
    let server = Identity::generate().serve(&flags);

    let (log, lines) = mpsc::channel();
    let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
    context.set_keylog_callback(move |_, line| log.send(line.to_owned()).unwrap());
    let mut ssl = Ssl::new(&context.build()).unwrap();
    ssl.set_connect_state();
    let socket = server.connect().stream().try_clone().unwrap();
    let mut client = Connection::over(TlsClient(SslStream::new(ssl, socket).unwrap()));
    client.check("PING", "+PONG\r\n");
    for _ in 0..UPDATES {
        update_keys(client.stream(), true);
        client.check("PING", "+PONG\r\n");
    }

    let memory = memory_of(&server);
    // The allocator overwrites the start of what is freed, so look for the end.
    let holds = |bytes: &[u8]| memchr::memmem::find(&memory, &bytes[bytes.len() - 16..]).is_some();
    let firsts = lines
        .try_iter()
        .filter(|it| it.contains("_TRAFFIC_SECRET_0"));
    let mut found = Vec::new();
    for line in firsts {
        let mut secret = hex::decode(line.rsplit(' ').next().unwrap()).unwrap();
        for generation in 0..=UPDATES {
            if holds(&secret) || holds(&expand(&secret, "key", 16)) {
                found.push(generation);
            }
            secret = expand(&secret, "traffic upd", 32);
        }
    }
    assert_eq!(found, [UPDATES; 2], "one for each direction");
}
