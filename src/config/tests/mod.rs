//! Tests of the settings as a whole, through the module's public functions.

mod documents;
mod loading;
mod rewriting;
mod running;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Config, Invocation, LoadError, catalog, from_args};

fn start(args: &[&str]) -> Result<Config, LoadError> {
    match from_args(args.iter().map(OsString::from))? {
        Invocation::Serve(config) => Ok(*config),
        other => panic!("{args:?} gave {other:?}"),
    }
}

fn value(config: &Config, name: &str) -> String {
    String::from_utf8(config.get(&[name.as_bytes()]).remove(0).1).unwrap()
}

fn set(config: &Config, pairs: &[(&str, &str)]) -> Result<Config, String> {
    let pairs = Vec::from_iter(
        pairs
            .iter()
            .map(|(name, text)| (name.as_bytes(), text.as_bytes())),
    );
    config
        .with(&pairs, true)
        .map_err(|error| String::from_utf8(error).unwrap())
}

/// The settings whose values differ.
fn differences(a: &Config, b: &Config) -> Vec<&'static str> {
    catalog::all()
        .filter(|row| row.get(a) != row.get(b))
        .map(|row| row.name)
        .collect()
}

/// A directory of files, of which `main.conf` is the configuration. In their text, `DIR` stands
/// for the directory.
struct Files(TempDir);

impl Files {
    fn new(files: &[(&str, &str)]) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = this.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace("DIR", &this.dir())).unwrap();
        }
        this
    }

    fn dir(&self) -> String {
        self.0
            .path()
            .canonicalize()
            .unwrap()
            .to_str()
            .unwrap()
            .into()
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(self.dir()).join(name)
    }

    fn load(&self) -> Result<Config, LoadError> {
        start(&[self.path("main.conf").to_str().unwrap()])
    }

    fn text(&self) -> String {
        fs::read_to_string(self.path("main.conf"))
            .unwrap()
            .replace(&self.dir(), "DIR")
    }
}
