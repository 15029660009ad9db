//! Why a rule or a user was refused, in Redis's words.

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
            Self::BadName | Self::TooManyUsers => self.without_secrets().into_bytes(),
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

    /// The cause, fit for a log. Only a rule that names a command is quoted: any other word
    /// might be a mistyped password.
    pub fn without_secrets(&self) -> String {
        match self {
            Self::BadName => "Usernames can't contain spaces or null characters".into(),
            Self::TooManyUsers => "Too many users".into(),
            Self::OpenSelector(_) => "Unmatched parenthesis in selector definition".into(),
            Self::Rule {
                rule,
                cause: cause @ RuleError::UnknownName,
            } if memchr::memchr2(b'>', b'<', rule).is_none() => {
                format!(
                    "Error in applying operation '{}': {cause}",
                    rule.escape_ascii()
                )
            }
            Self::Rule { cause, .. } => cause.to_string(),
        }
    }
}
