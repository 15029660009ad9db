//! TLS from the client's side, with redis-benchmark's flags.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use openssl::error::ErrorStack;
use openssl::ssl::{
    HandshakeError, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslStream,
    SslVerifyMode,
};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use socket2::Socket;

use crate::error::{Context, Result};

const READ_BYTES: usize = 32 << 10;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// Trust the authorities in this file, instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Trust the authorities in this folder, which have hashed names
    #[arg(long, value_name = "DIR")]
    cacertdir: Option<PathBuf>,
    /// The name to ask the server for, and to find in its certificate
    #[arg(long, value_name = "HOST")]
    sni: Option<String>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// The client's certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Ciphers for TLS 1.2, as OpenSSL writes them
    #[arg(long, value_name = "LIST")]
    tls_ciphers: Option<String>,
    /// Cipher suites for TLS 1.3
    #[arg(long, value_name = "LIST")]
    tls_ciphersuites: Option<String>,
    /// Key exchange groups, such as X25519:P-256
    #[arg(long, value_name = "LIST")]
    tls_groups: Option<String>,
}

pub struct Tls {
    connector: SslConnector,
    server_name: Option<String>,
    checks_name: bool,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Self> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_cert_store(X509StoreBuilder::new()?.build());
        let has_own_authority = options.cacert.is_some() || options.cacertdir.is_some();
        if options.insecure {
            builder.set_verify(SslVerifyMode::NONE);
        } else if has_own_authority {
            trust(
                &mut builder,
                options.cacert.as_deref(),
                options.cacertdir.as_slice(),
            )?;
        } else {
            // A copy of OpenSSL that was built with this program does not know where they are.
            let system = openssl_probe::probe();
            trust(&mut builder, system.cert_file.as_deref(), &system.cert_dir)?;
        }
        if let Some(file) = &options.cert {
            load(file, |file| builder.set_certificate_chain_file(file))?;
        }
        if let Some(file) = &options.key {
            load(file, |file| {
                builder.set_private_key_file(file, SslFiletype::PEM)
            })?;
        }
        if let Some(list) = &options.tls_ciphers {
            builder
                .set_cipher_list(list)
                .map_err(reason)
                .context("--tls-ciphers")?;
        }
        if let Some(list) = &options.tls_ciphersuites {
            builder
                .set_ciphersuites(list)
                .map_err(reason)
                .context("--tls-ciphersuites")?;
        }
        if let Some(list) = &options.tls_groups {
            builder
                .set_groups_list(list)
                .map_err(reason)
                .context("--tls-groups")?;
        }
        Ok(Self {
            connector: builder.build(),
            server_name: options.sni.clone(),
            // redis-benchmark checks no name, so private certificates often lack the right one. But
            // a public authority signs for anybody, and then only the name tells who answered.
            checks_name: !options.insecure && (!has_own_authority || options.sni.is_some()),
        })
    }

    /// Shakes hands over a socket that blocks.
    pub fn connect(&self, host: &str, socket: Socket) -> Result<SslStream<Records>> {
        let settings = self
            .connector
            .configure()?
            .verify_hostname(self.checks_name);
        let name = self.server_name.as_deref().unwrap_or(host);
        settings
            .connect(name, Records::new(socket))
            .map_err(|error| explain(error).into())
    }
}

/// The socket under a TLS session. One system call brings many records, as with OpenSSL's own
/// read-ahead. Unlike that, this can tell when none is left, which saves a call for every event.
pub struct Records {
    reader: BufReader<Socket>,
    /// The last read of the socket was short, so it took all that there was.
    is_drained: bool,
}

impl Records {
    fn new(socket: Socket) -> Self {
        Self {
            reader: BufReader::with_capacity(READ_BYTES, socket),
            is_drained: false,
        }
    }

    pub fn socket(&self) -> &Socket {
        self.reader.get_ref()
    }

    pub fn forget_drained(&mut self) {
        self.is_drained = false;
    }

    pub fn may_have_more(&self) -> bool {
        !self.is_drained || !self.reader.buffer().is_empty()
    }
}

impl Read for Records {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.reader.buffer().is_empty() {
            self.is_drained = self.reader.fill_buf()?.len() < READ_BYTES;
        }
        let length = self.reader.buffer().read(buffer)?;
        self.reader.consume(length);
        Ok(length)
    }
}

impl Write for Records {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn trust(
    builder: &mut SslConnectorBuilder,
    file: Option<&Path>,
    folders: &[PathBuf],
) -> Result<()> {
    if let Some(file) = file {
        load(file, |file| builder.set_ca_file(file))?;
    }
    for folder in folders {
        load(folder, |folder| {
            builder.load_verify_locations(None, Some(folder))
        })?;
    }
    Ok(())
}

fn load(
    path: &Path,
    with: impl FnOnce(&Path) -> std::result::Result<(), ErrorStack>,
) -> Result<()> {
    let doing = format!("cannot load {}", path.display());
    // The crate panics on a path that is not text, and OpenSSL has no words for a missing file.
    path.to_str()
        .ok_or("its name is not UTF-8")
        .context(&doing)?;
    path.metadata().context(&doing)?;
    with(path).map_err(reason).context(&doing)
}

fn explain(error: HandshakeError<Records>) -> String {
    match error {
        HandshakeError::SetupFailure(errors) => reason(errors),
        HandshakeError::WouldBlock(_) => "no answer in time; is this the server's TLS port?".into(),
        HandshakeError::Failure(handshake) => {
            let verdict = handshake.ssl().verify_result();
            let is_checked = handshake.ssl().verify_mode() != SslVerifyMode::NONE;
            if is_checked && verdict != X509VerifyResult::OK {
                return format!("certificate verify failed: {verdict} (see --cacert and --sni)");
            }
            match handshake.into_error().into_io_error() {
                Ok(error) => error.to_string(),
                Err(error) => error
                    .ssl_error()
                    .cloned()
                    .map_or_else(|| error.to_string(), reason),
            }
        }
    }
}

/// OpenSSL's own words, without its codes and source lines.
fn reason(errors: ErrorStack) -> String {
    let words = errors.errors().iter().find_map(|error| error.reason());
    words.map_or_else(|| errors.to_string(), String::from)
}
