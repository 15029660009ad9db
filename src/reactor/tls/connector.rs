//! A relay's end: from the `upstream-tls-*` settings to sessions with the upstream.

use std::io;
use std::net::IpAddr;

use mio::net::TcpStream;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509Ref, X509StoreContextRef};

use super::files::{self, NamedPath};
use super::stream::TlsStream;
use super::{reason, unwrapped};
use crate::config::UpstreamConfig;

pub struct Connector {
    context: SslContext,
    /// `upstream-tls-server-name`, or empty.
    server_name: String,
    /// The hosts in the URLs of `upstream`.
    seed_hosts: Vec<String>,
}

impl Connector {
    /// `None` unless the URLs ask for TLS. An error names the setting at fault.
    pub fn new(upstream: &UpstreamConfig) -> Result<Option<Self>, String> {
        if !upstream.tls {
            return Ok(None);
        }
        let mut context = files::new_context(SslMethod::tls_client())?;
        match NamedPath::new("upstream-tls-ca-cert-file", &upstream.ca_cert_file) {
            Some(file) => files::load_authorities(&mut context, file)?,
            None => load_system_authorities(&mut context)?,
        }
        let chain = NamedPath::new("upstream-tls-cert-file", &upstream.cert_file);
        let key = NamedPath::new("upstream-tls-key-file", &upstream.key_file);
        match (chain, key) {
            (None, None) => {}
            (Some(chain), Some(key)) => {
                files::load_identity(&mut context, chain, key, &upstream.key_file_pass)?;
            }
            _ => return Err("upstream-tls-cert-file and upstream-tls-key-file go together".into()),
        }
        set_policy(&mut context).map_err(|errors| reason::of(&errors))?;
        Ok(Some(Self {
            context: context.build(),
            server_name: upstream.server_name.clone(),
            seed_hosts: Vec::from_iter(upstream.seeds.iter().map(|seed| seed.host.clone())),
        }))
    }

    /// The handshake begins with the first read. No command is sent until it has succeeded.
    pub fn connect(&self, socket: TcpStream, host: &str) -> io::Result<TlsStream> {
        let names = self.accepted_names(host);
        let mut ssl = Ssl::new(&self.context)?;
        // The hello may name a host, but not an address.
        let is_host_name = |name: &&String| name.parse::<IpAddr>().is_err() && !name.contains('\0');
        if let Some(name) = names.iter().find(is_host_name) {
            ssl.set_hostname(name)?;
        }
        ssl.set_verify_callback(SslVerifyMode::PEER, move |is_trusted, verification| {
            is_trusted && check_name(verification, &names)
        });
        ssl.set_connect_state();
        TlsStream::new(ssl, socket)
    }

    /// The names of which the certificate of the server at `host` must hold one.
    fn accepted_names(&self, host: &str) -> Vec<String> {
        let mut names = Vec::new();
        if !self.server_name.is_empty() {
            names.push(self.server_name.as_str());
        } else if self.seed_hosts.iter().any(|seed| seed == host) {
            names.push(host);
        } else {
            // A Cluster or a Sentinel told us of this server, most often by its address, while
            // its certificate is the one for the name in the URL.
            names.push(host);
            names.extend(self.seed_hosts.iter().map(String::as_str));
        }
        Vec::from_iter(names.iter().map(|name| name.trim_end_matches('.').into()))
    }
}

fn set_policy(context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    // Whatever is given as an authority is one, even if it is not a root.
    context
        .verify_param_mut()
        .set_flags(X509VerifyFlags::PARTIAL_CHAIN)
}

/// A copy of OpenSSL that was built with the server does not know where this system keeps them.
fn load_system_authorities(context: &mut SslContextBuilder) -> Result<(), String> {
    let found = openssl_probe::probe();
    if found.cert_file.is_none() && found.cert_dir.is_empty() {
        let advice = "set upstream-tls-ca-cert-file";
        return Err(format!(
            "Found no authority to check the upstream by: {advice}"
        ));
    }
    if let Some(file) = NamedPath::new("the system's authorities", &found.cert_file) {
        files::load_authorities(context, file)?;
    }
    for folder in found.cert_dir.iter().filter(|it| it.to_str().is_some()) {
        context
            .load_verify_locations(None, Some(folder))
            .map_err(|errors| reason::of(&errors))?;
    }
    Ok(())
}

/// OpenSSL calls for each certificate of the chain. The server's own, at depth 0, needs the name.
fn check_name(verification: &mut X509StoreContextRef, names: &[String]) -> bool {
    if verification.error_depth() > 0 {
        return true;
    }
    unwrapped::constrain_common_name(verification);
    let holds_a_name = |certificate: &X509Ref| {
        names
            .iter()
            .any(|name| unwrapped::is_issued_to(certificate, name))
    };
    let is_named = verification.current_cert().is_some_and(holds_a_name);
    if !is_named {
        verification.set_error(unwrapped::hostname_mismatch());
    }
    is_named
}
