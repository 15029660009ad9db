//! Finds the system's OpenSSL, or else builds a copy.
//!
//! The `openssl` crate either needs the system's headers or, with its `vendored` feature, always
//! builds a copy, and Cargo cannot choose a feature by what a machine has. So that feature is on,
//! and this crate answers the calls with which `openssl-sys` asks for the copy.

use std::path::{Path, PathBuf};

/// A request for OpenSSL.
#[derive(Default)]
pub struct Build {
    openssl_dir: Option<PathBuf>,
}

/// Where OpenSSL is.
pub struct Artifacts {
    lib_dir: PathBuf,
    include_dir: PathBuf,
}

impl Build {
    /// A request with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the folder in which a copy looks for `openssl.cnf`.
    pub fn openssl_dir(&mut self, folder: PathBuf) {
        self.openssl_dir = Some(folder);
    }

    /// The system's library if it has headers, so that its security updates reach the server.
    pub fn build(&self) -> Artifacts {
        installed().unwrap_or_else(|| self.build_a_copy())
    }

    fn build_a_copy(&self) -> Artifacts {
        let mut copy = bundled::Build::new();
        if let Some(folder) = &self.openssl_dir {
            copy.openssl_dir(folder);
        }
        let built = copy.build();
        Artifacts {
            lib_dir: built.lib_dir().into(),
            include_dir: built.include_dir().into(),
        }
    }
}

impl Artifacts {
    /// The folder of `libssl` and `libcrypto`.
    pub fn lib_dir(&self) -> &Path {
        &self.lib_dir
    }

    /// The folder above `openssl/ssl.h`.
    pub fn include_dir(&self) -> &Path {
        &self.include_dir
    }
}

fn installed() -> Option<Artifacts> {
    let mut query = pkg_config::Config::new();
    query.cargo_metadata(false).atleast_version("3.0");
    query.probe("openssl").ok()?;

    let folder = |variable| pkg_config::get_variable("openssl", variable).ok();
    let found = Artifacts {
        lib_dir: folder("libdir")?.into(),
        include_dir: folder("includedir")?.into(),
    };
    let header = found.include_dir.join("openssl/ssl.h");
    if !header.exists() {
        return None;
    }
    // An upgrade of the system's library may change its interface.
    println!("cargo:rerun-if-changed={}", header.display());
    Some(found)
}
