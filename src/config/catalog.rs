//! Finds a setting by name, among those with an effect and those without.

use std::fmt;

use super::fields::Config;
use super::foreign;
use super::setting::{Setting, Storage};
use super::table::SECTIONS;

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
    find(Config::without_own_prefix(name)).is_some_and(|setting| setting.secret)
}

/// Whether `name` is a setting that does something here.
pub fn has_effect(name: &[u8]) -> bool {
    find(name).is_some_and(|setting| matches!(setting.storage, Storage::Field { .. }))
}

impl Config {
    /// The main name of a setting of ours, Redis's or Valkey's.
    pub fn main_name(name: &[u8]) -> Option<&'static str> {
        find(name).map(|setting| setting.name)
    }

    /// With pass-through, `relay-NAME` is the relay's own setting, where `NAME` may be the upstream's.
    pub fn without_own_prefix(name: &[u8]) -> &[u8] {
        const PREFIX: &[u8] = b"relay-";
        match name.split_at_checked(PREFIX.len()) {
            Some((start, rest)) if start.eq_ignore_ascii_case(PREFIX) && has_effect(rest) => rest,
            _ => name,
        }
    }
}

impl fmt::Debug for Config {
    /// Shows the settings that differ from their defaults, except secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defaults = Self::default();
        let mut fields = f.debug_struct("Config");
        for setting in all().filter(|setting| !setting.secret) {
            let value = setting.get(self);
            if value != setting.get(&defaults) {
                fields.field(setting.name, &format_args!("{}", value.escape_ascii()));
            }
        }
        fields.finish_non_exhaustive()
    }
}
