//! Says where a directive came from and why it stops the start, without showing secrets.

use std::fmt::{self, Display};

use super::setting;

/// Where a directive was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A command-line argument.
    Flag(String),
    /// A line of a file or of standard input, with its text made safe to print.
    Line {
        file: String,
        number: usize,
        text: String,
    },
}

impl Origin {
    pub(super) fn flag(argument: &[u8]) -> Self {
        Self::Flag(printable(argument))
    }

    pub(super) fn line(file: &str, number: usize, text: &[u8]) -> Self {
        Self::Line {
            file: file.into(),
            number,
            text: printable(text),
        }
    }
}

/// `directive` in printable ASCII, cut short, and reduced to its name if the rest may be a secret.
fn printable(directive: &[u8]) -> String {
    const MAX_BYTES: usize = 200;
    let has_url = may_be_url(directive);
    let directive = &directive[..directive.len().min(MAX_BYTES)];
    let start = directive
        .iter()
        .take_while(|byte| !byte.is_ascii_alphabetic())
        .count();
    let in_name = |byte: &&u8| byte.is_ascii_alphabetic() || b"-_".contains(byte);
    let end = start + directive[start..].iter().take_while(in_name).count();
    let redact = end < directive.len() && (has_url || may_hold_secret(&directive[start..end]));
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => byte.escape_ascii().to_string(),
    };
    let shown = if redact { &directive[..end] } else { directive };
    shown
        .iter()
        .map(escape)
        .chain(redact.then(|| " (redacted)".into()))
        .collect()
}

/// A URL may hold a password, whatever it is given for.
pub fn may_be_url(text: &[u8]) -> bool {
    text.windows(3).any(|window| window == b"://")
}

fn may_hold_secret(name: &[u8]) -> bool {
    // The fragments cover `user`, `rename-command` and most misspellings of a secret's name.
    const FRAGMENTS: [&str; 6] = ["upst", "user", "rename", "pas", "auth", "requ"];
    let lower = String::from_utf8_lossy(name).to_ascii_lowercase();
    match setting::find(name) {
        Some(setting) => setting.secret,
        None => FRAGMENTS.iter().any(|fragment| lower.contains(fragment)),
    }
}

/// Why the configuration cannot be used.
#[derive(Debug)]
pub struct LoadError {
    origin: Option<Origin>,
    reason: String,
}

impl LoadError {
    /// An error in the directive given at `origin`.
    pub fn at(origin: &Origin, reason: impl Display) -> Self {
        Self {
            origin: Some(origin.clone()),
            reason: reason.to_string(),
        }
    }

    /// An error that belongs to no one directive.
    pub fn general(reason: impl Display) -> Self {
        Self {
            origin: None,
            reason: reason.to_string(),
        }
    }
}

impl Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = &self.reason;
        match &self.origin {
            None => f.write_str(reason),
            Some(Origin::Flag(flag)) => write!(f, "Bad argument '{flag}': {reason}"),
            Some(Origin::Line { file, number, text }) => {
                writeln!(f, "*** FATAL CONFIG FILE ERROR ***")?;
                write!(
                    f,
                    "Reading {file}, at line {number}\n>>> '{text}'\n{reason}"
                )
            }
        }
    }
}

impl std::error::Error for LoadError {}
