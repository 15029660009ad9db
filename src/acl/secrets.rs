//! Tells a faulty rule that may go into the log from one that may be a password.
//!
//! A password can lose its `>`, or hold a space that cuts it in two. Either leaves a bare word,
//! and so does a misspelt keyword. Only the word's looks and its place tell which it is.

const KEYWORDS: &str = "on off nopass resetpass reset allkeys resetkeys allchannels resetchannels \
    allcommands nocommands clearselectors sanitize-payload skip-sanitize-payload";

/// Whether `rule` may be quoted. `previous` is the word before it.
pub fn may_show(rule: &[u8], previous: Option<&[u8]>) -> bool {
    let mut follows_password = previous.is_some_and(is_password);
    let inside = rule.strip_prefix(b"(").unwrap_or(rule);
    let inside = inside.strip_suffix(b")").unwrap_or(inside);
    for word in inside.split(|&byte| byte == b' ') {
        if !may_show_word(word, follows_password) {
            return false;
        }
        follows_password = false;
    }
    true
}

fn is_password(word: &[u8]) -> bool {
    matches!(word, [b'>' | b'<' | b'#' | b'!', ..])
}

fn may_show_word(word: &[u8], follows_password: bool) -> bool {
    // A lost space joins a password to the rule before it.
    if is_password(word) || memchr::memchr2(b'>', b'<', word).is_some() {
        return false;
    }
    let has_sign = matches!(word, [b'+' | b'-' | b'@' | b'~' | b'%' | b'&', ..]);
    // Valkey's rule for databases, which we refuse.
    let names_databases = word.starts_with(b"db=");
    let is_plain = word
        .iter()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'-' | b'_'));
    has_sign || names_databases || is_nearly_a_keyword(word) || (is_plain && !follows_password)
}

fn is_nearly_a_keyword(word: &[u8]) -> bool {
    let word = String::from_utf8_lossy(word).to_lowercase();
    KEYWORDS.split(' ').any(|keyword| {
        let slips = if keyword.len() < 8 { 1 } else { 2 };
        word.len().abs_diff(keyword.len()) <= slips && strsim::osa_distance(&word, keyword) <= slips
    })
}
