//! What both ends of a connection are built from: a context, and the files that go into it.
//!
//! An error is one line that names the setting and the file.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslContextBuilder, SslMethod, SslMode, SslOptions};

use super::reason;

/// A context for streams that behave as [`TlsStream`](super::TlsStream) expects.
pub fn new_context(method: SslMethod) -> Result<SslContextBuilder, String> {
    let mut context = SslContextBuilder::new(method)
        .map_err(|errors| format!("Can't set up OpenSSL: {}", reason::of(&errors)))?;
    context.set_options(SslOptions::NO_COMPRESSION | SslOptions::NO_RENEGOTIATION);
    // Otherwise each idle connection keeps two buffers of 16 KiB.
    context.set_mode(SslMode::RELEASE_BUFFERS);
    Ok(context)
}

/// A path, and the setting that gave it.
#[derive(Clone, Copy)]
pub struct NamedPath<'a> {
    setting: &'static str,
    pub path: &'a Path,
}

impl<'a> NamedPath<'a> {
    pub fn new(setting: &'static str, path: &'a Option<PathBuf>) -> Option<Self> {
        path.as_deref().map(|path| Self { setting, path })
    }

    pub fn refuse(self, reason: impl Display) -> String {
        format!("Can't use {} {:?}: {reason}", self.setting, self.path)
    }

    pub fn refuse_for(self, errors: &ErrorStack) -> String {
        self.refuse(reason::of(errors))
    }

    pub fn read(self) -> Result<Vec<u8>, String> {
        fs::read(self.path).map_err(|error| self.refuse(error))
    }

    /// The path, if the `openssl` crate can take it. That panics at any other.
    pub fn as_text(self) -> Result<&'a Path, String> {
        match self.path.to_str() {
            Some(text) if !text.contains('\0') => Ok(self.path),
            _ => Err(self.refuse("the path must be UTF-8 text")),
        }
    }

    /// The same for a file that must exist. The system tells better than OpenSSL why it does not.
    fn readable(self) -> Result<&'a Path, String> {
        File::open(self.path).map_err(|error| self.refuse(error))?;
        self.as_text()
    }
}

/// Makes `context` show the certificates in `chain`, whose first must belong to `key`.
pub fn load_identity(
    context: &mut SslContextBuilder,
    chain: NamedPath,
    key: NamedPath,
    passphrase: &[u8],
) -> Result<(), String> {
    context
        .set_certificate_chain_file(chain.readable()?)
        .map_err(|errors| chain.refuse_for(&errors))?;

    // Without a callback, OpenSSL would ask on the terminal.
    let mut is_encrypted = false;
    let give_passphrase = |buffer: &mut [u8]| {
        is_encrypted = true;
        let length = passphrase.len().min(buffer.len());
        buffer[..length].copy_from_slice(&passphrase[..length]);
        Ok(length)
    };
    let private_key = match PKey::private_key_from_pem_callback(&key.read()?, give_passphrase) {
        Ok(private_key) => private_key,
        Err(_) if is_encrypted => {
            let setting = key.setting;
            return Err(key.refuse(format!(
                "it is encrypted, and {setting}-pass does not open it"
            )));
        }
        Err(_) => return Err(key.refuse("it holds no private key in PEM form")),
    };
    // OpenSSL may leave complaints about the forms that it tried first.
    drop(ErrorStack::get());

    context
        .set_private_key(&private_key)
        .and_then(|()| context.check_private_key())
        .map_err(|_| chain.refuse(format!("{:?} is not its key", key.path)))
}

/// Makes `context` trust the certificates in `file`.
pub fn load_authorities(context: &mut SslContextBuilder, file: NamedPath) -> Result<(), String> {
    context
        .set_ca_file(file.readable()?)
        .map_err(|errors| file.refuse_for(&errors))
}
