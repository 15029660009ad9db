//! A user: its passwords and its selectors (Redis: `user`, `ACLSetUser`).

use std::iter;

use openssl::sha::Sha256;
use subtle::{Choice, ConstantTimeEq};

use super::error::{RuleError, SetUserError};
use super::quoted_if;
use super::rule_list::RuleList;
use super::selector::{Context, Destination, Selector};
use crate::split_args::split_args;
use crate::work::Work;

#[derive(Default)]
pub struct User {
    enabled: bool,
    nopass: bool,
    /// Concerns RESTORE, so it is only kept to be shown.
    skip_sanitize: bool,
    /// SHA-256 digests, in lower-case hex.
    passwords: RuleList<()>,
    root: Selector,
    selectors: Vec<Selector>,
    /// Some selector allows every command on every channel.
    unrestricted: bool,
}

impl User {
    /// A user who is off and may do nothing.
    pub fn new(context: &Context) -> Self {
        Self {
            root: Selector::new(context),
            ..Self::default()
        }
    }

    /// The default user, before any rule names it.
    pub fn new_default(context: &Context) -> Self {
        let mut user = Self::default();
        let rules = ["on", "nopass", "~*", "&*", "+@all"];
        user.apply(&rules, context).expect("these rules are valid");
        user
    }

    /// Applies all the rules in `words`, or none.
    pub fn apply(
        &mut self,
        words: &[impl AsRef<[u8]>],
        context: &Context,
    ) -> Result<(), SetUserError> {
        let rules = join_selectors(words)?;
        // Whether a rule is valid never depends on the lists of patterns and commands. A trial
        // run without them saves copying a large user for each small change.
        let passwords = self.passwords.clone();
        let root = self.root.stand_in();
        for user in [
            &mut Self {
                passwords,
                root,
                ..Self::default()
            },
            &mut *self,
        ] {
            for rule in &rules {
                let refuse = |cause| SetUserError::Rule {
                    rule: rule.clone(),
                    cause,
                };
                user.apply_one(rule, context).map_err(refuse)?;
            }
        }
        let unrestricted = self
            .all_selectors()
            .any(|it| it.allows_everything(&context.catalog));
        self.unrestricted = unrestricted;
        Ok(())
    }

