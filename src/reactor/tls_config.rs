//! From the `tls-*` settings to rustls's configuration.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedCipherSuite};

use crate::config::{TlsAuthClients, TlsConfig, UpstreamConfig};

/// Reads the certificates and the key. An error names the setting and the file.
pub fn server_config(tls: &TlsConfig) -> Result<Arc<ServerConfig>, String> {
    let cert_file = tls
        .cert_file
        .as_deref()
        .ok_or("tls-port needs tls-cert-file")?;
    let key_file = tls
        .key_file
        .as_deref()
        .ok_or("tls-port needs tls-key-file")?;
    let chain = certificates("tls-cert-file", cert_file)?;
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(about("tls-key-file", key_file))?;

    let provider = Arc::new(provider(tls));
    let versions = [tls.tls12.then_some(&TLS12), tls.tls13.then_some(&TLS13)];
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&Vec::from_iter(versions.into_iter().flatten()))
        .map_err(|_| "tls-protocols, tls-ciphers and tls-ciphersuites leave no cipher suite")?;
    let verifier = match tls.auth_clients {
        TlsAuthClients::No => Ok(WebPkiClientVerifier::no_client_auth()),
        required => {
            let verifier = WebPkiClientVerifier::builder_with_provider(authorities(tls)?, provider);
            let optional = required == TlsAuthClients::Optional;
            if optional {
                verifier.allow_unauthenticated()
            } else {
                verifier
            }
            .build()
        }
    };
    let verifier =
        verifier.map_err(|_| "tls-auth-clients needs tls-ca-cert-file or tls-ca-cert-dir")?;
    let config = builder
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key);
    config
        .map(Arc::new)
        .map_err(about("tls-cert-file and its key", cert_file))
}

/// The same for a relay's links, if its URLs ask for TLS.
pub fn client_config(upstream: &UpstreamConfig) -> Result<Option<Arc<ClientConfig>>, String> {
    if !upstream.tls {
        return Ok(None);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &upstream.ca_cert_file {
        Some(file) => certificates("upstream-tls-ca-cert-file", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(
            "Found no authority to check the upstream by: set upstream-tls-ca-cert-file".into(),
        );
    }
    let builder = ClientConfig::builder_with_provider(provider(&TlsConfig::default()).into());
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = builder.with_root_certificates(roots);
    let config = match (&upstream.cert_file, &upstream.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert_file), Some(key_file)) => {
            let chain = certificates("upstream-tls-cert-file", cert_file)?;
            let key = PrivateKeyDer::from_pem_file(key_file);
            let key = key.map_err(about("upstream-tls-key-file", key_file))?;
            let config = builder.with_client_auth_cert(chain, key);
            config.map_err(about("upstream-tls-cert-file and its key", cert_file))?
        }
        _ => return Err("upstream-tls-cert-file and upstream-tls-key-file go together".into()),
    };
    Ok(Some(config.into()))
}

fn authorities(tls: &TlsConfig) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = &tls.ca_cert_file {
        roots.add_parsable_certificates(certificates("tls-ca-cert-file", file)?);
    }
    if let Some(dir) = &tls.ca_cert_dir {
        let found = rustls_native_certs::load_certs_from_paths(None, Some(dir));
        if let (None, Some(error)) = (found.certs.first(), found.errors.first()) {
            return Err(about("tls-ca-cert-dir", dir)(error));
        }
        roots.add_parsable_certificates(found.certs);
    }
    Ok(Arc::new(roots))
}

pub fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.map_err(about(setting, file))?;
    if all.is_empty() {
        Err(about(setting, file)("it holds no PEM certificate"))
    } else {
        Ok(all)
    }
}

fn about<E: Display>(setting: &str, file: &Path) -> impl Fn(E) -> String {
    move |error| format!("Can't use {setting} {file:?}: {error}")
}

/// rustls's suites, less those that the settings rule out.
fn provider(tls: &TlsConfig) -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds in seconds"
    )]
    let mut provider = ring::default_provider();
    provider.cipher_suites.retain(|suite| {
        let list = if suite.tls13().is_some() {
            &tls.ciphersuites
        } else {
            &tls.ciphers
        };
        list.is_empty() || is_selected(list, &openssl_name(suite))
    });
    provider
}

/// `TLS13_AES_128_GCM_SHA256` is `TLS_AES_128_GCM_SHA256` to OpenSSL, and
/// `TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256` is `ECDHE-RSA-AES128-GCM-SHA256`.
fn openssl_name(suite: &SupportedCipherSuite) -> String {
    let name = suite.suite().as_str().unwrap_or_default();
    match name.strip_prefix("TLS13_") {
        Some(rest) => format!("TLS_{rest}"),
        None => [
            ("TLS_", ""),
            ("_WITH", ""),
            ("AES_", "AES"),
            ("1305_SHA256", "1305"),
            ("_", "-"),
        ]
        .iter()
        .fold(name.to_owned(), |name, (from, to)| name.replace(from, to)),
    }
}

/// Whether an OpenSSL cipher list takes in the suite `name` and does not exclude it. All of
/// rustls's suites are AEADs with forward secrecy, so most of that language names none or all.
fn is_selected(list: &str, name: &str) -> bool {
    let describes = |word: &str| match word {
        "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "EECDH" | "ECDH" | "kEECDH" | "kECDHE" => true,
        "AES" | "AESGCM" => name.contains("AES"),
        "aRSA" | "aECDSA" => name.contains(&word[1..]),
        // On its own, this is the key exchange without forward secrecy.
        "RSA" | "SHA256" | "SHA384" => false,
        _ => word == name || name.split('-').any(|part| part == word),
    };
    let mut selected = false;
    for rule in list.split([':', ',', ' ']) {
        let applies = rule
            .trim_start_matches(['!', '-'])
            .split('+')
            .all(describes);
        match rule.chars().next() {
            Some('!') if applies => return false,
            Some(sign) if applies => selected = sign != '-',
            _ => {}
        }
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cipher_lists_narrow_the_suites() {
        let cases: [(&str, &str, &[&str]); 3] = [
            (
                "ECDHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305:RC4-SHA",
                "TLS_CHACHA20_POLY1305_SHA256",
                &[
                    "ECDHE-ECDSA-CHACHA20-POLY1305",
                    "ECDHE-RSA-AES256-GCM-SHA384",
                    "TLS_CHACHA20_POLY1305_SHA256",
                ],
            ),
            (
                "DEFAULT:!MEDIUM:!AES:-aRSA",
                "none",
                &["ECDHE-ECDSA-CHACHA20-POLY1305"],
            ),
            (
                "EECDH+AES128+aRSA",
                "none",
                &["ECDHE-RSA-AES128-GCM-SHA256"],
            ),
        ];
        for (ciphers, ciphersuites, expected) in cases {
            let (ciphers, ciphersuites) = (ciphers.into(), ciphersuites.into());
            let tls = TlsConfig {
                ciphers,
                ciphersuites,
                ..TlsConfig::default()
            };
            let mut names = Vec::from_iter(provider(&tls).cipher_suites.iter().map(openssl_name));
            names.sort();
            assert_eq!(names, expected, "{}", tls.ciphers);
        }
    }
}
