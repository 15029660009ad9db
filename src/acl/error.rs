//! Why a rule or a user was refused, in Redis's words.

use super::secrets::may_show;

const BAD_NAME: &str = "Usernames can't contain spaces or null characters";
const TOO_MANY_USERS: &str = "Too many users";

/// What is wrong with one rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("Allowing first-arg of a subcommand is not supported")]
    FirstArgOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    BadHash,
}

/// Why a user was left as it was. The rules quoted here may hold passwords.
#[derive(Debug, PartialEq, Eq)]
pub enum SetUserError {
    /// The name holds white space or a NUL.
    BadName,
    TooManyUsers,
    /// The selector that starts with this word is never closed.
    OpenSelector(Vec<u8>),
    Rule {
        rule: Vec<u8>,
        cause: RuleError,
    },
}

impl SetUserError {
    /// The reply to ACL SETUSER, which goes only to the client that wrote the rules.
    pub fn reply(&self) -> Vec<u8> {
        let quoting = |before: &str, rule: &[u8], after: &str| {
            let up_to_nul = &rule[..memchr::memchr(0, rule).unwrap_or(rule.len())];
            [before.as_bytes(), up_to_nul, after.as_bytes()].concat()
        };
        match self {
            Self::BadName => BAD_NAME.into(),
            Self::TooManyUsers => TOO_MANY_USERS.into(),
            Self::OpenSelector(start) => quoting(
                "Unmatched parenthesis in acl selector starting at '",
                start,
                "'.",
            ),
            Self::Rule { rule, cause } => quoting(
                "Error in ACL SETUSER modifier '",
                rule,
                &format!("': {cause}"),
            ),
        }
    }

    /// The cause, fit for a log. `words` are all the rules that were given. The one at fault is
    /// quoted or, if it may be a password, named by its place among them.
    pub fn without_secrets(&self, words: &[impl AsRef<[u8]>]) -> String {
        let (rule, cause) = match self {
            Self::BadName => return BAD_NAME.into(),
            Self::TooManyUsers => return TOO_MANY_USERS.into(),
            Self::OpenSelector(start) => {
                (start, "Unmatched parenthesis in selector definition".into())
            }
            Self::Rule { rule, cause } => (rule, explain(rule, cause)),
        };
        // A selector is several words, joined by spaces.
        let first_word = rule.split(|&byte| byte == b' ').next().unwrap_or_default();
        let is_start = |word: &[u8]| word == rule || word == first_word;
        let place = words
            .iter()
            .position(|word| is_start(word.as_ref()))
            .unwrap_or(0);
        let previous = words[..place].last().map(AsRef::as_ref);
        if may_show(rule, previous) {
            let rule = rule.escape_ascii();
            format!("Error in applying operation '{rule}': {cause}")
        } else {
            let number = place + 1;
            format!("{cause} (rule {number}, not shown as it may be a password)")
        }
    }
}

/// The cause in Redis's words, unless the rule looks like a slip of another kind.
fn explain(rule: &[u8], cause: &RuleError) -> String {
    const COMMENT: &str = "A comment needs a line of its own";
    match rule {
        [b'#', text @ ..] if !text.iter().any(u8::is_ascii_alphanumeric) => COMMENT.into(),
        [b'#', text @ ..] if !text.iter().all(u8::is_ascii_hexdigit) => {
            format!("{COMMENT}, and a password hash is 64 lowercase hexadecimal characters")
        }
        _ => format!("{cause}{}", hint_on_characters(rule)),
    }
}

/// Text that was pasted from a web page often has characters that only look like ours.
pub fn hint_on_characters(word: &[u8]) -> &'static str {
    if !word.is_ascii() {
        " (it holds a character that is not ASCII, such as a no-break space)"
    } else if word.iter().any(u8::is_ascii_control) {
        " (it holds a control character, such as a terminal's colour code)"
    } else {
        ""
    }
}
