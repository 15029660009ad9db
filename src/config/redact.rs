//! Quotes a directive for an error message, without showing secrets.

use super::catalog;
use super::error::Origin;

pub fn flag_origin(argument: &[u8]) -> Origin {
    Origin::Flag(printable(argument))
}

pub fn line_origin(file: &str, number: usize, text: &[u8]) -> Origin {
    Origin::Line {
        file: file.into(),
        number,
        text: printable(text),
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
    match catalog::find(name) {
        Some(setting) => setting.secret,
        None => FRAGMENTS.iter().any(|fragment| lower.contains(fragment)),
    }
}
