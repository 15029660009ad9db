//! CONFIG GET and CONFIG SET, as functions from one [`Config`] to an answer or to another.

use std::collections::HashSet;

use super::catalog;
use super::fields::Config;
use super::setting::Change;
use crate::stringmatch::string_match;

impl Config {
    /// The names and values that any of `patterns` match, ignoring case. Each name comes once.
    ///
    /// A pattern without `*`, `?` or `[` is an exact name, and is echoed as it was typed.
    pub fn get(&self, patterns: &[&[u8]]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let names = catalog::all().flat_map(|setting| setting.names().map(move |n| (n, setting)));
        let mut unmatched = Vec::from_iter(names);
        let mut found = Vec::new();
        for &typed in patterns {
            let pattern = typed.to_ascii_lowercase();
            let is_glob = pattern.iter().any(|byte| b"*?[".contains(byte));
            unmatched.retain(|(name, setting)| {
                let name = name.as_bytes();
                let matches = match is_glob {
                    true => !setting.hidden && string_match(&pattern, name),
                    false => pattern == name,
                };
                if matches {
                    found.push((
                        if is_glob { name } else { typed }.into(),
                        setting.show(self),
                    ));
                }
                !matches
            });
        }
        found
    }

    /// A copy with every pair of name and value applied, or else the text of Redis's error.
    ///
    /// All names are judged before any value, as in Redis.
    pub fn with(&self, pairs: &[(&[u8], &[u8])], protected_allowed: bool) -> Result<Self, Vec<u8>> {
        let mut seen = HashSet::new();
        let mut changes = Vec::new();
        for &(name, value) in pairs {
            let setting = catalog::find(name).ok_or_else(|| unknown(name))?;
            match setting.change {
                Change::Never => return Err(failed(name, "can't set immutable config")),
                Change::Protected if !protected_allowed => {
                    return Err(failed(name, "can't set protected config"));
                }
                _ if !seen.insert(name.to_ascii_lowercase()) => {
                    return Err(failed(name, "duplicate parameter"));
                }
                _ => changes.push((setting, name, value)),
            }
        }
        let mut new = self.clone();
        for (setting, name, value) in changes {
            let refuse = |reason: String| failed(&name.to_ascii_lowercase(), &reason);
            setting.set(&mut new, value).map_err(refuse)?;
            if setting.name == "dir" {
                new.resolve_dir().map_err(refuse)?;
            }
            if new.upstream.public_urls() != self.upstream.public_urls() {
                let reason = "can't set immutable config, but for the login in its URLs";
                return Err(refuse(reason.into()));
            }
        }
        Ok(new)
    }
}

fn failed(name: &[u8], reason: &str) -> Vec<u8> {
    [
        b"CONFIG SET failed (possibly related to argument '",
        name,
        b"') - ",
        reason.as_bytes(),
    ]
    .concat()
}

/// The name is the client's own text, so it is cut at a NUL and kept on one line.
fn unknown(name: &[u8]) -> Vec<u8> {
    let mut error = b"Unknown option or number of arguments for CONFIG SET - '".to_vec();
    let on_one_line = |&byte| {
        if matches!(byte, b'\r' | b'\n') {
            b' '
        } else {
            byte
        }
    };
    error.extend(name.iter().take_while(|&&byte| byte != 0).map(on_one_line));
    error.push(b'\'');
    error
}
