//! Builds a [`Config`] from directives (Redis: `loadServerConfigFromString`).
//!
//! Redis changes directory as soon as it reads `dir`. Here the process stays put, and a relative
//! `include` is joined to the `dir` read so far, which comes to the same.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::catalog;
use super::error::{LoadError, Origin};
use super::fields::{Config, Directive};
use super::lines::{REWRITE_MARK, lines};
use super::redact::line_origin;
use super::setting::Setting;
use super::syntax::Parsed;
use super::values::MIB;

const MAX_FILE_BYTES: usize = 64 * MIB;
const MAX_INCLUDE_DEPTH: usize = 16;
/// Files that each include the next one several times multiply, even without a cycle.
const MAX_INCLUDES: usize = 10_000;

/// Reads the text of a configuration file without touching the file system: `include` is
/// refused, and `dir` is taken on trust.
#[cfg(any(test, fuzzing))]
pub fn from_bytes(text: &[u8]) -> Result<Config, LoadError> {
    let mut loader = Loader {
        may_read_files: false,
        ..Loader::new(".".into())
    };
    loader.text("the configuration", text)?;
    Ok(loader.config)
}

/// A configuration being read. A later directive wins over an earlier one.
pub struct Loader {
    pub config: Config,
    /// Why the latest `dir` cannot be used. A later one may yet replace it.
    pub bad_dir: Option<LoadError>,
    may_read_files: bool,
    /// The included files that are open now, outermost first.
    including: Vec<PathBuf>,
    includes: usize,
    /// For each user's name, its place in `config.users` and whether an included file declared it.
    users: HashMap<Vec<u8>, (usize, bool)>,
    /// Whether the outermost file has reached the lines that CONFIG REWRITE added.
    in_rewritten_tail: bool,
    /// The names of the users that included files declare.
    pub included_users: Vec<Vec<u8>>,
}

impl Loader {
    pub fn new(start_dir: PathBuf) -> Self {
        Self {
            config: Config {
                dir: start_dir.clone(),
                start_dir,
                ..Config::default()
            },
            bad_dir: None,
            may_read_files: true,
            including: Vec::new(),
            includes: 0,
            users: HashMap::new(),
            in_rewritten_tail: false,
            included_users: Vec::new(),
        }
    }

    /// Applies every line of `text`. Errors call it `source`.
    pub fn text(&mut self, source: &str, text: &[u8]) -> Result<(), LoadError> {
        for (number, line) in (1..).zip(lines(text)) {
            if line.text.contains(&0) {
                let reason = "NUL byte: the file is UTF-16 or binary; save it as UTF-8";
                return Err(LoadError::at(&line_origin(source, number, b"..."), reason));
            }
            self.in_rewritten_tail |= self.including.is_empty() && line.content() == REWRITE_MARK;
            let origin = || line_origin(source, number, line.content());
            let unbalanced =
                |_| LoadError::at(&origin(), "Unbalanced quotes in configuration line");
            if let [name, arguments @ ..] = &line.words().map_err(unbalanced)?[..] {
                self.directive(name, arguments, origin())?;
            }
        }
        Ok(())
    }

    /// Applies one directive, from a line or a flag.
    pub fn directive(
        &mut self,
        name: &[u8],
        arguments: &[Vec<u8>],
        origin: Origin,
    ) -> Result<(), LoadError> {
        let kept = || Directive {
            words: arguments.into(),
            origin: origin.clone(),
        };
        let outcome = match (&name.to_ascii_lowercase()[..], arguments) {
            (b"include", [pattern]) => return self.include(pattern, &origin),
            (b"user", [_, ..]) => self.user(kept()),
            (b"rename-command", [_, _]) => {
                self.config.renames.push(kept());
                Ok(())
            }
            (b"include" | b"user" | b"rename-command", _) | (b"loadmodule", []) => {
                Err(WRONG_COUNT.into())
            }
            (b"loadmodule", [path, ..]) => self.skip_module(path),
            (b"sentinel", _) => Err(
                "aecast cannot run as a Sentinel; present-as sentinel serves its clients".into(),
            ),
            _ => match catalog::find(name) {
                Some(setting) => self.setting(setting, arguments, &origin),
                None => Err("Bad directive: no setting has this name".into()),
            },
        };
        outcome.map_err(|reason| LoadError::at(&origin, reason + hint(name, arguments)))
    }

    /// Redis's own packages load these four in their stock file, whether or not anyone uses them.
    /// Any other module was put there for a reason, which may be to guard the server.
    fn skip_module(&mut self, path: &[u8]) -> Parsed<()> {
        const BUNDLED: [&str; 4] = ["redisbloom", "redisearch", "redistimeseries", "rejson"];
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_in_file = |name: &&str| file.strip_suffix(b".so") == Some(name.as_bytes());
        let name = BUNDLED.into_iter().find(is_in_file);
        let name = name.ok_or("aecast cannot load modules")?;
        if !self.config.skipped_modules.contains(&name) {
            self.config.skipped_modules.push(name);
        }
        Ok(())
    }