    fn apply_one(&mut self, rule: &[u8], context: &Context) -> Result<(), RuleError> {
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_password(&digest(password)),
            [b'#', hash @ ..] => self.add_password(checked_hash(hash)?),
            [b'<', password @ ..] => self.remove_password(&digest(password))?,
            [b'!', hash @ ..] => self.remove_password(checked_hash(hash)?)?,
            [b'(', inside @ .., b')'] => {
                let mut selector = Selector::new(context);
                for rule in split_args(inside).map_err(|_| RuleError::Syntax)? {
                    selector.apply(&rule, &context.catalog)?;
                }
                self.selectors.push(selector);
            }
            _ => match &rule.to_ascii_lowercase()[..] {
                b"on" => self.enabled = true,
                b"off" => self.enabled = false,
                b"nopass" => self.set_only_password(None),
                b"resetpass" => (self.nopass, self.passwords) = (false, RuleList::default()),
                b"sanitize-payload" => self.skip_sanitize = false,
                b"skip-sanitize-payload" => self.skip_sanitize = true,
                b"clearselectors" => self.selectors.clear(),
                b"reset" => *self = Self::new(context),
                _ => self.root.apply(rule, &context.catalog)?,
            },
        }
        Ok(())
    }

    /// Replaces the passwords by the one with this digest, or by `nopass`.
    pub fn set_only_password(&mut self, hash: Option<&[u8]>) {
        self.nopass = true;
        self.passwords = RuleList::default();
        if let Some(hash) = hash {
            self.add_password(hash);
        }
    }

    fn add_password(&mut self, hash: &[u8]) {
        self.passwords.get_or_push(hash, ());
        self.nopass = false;
    }

    fn remove_password(&mut self, hash: &[u8]) -> Result<(), RuleError> {
        if self.passwords.remove(hash) {
            Ok(())
        } else {
            Err(RuleError::NoSuchPassword)
        }
    }

    /// Whether the password with this digest logs in. The time taken tells nothing of how close
    /// it came.
    pub fn accepts(&self, hash: &[u8]) -> bool {
        let known = self.passwords.unordered_names();
        let found = known.fold(Choice::from(0), |found, known| found | known.ct_eq(hash));
        self.enabled && (self.nopass || found.into())
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    #[inline]
    pub fn is_nopass(&self) -> bool {
        self.nopass
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.unrestricted
    }

    /// Whether subscriptions to all these channels or patterns may stay. Only channel rules count.
    pub fn may_hold<'a>(
        &self,
        mut names: impl Iterator<Item = &'a [u8]>,
        are_patterns: bool,
    ) -> bool {
        let allows = if are_patterns {
            Selector::allows_pattern
        } else {
            Selector::allows_channel
        };
        self.has_all_channels()
            || names.all(|name| self.all_selectors().any(|selector| allows(selector, name)))
    }

    pub fn has_all_channels(&self) -> bool {
        self.all_selectors().any(Selector::has_all_channels)
    }

    /// Checking `name` against every selector takes no more than this.
    pub fn work_to_check(&self, name: &[u8]) -> Work {
        let each = self.all_selectors().map(|it| it.work_to_check(name));
        each.fold(Work::NONE, |sum, work| sum + work)
    }

    /// The rules given outside any parentheses.
    pub fn root(&self) -> &Selector {
        &self.root
    }

    /// The rules given in parentheses.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    pub fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        iter::once(&self.root).chain(&self.selectors)
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.enabled { "on" } else { "off" }];
        flags.extend(self.nopass.then_some("nopass"));
        flags.push(if self.skip_sanitize {
            "skip-sanitize-payload"
        } else {
            "sanitize-payload"
        });
        flags
    }

    pub fn password_hashes(&self) -> Vec<&[u8]> {
        self.passwords.in_order().map(|(hash, ())| hash).collect()
    }

    /// The rules that make this user, in words without white space (Redis: `ACLDescribeUser`).
    pub fn words(&self, destination: Destination) -> Vec<Vec<u8>> {
        let mut words = Vec::from_iter(self.flags().into_iter().map(Vec::from));
        words.extend(
            self.password_hashes()
                .into_iter()
                .map(|hash| [b"#", hash].concat()),
        );
        words.extend(self.root.words(destination));
        for selector in &self.selectors {
            let first = words.len();
            words.extend(selector.words(destination).into_iter().map(|word| {
                // Read back bare, these would open a quote or close the selector.
                let misleads = word.ends_with(b")") || has_quote(&word);
                quoted_if(destination == Destination::File && misleads, word)
            }));
            let last = words.len() - 1;
            words[first].insert(0, b'(');
            words[last].push(b')');
        }
        words
    }
}

/// Whether `rules` can take a channel from a user. If not, no subscription needs a second look.
pub fn may_revoke_channels(rules: &[&[u8]]) -> bool {
    let revoking: [&[u8]; 3] = [b"reset", b"resetchannels", b"clearselectors"];
    rules
        .iter()
        .any(|rule| revoking.iter().any(|it| it.eq_ignore_ascii_case(rule)))
}

pub fn has_quote(word: &[u8]) -> bool {
    memchr::memchr2(b'"', b'\'', word).is_some()
}

/// The form in which a password is kept.
pub fn digest(password: &[u8]) -> Vec<u8> {
    // Unlike the one-call form, this does not make OpenSSL load its providers and its config file.
    let mut hasher = Sha256::new();
    hasher.update(password);
    hex::encode(hasher.finish()).into_bytes()
}

fn checked_hash(hash: &[u8]) -> Result<&[u8], RuleError> {
    let is_hex = hash
        .iter()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if hash.len() == 64 && is_hex {
        Ok(hash)
    } else {
        Err(RuleError::BadHash)
    }
}

/// Makes one rule of each selector that is spread over several words
/// (Redis: `ACLMergeSelectorArguments`).
fn join_selectors(words: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>, SetUserError> {
    let mut words = words.iter().map(AsRef::as_ref);
    let mut rules = Vec::new();
    while let Some(first) = words.next() {
        let mut rule = first.to_vec();
        while first.starts_with(b"(") && !rule.ends_with(b")") {
            let next = words
                .next()
                .ok_or_else(|| SetUserError::OpenSelector(first.to_vec()))?;
            rule.push(b' ');
            rule.extend_from_slice(next);
        }
        rules.push(rule);
    }
    Ok(rules)
}
