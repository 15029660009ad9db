//! The command line: `aecast-server [file] [--name value ...] [-]`.
//!
//! A flag is a directive with `--` in front. The file is read first, then standard input, then
//! the flags.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{env, io, path};

use super::error::LoadError;
use super::fields::Config;
use super::load::{Loader, cannot_read, read_bounded, read_file};
use super::redact::{flag_origin, may_be_url};
use crate::split_args::split_args;

/// What the command line asks for.
#[derive(Debug)]
pub enum Invocation {
    Serve(Box<Config>),
    /// `--check-config`.
    Check(Box<Config>),
    /// `--health-check`.
    HealthCheck(Box<Config>),
    Help,
    ManPage,
    Version,
}

type Purpose = fn(Box<Config>) -> Invocation;

/// What `flag` asks to do with the configuration, in place of serving.
fn purpose_of(flag: &[u8]) -> Option<Purpose> {
    match flag {
        b"--check-config" => Some(Invocation::Check),
        b"--health-check" => Some(Invocation::HealthCheck),
        _ => None,
    }
}

/// Reads the arguments after the program's name, and the files that they name.
pub fn from_args(args: impl IntoIterator<Item = OsString>) -> Result<Invocation, LoadError> {
    let mut args = Vec::from_iter(args.into_iter().map(OsString::into_vec));
    let dash_last = args.pop_if(|last| last == b"-").is_some();
    let mut args = args.into_iter().peekable();
    let mut purpose: Purpose = Invocation::Serve;
    let is_file = |next: &Vec<u8>| !next.starts_with(b"-");
    let mut file = args.next_if(is_file);
    let mut dash_first = args.next_if(|next| next == b"-").is_some();

    let mut flags = Vec::new();
    while let Some(flag) = args.next() {
        if let Some(asked) = purpose_of(&flag) {
            purpose = asked;
            file = file.or_else(|| args.next_if(is_file));
            dash_first |= args.next_if(|next| next == b"-").is_some();
            continue;
        }
        match &flag[..] {
            b"-h" | b"--help" => return Ok(Invocation::Help),
            b"--man-page" => return Ok(Invocation::ManPage),
            b"-v" | b"--version" => return Ok(Invocation::Version),
            _ => {}
        }
        let origin = flag_origin(&flag);
        // The name and its values may come as one argument: `"--timeout 5"`.
        let words = flag
            .strip_prefix(b"--")
            .and_then(|rest| split_args(rest).ok());
        let Some(mut words) = words.filter(|words| !words.is_empty()) else {
            return Err(LoadError::at(&origin, "expected --name value; see --help"));
        };
        // A first value may look like a flag, as a password can. Only `--save` may have none.
        if words.len() == 1 && !words[0].eq_ignore_ascii_case(b"save") {
            words.extend(args.next());
        }
        words.extend(std::iter::from_fn(|| {
            args.next_if(|next| !next.starts_with(b"--"))
        }));
        flags.push((words, origin));
    }

    if file.as_deref().is_some_and(may_be_url) {
        return Err(LoadError::general(
            "A URL is no config file: give it after --upstream",
        ));
    }
    let mut loader = read_files(
        file.as_deref().map(OsStr::from_bytes),
        dash_first || dash_last,
    )?;
    for (words, origin) in flags {
        loader.directive(&words[0], &words[1..], origin)?;
    }
    loader
        .bad_dir
        .map_or(Ok(purpose(Box::new(loader.config))), Err)
}

fn read_files(file: Option<&OsStr>, stdin: bool) -> Result<Loader, LoadError> {
    let start_dir = env::current_dir().map_err(|error| {
        LoadError::general(format!("Can't find the working directory: {error}"))
    })?;
    let mut loader = Loader::new(start_dir);
    if let Some(file) = file {
        let unreadable = |error| LoadError::general(cannot_read(file.as_ref(), &error));
        let path = path::absolute(file).map_err(unreadable)?;
        loader.text(
            &path.display().to_string(),
            &read_file(&path).map_err(unreadable)?,
        )?;
        loader.config.file = Some(path);
    }
    if stdin {
        let text = read_bounded(io::stdin())
            .map_err(|error| LoadError::general(format!("Can't read standard input: {error}")))?;
        loader.text("standard input", &text)?;
    }
    Ok(loader)
}