    fn setting(&mut self, setting: &Setting, arguments: &[Vec<u8>], origin: &Origin) -> Parsed<()> {
        if arguments.len() != 1 && !setting.many_words {
            return Err(WRONG_COUNT.into());
        }
        let mut value = arguments.join(&b' ');
        // `history` and `save` lines add up, until an empty one.
        if setting.name == "history" && !value.is_empty() {
            return self.config.history.add(&value);
        }
        if setting.name == "save"
            && !value.is_empty()
            && let Some(earlier) = self.config.inert.get("save")
        {
            value = [&earlier[..], &value].join(&b' ');
        }
        setting.set(&mut self.config, &value)?;
        if setting.name == "dir" && self.may_read_files {
            let resolved = self.config.resolve_dir();
            self.bad_dir = resolved.err().map(|reason| LoadError::at(origin, reason));
        }
        Ok(())
    }

    /// A user is declared once, with one exception: CONFIG REWRITE cannot edit an included file,
    /// so a line that it added replaces the declaration there. (Redis then fails to start.)
    fn user(&mut self, user: Directive) -> Parsed<()> {
        let name = user.words[0].clone();
        let users = &mut self.config.users;
        let included = !self.including.is_empty();
        let place = match self.users.get(&name) {
            None => users.len(),
            Some(&(place, true)) if self.in_rewritten_tail && !included => place,
            Some(_) => {
                let name = name.escape_ascii();
                return Err(format!(
                    "Duplicate user '{name}': a user can be declared only once"
                ));
            }
        };
        match users.get_mut(place) {
            Some(earlier) => *earlier = user,
            None => users.push(user),
        }
        self.included_users.extend(included.then(|| name.clone()));
        self.users.insert(name, (place, included));
        Ok(())
    }

    fn include(&mut self, pattern: &[u8], origin: &Origin) -> Result<(), LoadError> {
        let refuse = |reason| LoadError::at(origin, reason);
        if !self.may_read_files {
            return Err(refuse("include is not allowed here".into()));
        }
        for path in expand(&self.config.dir, pattern).map_err(refuse)? {
            let text = self.open_include(&path).map_err(refuse)?;
            self.text(&path.display().to_string(), &text)?;
            self.including.pop();
        }
        Ok(())
    }

    fn open_include(&mut self, path: &Path) -> Parsed<Vec<u8>> {
        let text = read_file(path).map_err(|error| cannot_read(path, &error))?;
        if self.including.iter().any(|open| open == path) {
            return Err(format!("{path:?} includes itself"));
        }
        if self.including.len() == MAX_INCLUDE_DEPTH {
            return Err(format!("includes nest more than {MAX_INCLUDE_DEPTH} deep"));
        }
        if self.includes == MAX_INCLUDES {
            return Err(format!("more than {MAX_INCLUDES} files are included"));
        }
        self.includes += 1;
        self.including.push(path.into());
        Ok(text)
    }
}

const WRONG_COUNT: &str = "wrong number of arguments";

/// Names the likely cause of an error, where a directive follows the habits of another format.
fn hint(name: &[u8], arguments: &[Vec<u8>]) -> &'static str {
    let has_comment = arguments.iter().skip(1).any(|word| word.starts_with(b"#"));
    // In a user's rules, `#` begins the hash of a password.
    if has_comment && !name.eq_ignore_ascii_case(b"user") {
        " (a comment needs a line of its own)"
    } else if name.contains(&b'=') || name.ends_with(b":") || arguments.contains(&b"=".into()) {
        " (only a space goes between a name and its value)"
    } else if !name.is_ascii() {
        " (it holds a character that is not ASCII, such as a no-break space)"
    } else {
        ""
    }
}

/// The files that an `include` names, in alphabetical order. A glob may name none.
fn expand(dir: &Path, pattern: &[u8]) -> Parsed<Vec<PathBuf>> {
    let path = Path::new(OsStr::from_bytes(pattern));
    if !pattern.iter().any(|byte| b"*?[".contains(byte)) {
        return Ok(vec![dir.join(path)]);
    }
    let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(path);
    // As in a shell, a star passes over the hidden files that editors leave behind.
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..Default::default()
    };
    let paths = glob::glob_with(&pattern.to_string_lossy(), options);
    let paths = paths.map_err(|error| error.to_string())?;
    paths
        .map(|path| path.map_err(|error| error.to_string()))
        .collect()
}

pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("Can't open config file {path:?}: {error}")
}

pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(File::open(path)?)
}

pub fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if source
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut text)?
        > MAX_FILE_BYTES
    {
        return Err(io::Error::other(format!(
            "larger than {} MiB",
            MAX_FILE_BYTES / MIB
        )));
    }
    Ok(text)
}

impl Config {
    /// Checks that `dir` is a directory, and spells it as the kernel would.
    pub(super) fn resolve_dir(&mut self) -> Parsed<()> {
        // With a slash at the end, only a directory will do.
        self.dir = fs::canonicalize(self.dir.join("")).map_err(|error| error.to_string())?;
        Ok(())
    }
}
