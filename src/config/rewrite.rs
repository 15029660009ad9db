//! CONFIG REWRITE (Redis: `rewriteConfig`).
//!
//! Redis respells every directive. Here the file is loaded as a restart would load it, and only
//! the settings that come out differently are touched, so all other lines keep their bytes.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use super::atomic_file::replace_file;
use super::fields::Config;
use super::lines::{BYTE_ORDER_MARK, Line, REWRITE_MARK, lines};
use super::load::{Loader, read_file};
use super::setting::Setting;
use super::{catalog, syntax};
use crate::split_args::{push_quoted, split_args};

impl Config {
    /// Makes the configuration file load to these settings, with `user_lines` as its only `user`
    /// lines. After a failure the file is as it was.
    pub fn rewrite(&self, user_lines: &[Vec<u8>]) -> io::Result<()> {
        let no_file = || io::Error::other("The server is running without a config file");
        let path = self.file.as_ref().ok_or_else(no_file)?;
        let old = match read_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let mut on_disk = Loader::new(self.start_dir.clone());
        on_disk
            .text(&path.display().to_string(), &old)
            .map_err(|error| {
                io::Error::other(
                    error
                        .to_string()
                        .lines()
                        .skip(1)
                        .collect::<Vec<_>>()
                        .join(": "),
                )
            })?;
        check_none_deleted(&on_disk.included_users, user_lines)?;
        let includes_users = !on_disk.included_users.is_empty();
        replace_file(
            path,
            &self.edit(&old, &on_disk.config, includes_users, user_lines),
        )
    }

    /// The file `old`, which loads to `on_disk`, changed so that it loads to these settings.
    pub fn edit(
        &self,
        old: &[u8],
        on_disk: &Config,
        includes_users: bool,
        user_lines: &[Vec<u8>],
    ) -> Vec<u8> {
        let mut document = Document::parse(old);
        for setting in catalog::all() {
            let value = setting.get(self);
            // To set a bound to its default is not the same as to leave it out.
            let is_derived = setting.is_derived_in(self);
            if is_derived {
                document.replace(setting.name, &[]);
            } else if value != setting.get(on_disk) || setting.is_derived_in(on_disk) {
                document.replace(setting.name, &directives(setting, &value));
            }
        }
        if includes_users {
            // Only a line below the mark may declare such a user again.
            document.replace("user", &[]);
        }
        let users = document
            .entries
            .iter()
            .filter(|entry| entry.directive == "user");
        if !users.map(|entry| &entry.text).eq(user_lines) {
            document.replace("user", user_lines);
        }
        document.into_bytes()
    }
}

/// A deleted user whom an included file declares would be back after a restart.
fn check_none_deleted(included_users: &[Vec<u8>], user_lines: &[Vec<u8>]) -> io::Result<()> {
    let name_of = |line: &Vec<u8>| split_args(line).ok()?.into_iter().nth(1);
    let names: HashSet<_> = user_lines.iter().filter_map(name_of).collect();
    match included_users.iter().find(|&name| !names.contains(name)) {
        None => Ok(()),
        Some(name) => Err(io::Error::other(format!(
            "user '{}' no longer exists, but an included file still declares it",
            name.escape_ascii()
        ))),
    }
}

/// The lines that give `setting` this value, whatever came before them.
fn directives(setting: &Setting, value: &[u8]) -> Vec<Vec<u8>> {
    let line = |words: &[&[u8]]| {
        let mut line = setting.name.as_bytes().to_vec();
        for word in words {
            line.push(b' ');
            push_word(&mut line, word);
        }
        line
    };
    if !setting.many_words || value.is_empty() {
        return vec![line(&[value])];
    }
    let words = Vec::from_iter(syntax::words(value));
    match setting.name {
        "client-output-buffer-limit" => words.chunks(4).map(line).collect(),
        "history" => {
            let rules = words.chunks(3).map(line);
            [line(&[b""])].into_iter().chain(rules).collect()
        }
        "save" => vec![line(&[b""]), line(&words)],
        _ => vec![line(&words)],
    }
}

fn push_word(line: &mut Vec<u8>, word: &[u8]) {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        line.extend_from_slice(word);
    } else {
        push_quoted(line, word);
    }
}

/// A file being edited.
struct Document<'a> {
    byte_order_mark: &'a [u8],
    entries: Vec<Entry<'a>>,
    /// The line ending for new lines: that of the file's first.
    ending: &'a [u8],
}

struct Entry<'a> {
    /// The setting's main name, `user` or `include`; empty for any other line.
    directive: &'static str,
    text: Vec<u8>,
    ending: &'a [u8],
}

impl<'a> Document<'a> {
    fn parse(file: &'a [u8]) -> Self {
        let body = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
        let ending = lines(body)
            .map(|line| line.ending)
            .find(|ending| !ending.is_empty());
        let ending = ending.unwrap_or(b"\n");
        let entry = |line: Line<'a>| Entry {
            directive: directive_of(&line),
            text: line.text.into(),
            ending: if line.ending.is_empty() {
                ending
            } else {
                line.ending
            },
        };
        let entries = lines(body).map(entry).collect();
        Self {
            byte_order_mark: &file[..file.len() - body.len()],
            entries,
            ending,
        }
    }

    /// Puts `new` in place of the lines of `directive`: where the last of them stood, or at the
    /// end if there was none or an included file could override it there.
    fn replace(&mut self, directive: &'static str, new: &[Vec<u8>]) {
        let last = |name| {
            self.entries
                .iter()
                .rposition(|entry| entry.directive == name)
        };
        let last_line = last(directive);
        let last_include = last("include");
        let place = last_line.filter(|_| directive == "user" || last_line > last_include);
        let tail = self
            .entries
            .split_off(place.map_or(self.entries.len(), |place| place + 1));

        // A relative `include` depends on the `dir` lines above it.
        let keep_until = last_include.filter(|_| directive == "dir").unwrap_or(0);
        self.entries
            .extract_if(keep_until.., |entry| entry.directive == directive)
            .for_each(drop);
        if place.is_none() && !new.is_empty() && !self.has_mark() {
            self.push("", REWRITE_MARK);
        }
        new.iter().for_each(|text| self.push(directive, text));
        self.entries.extend(tail);
    }

    fn has_mark(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.text.trim_ascii() == REWRITE_MARK)
    }

    fn push(&mut self, directive: &'static str, text: &[u8]) {
        self.entries.push(Entry {
            directive,
            text: text.into(),
            ending: self.ending,
        });
    }

    fn into_bytes(self) -> Vec<u8> {
        let mut file = self.byte_order_mark.to_vec();
        for Entry { text, ending, .. } in self.entries {
            // With mixed endings, an edit can put a lone CR before a blank line's LF and hide it.
            if file.ends_with(b"\r") && text.is_empty() && ending == b"\n" {
                file.push(b'\r');
            }
            file.extend([&text, ending].concat());
        }
        file
    }
}

fn directive_of(line: &Line) -> &'static str {
    let name = line
        .words()
        .unwrap_or_default()
        .into_iter()
        .next()
        .unwrap_or_default();
    match &name.to_ascii_lowercase()[..] {
        b"" => "",
        b"user" => "user",
        b"include" => "include",
        name => catalog::find(name).map_or("", |setting| setting.name),
    }
}
