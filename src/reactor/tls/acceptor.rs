//! The server's end: from the `tls-*` settings to sessions with clients (Redis: `tlsConfigure`).

use std::io;

use log::warn;
use mio::net::TcpStream;
use openssl::dh::Dh;
use openssl::error::ErrorStack;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslSessionCacheMode, SslVerifyMode,
};

use super::files::{self, NamedPath};
use super::stream::TlsStream;
use super::{fast, groups, reason, unwrapped};
use crate::config::{TlsAuthClients, TlsConfig, TlsVersion};

#[derive(Clone)]
pub struct Acceptor {
    context: SslContext,
    has_fast_records: bool,
}

impl Acceptor {
    /// Reads the certificates and the key. An error names the setting at fault.
    pub fn new(tls: &TlsConfig) -> Result<Self, String> {
        let chain = NamedPath::new("tls-cert-file", &tls.cert_file);
        let chain = chain.ok_or("tls-port needs tls-cert-file")?;
        let key = NamedPath::new("tls-key-file", &tls.key_file);
        let key = key.ok_or("tls-port needs tls-key-file")?;

        // The order is Redis's. It matters because a cipher list may change the security level,
        // by which OpenSSL judges each file as it is loaded.
        let mut context = files::new_context(SslMethod::tls_server())?;
        files::load_identity(&mut context, chain, key, &tls.key_file_pass)?;
        verify_clients(&mut context, tls)?;
        choose_versions(&mut context, tls);
        choose_ciphers(&mut context, tls)?;
        choose_dh_params(&mut context, tls)?;
        cache_sessions(&mut context, tls).map_err(|errors| reason::of(&errors))?;
        unwrapped::complete_chain(&mut context);
        if tls.fast_records {
            fast::collect_secrets(&mut context);
        }
        Ok(Self {
            context: groups::build_preferring_cheap(context),
            has_fast_records: tls.fast_records,
        })
    }

    /// The handshake begins with the first read.
    pub fn accept(&self, socket: TcpStream) -> io::Result<TlsStream> {
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_accept_state();
        if self.has_fast_records {
            fast::expect_secrets(&mut ssl);
        }
        TlsStream::new(ssl, socket)
    }
}

fn verify_clients(context: &mut SslContextBuilder, tls: &TlsConfig) -> Result<(), String> {
    let file = NamedPath::new("tls-ca-cert-file", &tls.ca_cert_file);
    let folder = NamedPath::new("tls-ca-cert-dir", &tls.ca_cert_dir);
    if tls.auth_clients != TlsAuthClients::No && file.is_none() && folder.is_none() {
        return Err("tls-auth-clients needs tls-ca-cert-file or tls-ca-cert-dir".into());
    }
    if let Some(file) = file {
        files::load_authorities(context, file)?;
    }
    if let Some(folder) = folder {
        context
            .load_verify_locations(None, Some(folder.as_text()?))
            .map_err(|errors| folder.refuse_for(&errors))?;
        warn_if_unhashed(folder);
    }
    let mode = match tls.auth_clients {
        TlsAuthClients::Yes => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
        TlsAuthClients::Optional => SslVerifyMode::PEER,
        TlsAuthClients::No => SslVerifyMode::NONE,
    };
    context.set_verify_callback(mode, |is_trusted, verification| {
        if verification.error_depth() == 0 {
            unwrapped::constrain_common_name(verification);
        }
        is_trusted
    });
    Ok(())
}

/// OpenSSL looks in the folder at each handshake, and only for names such as `5ed36f99.0`.
fn warn_if_unhashed(folder: NamedPath) {
    let mut entries = folder.path.read_dir().into_iter().flatten().flatten();
    if !entries.any(|entry| entry.file_name().as_encoded_bytes().ends_with(b".0")) {
        let advice = "no certificate there has a hashed name, which `openssl rehash` gives them";
        warn!("{}", folder.refuse(advice));
    }
}

fn choose_versions(context: &mut SslContextBuilder, tls: &TlsConfig) {
    context.set_options(SslOptions::NO_SSL_MASK);
    for version in &tls.versions {
        context.clear_options(match version {
            TlsVersion::V1_0 => SslOptions::NO_TLSV1,
            TlsVersion::V1_1 => SslOptions::NO_TLSV1_1,
            TlsVersion::V1_2 => SslOptions::NO_TLSV1_2,
            TlsVersion::V1_3 => SslOptions::NO_TLSV1_3,
        });
    }
}

fn choose_ciphers(context: &mut SslContextBuilder, tls: &TlsConfig) -> Result<(), String> {
    let refuse = |setting, list: &str, errors| {
        format!("Can't use {setting} {list:?}: {}", reason::of(&errors))
    };
    // The `openssl` crate would panic.
    if tls.ciphers.contains('\0') || tls.ciphersuites.contains('\0') {
        return Err("tls-ciphers and tls-ciphersuites cannot hold a zero byte".into());
    }
    if !tls.ciphers.is_empty() {
        context
            .set_cipher_list(&tls.ciphers)
            .map_err(|errors| refuse("tls-ciphers", &tls.ciphers, errors))?;
    }
    if !tls.ciphersuites.is_empty() {
        // OpenSSL takes these separators in the list above, but not in this one.
        let list = tls.ciphersuites.replace([',', ' '], ":");
        context
            .set_ciphersuites(&list)
            .map_err(|errors| refuse("tls-ciphersuites", &tls.ciphersuites, errors))?;
    }
    if tls.prefer_server_ciphers {
        context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    }
    Ok(())
}

/// These are for the DHE suites of TLS 1.2.
fn choose_dh_params(context: &mut SslContextBuilder, tls: &TlsConfig) -> Result<(), String> {
    let Some(file) = NamedPath::new("tls-dh-params-file", &tls.dh_params_file) else {
        unwrapped::use_built_in_dh_params(context);
        return Ok(());
    };
    Dh::params_from_pem(&file.read()?)
        .and_then(|params| context.set_tmp_dh(&params))
        .map_err(|errors| file.refuse_for(&errors))
}

/// A client that comes back may resume its session, and so skip the costly part of the handshake.
fn cache_sessions(context: &mut SslContextBuilder, tls: &TlsConfig) -> Result<(), ErrorStack> {
    unwrapped::set_session_timeout(context, tls.session_cache_timeout);
    if tls.session_caching {
        context.set_session_cache_mode(SslSessionCacheMode::SERVER);
        context.set_session_cache_size(tls.session_cache_size.cast_signed());
    } else {
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
    }
    // A ticket is a session that the client keeps, so it needs no cache. As in Redis, though, it
    // stands in for a client's certificate only while caching is on.
    if !tls.session_caching && tls.auth_clients != TlsAuthClients::No {
        context.set_options(SslOptions::NO_TICKET);
        return context.set_num_tickets(0);
    }
    // OpenSSL sends two by default, for browsers that open connections side by side.
    context.set_num_tickets(1)?;
    // Without a name for its sessions, OpenSSL resumes none that had a client certificate.
    context.set_session_id_context(b"aecast")
}
