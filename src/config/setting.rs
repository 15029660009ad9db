//! What a row of the settings table is (Redis: `standardConfig`).

use super::fields::Config;
use super::syntax::{Integer, Parsed, Size, Syntax, YesNo, words};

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
    /// Whether its value follows from `memory-limit` until the user sets it.
    pub derived: bool,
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

/// What an inert setting's value must look like.
#[derive(Clone, Copy)]
pub enum Shape {
    Switch,
    Number,
    /// Pairs of seconds and changes.
    SavePoints,
    Text,
}

impl Shape {
    /// `text` as CONFIG GET would show it.
    pub fn normalize(self, text: &[u8]) -> Parsed<Vec<u8>> {
        const SIZE: Size = Size(0, usize::MAX);
        let integer = |min, text| -> Parsed<i64> { Integer(min, i64::MAX).parse(text) };
        match self {
            Self::Switch => Ok(YesNo.show(&YesNo.parse(text)?)),
            Self::Number => match SIZE.parse(text) {
                Ok(bytes) => Ok(SIZE.show(&bytes)),
                Err(_) => integer(i64::MIN, text).map(|_| text.into()),
            },
            Self::SavePoints => {
                let in_pairs = words(text).count().is_multiple_of(2);
                let valid = in_pairs && words(text).all(|word| integer(0, word).is_ok());
                if valid {
                    Ok(text.into())
                } else {
                    Err("Invalid save parameters".into())
                }
            }
            Self::Text => Ok(text.into()),
        }
    }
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
            derived: false,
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

    pub const fn derived(self) -> Self {
        Self {
            derived: true,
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

    /// Whether `config` leaves it to `memory-limit`. It is then shown with its default.
    pub fn is_derived_in(&self, config: &Config) -> bool {
        self.derived && !config.given_bounds.contains(self.name)
    }

    /// The value as a file would give it.
    pub fn get(&self, config: &Config) -> Vec<u8> {
        match self.storage {
            Storage::Field { get, .. } if self.is_derived_in(config) => get(&Config::default()),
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
        if self.derived {
            config.given_bounds.insert(self.name);
        }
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
