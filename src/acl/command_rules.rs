//! Which commands a selector allows: rules such as `+publish`, `-@admin` and `+select|0`.
//!
//! Invariant: applying the rules as they are listed gives the same rights again.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::Catalog;
use super::command_set::CommandSet;
use super::error::RuleError;
use super::foreign::ForeignCommand;
use super::rule_list::RuleList;
use super::{Categories, is_one_word};

#[derive(Default)]
pub struct CommandRules {
    allowed: CommandSet,
    /// By command number: the first arguments with which a command outside `allowed` may run.
    first_args: BTreeMap<usize, BTreeSet<Vec<u8>>>,
    /// Whether the list starts from `+@all` or from `-@all`.
    from_all: bool,
    /// The rules since then, each with whether it allows.
    listed: RuleList<bool>,
}

impl CommandRules {
    /// Applies `+name` or `-name`.
    pub fn apply(&mut self, allow: bool, name: &[u8], catalog: &Catalog) -> Result<(), RuleError> {
        let name = name.to_ascii_lowercase();
        if name == b"@all" {
            *self = Self {
                from_all: allow,
                ..Self::default()
            };
            self.set(catalog.all(), allow);
            return Ok(());
        } else if let Some(category) = name.strip_prefix(b"@") {
            let category = Categories::named(category).ok_or(RuleError::UnknownName)?;
            self.set(catalog.category(category), allow);
        } else if let Some(command) = catalog.command(&name) {
            self.set(command.covers, allow);
        } else if let Some(bar) = memchr::memrchr(b'|', &name).filter(|_| allow) {
            self.allow_first_arg(&name[..bar], &name[bar + 1..], catalog)?;
        } else {
            return Err(RuleError::UnknownName);
        }
        // Earlier rules for this name and its subcommands no longer have any effect.
        self.listed.remove(&name);
        self.listed.remove_prefixed(&[&name[..], b"|"].concat());
        self.listed.get_or_push(&name, allow);
        Ok(())
    }

    fn set(&mut self, commands: CommandSet, allow: bool) {
        if allow {
            self.allowed.insert_all(commands);
        } else {
            self.allowed.remove_all(commands);
        }
        self.first_args
            .retain(|&number, _| !commands.contains(number));
    }

    fn allow_first_arg(
        &mut self,
        name: &[u8],
        first_arg: &[u8],
        catalog: &Catalog,
    ) -> Result<(), RuleError> {
        let command = catalog.command(name).ok_or(RuleError::UnknownName)?;
        if name.contains(&b'|') {
            return Err(RuleError::FirstArgOfSubcommand);
        } else if first_arg.is_empty() || !is_one_word(first_arg) {
            return Err(RuleError::Syntax);
        } else if command.has_subcommands {
            return Err(RuleError::UnknownName);
        } else if let Some(number) = command.covers.first() {
            self.first_args
                .entry(number)
                .or_default()
                .insert(first_arg.to_vec());
        }
        Ok(())
    }

    #[inline]
    pub fn allows(&self, command: usize, first_arg: Option<&[u8]>) -> bool {
        self.allowed.contains(command)
            || first_arg
                .zip(self.first_args.get(&command))
                .is_some_and(|(given, allowed)| {
                    allowed.iter().any(|arg| arg.eq_ignore_ascii_case(given))
                })
    }

    pub fn allows_foreign(&self, command: &ForeignCommand) -> bool {
        let last = self
            .listed
            .last_where(|name, &allows| command.falls_under(name, allows));
        last.copied().unwrap_or(self.from_all)
    }

    /// Whether they are just `+@all`, which also covers commands that we know nothing of.
    #[inline]
    pub fn allows_all_foreign(&self) -> bool {
        self.from_all && self.listed.len() == 0
    }

    /// How many rules follow `+@all` or `-@all`.
    pub fn len(&self) -> usize {
        self.listed.len()
    }

    pub fn allows_all(&self, catalog: &Catalog) -> bool {
        self.allowed == catalog.all()
    }

    pub fn words(&self) -> Vec<Vec<u8>> {
        let rules = [(&b"@all"[..], &self.from_all)]
            .into_iter()
            .chain(self.listed.in_order());
        rules
            .map(|(name, &allow)| [if allow { b"+" } else { b"-" }, name].concat())
            .collect()
    }
}
