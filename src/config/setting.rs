//! What a row of the settings table is (Redis: `standardConfig`), and how one is found.

use super::Config;
use super::foreign::{self, Shape};
use super::syntax::{Parsed, words};
use super::table::SECTIONS;

/// One setting: its names, where its value lives, and who may change it.
pub struct Setting {
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub storage: Storage,
    pub help: &'static str,
    pub change: Change,
    /// Whether a line may give several words. The value is then those words, joined by spaces.
    pub many_words: bool,
    /// Whether the value is kept out of logs and error messages.
    pub secret: bool,
    /// Whether CONFIG GET shows it only when asked by its exact name.
    pub hidden: bool,
    /// What CONFIG GET shows in place of a value that holds another server's password.
    pub mask: Option<fn(&Config) -> Vec<u8>>,
}

/// Where a setting's value lives.
#[derive(Clone, Copy)]
pub enum Storage {
    /// In fields of [`Config`].
    Field {
        get: fn(&Config) -> Vec<u8>,
        set: fn(&mut Config, &[u8]) -> Parsed<()>,
    },
    /// In [`Config::inert`], with no effect.
    Inert { default: &'static str, shape: Shape },
    /// Nowhere: it turns on a feature that we lack, so it can only be left off.
    Unsupported {
        off: &'static str,
        reason: &'static str,
    },
}

/// Whether CONFIG SET may change a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Allowed,
    /// Only as `enable-protected-configs` allows.
    Protected,
    Never,
}

impl Setting {
    pub const fn new(name: &'static str, storage: Storage, help: &'static str) -> Self {
        Self {
            name,
            alias: None,
            storage,
            help,
            change: Change::Allowed,
            many_words: false,
            secret: false,
            hidden: false,
            mask: None,
        }
    }

    pub const fn alias(self, alias: &'static str) -> Self {
        Self {
            alias: Some(alias),
            ..self
        }
    }

    pub const fn immutable(self) -> Self {
        Self {
            change: Change::Never,
            ..self
        }
    }

    pub const fn protected(self) -> Self {
        Self {
            change: Change::Protected,
            ..self
        }
    }

    pub const fn many_words(self) -> Self {
        Self {
            many_words: true,
            ..self
        }
    }

    pub const fn secret(self) -> Self {
        Self {
            secret: true,
            ..self
        }
    }

    pub const fn masked(self, mask: fn(&Config) -> Vec<u8>) -> Self {
        Self {
            mask: Some(mask),
            ..self.secret()
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.alias)
    }

    /// The value as CONFIG GET shows it.
    pub fn show(&self, config: &Config) -> Vec<u8> {
        self.mask
            .map_or_else(|| self.get(config), |mask| mask(config))
    }

    /// The value as a file would give it.
    pub fn get(&self, config: &Config) -> Vec<u8> {
        match self.storage {
            Storage::Field { get, .. } => get(config),
            Storage::Inert { default, .. } => config
                .inert
                .get(self.name)
                .cloned()
                .unwrap_or_else(|| default.into()),
            Storage::Unsupported { off, .. } => off.into(),
        }
    }

    /// Stores a value. After a failure, `config` may be partly changed.
    pub fn set(&self, config: &mut Config, text: &[u8]) -> Parsed<()> {
        let joined;
        let text = if self.many_words {
            joined = Vec::from_iter(words(text)).join(&b' ');
            &joined
        } else {
            text
        };
        match self.storage {
            Storage::Field { set, .. } => set(config, text),
            Storage::Inert { shape, .. } => {
                config.inert.insert(self.name, shape.normalize(text)?);
                Ok(())
            }
            Storage::Unsupported { off, reason } => {
                let is = |value: &str| text.eq_ignore_ascii_case(value.as_bytes());
                let stays_off = is(off) || (self.name == "replicaof" && is("no one"));
                if stays_off {
                    Ok(())
                } else {
                    Err(reason.into())
                }
            }
        }
    }
}

/// Every setting: those with an effect, then the others.
pub fn all() -> impl Iterator<Item = &'static Setting> {
    SECTIONS
        .iter()
        .flat_map(|(_, settings)| *settings)
        .chain(foreign::settings())
}

/// The setting that has this name or alias, in any letter case.
pub fn find(name: &[u8]) -> Option<&'static Setting> {
    all().find(|setting| {
        setting
            .names()
            .any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
    })
}

/// Whether the value of the setting `name` must be kept out of logs.
pub fn is_secret(name: &[u8]) -> bool {
    find(name).is_some_and(|setting| setting.secret)
}
