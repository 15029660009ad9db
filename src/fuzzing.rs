//! What the fuzzer checks of each parser. `make fuzz` runs these through `tests/fuzz`, and
//! `make test` replays the seeds kept there. None of them touches the file system.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use crate::acl::{Acl, Channels, CommandFacts};
use crate::command_table::CommandTable;
use crate::commands::FAMILIES;
use crate::config::{self, Config};
use crate::pubsub::PatternIndex;
use crate::resp::{Limits, Parsed, Parser, Repeat, push_bulk, push_header};
use crate::split_args::{push_quoted, split_args};
use crate::stringmatch::string_match;

/// Panics if the input shows a fault.
pub type Check = fn(&[u8]);

const TARGETS: [(&str, Check); 6] = [
    ("request", request),
    ("glob", glob),
    ("config", config),
    ("acl", acl),
    ("upstream", crate::relay::fuzzing::upstream),
    ("tls", crate::reactor::check_records),
];

/// The check of the target called `name`.
pub fn check_named(name: &str) -> Option<Check> {
    TARGETS
        .iter()
        .find(|target| target.0 == name)
        .map(|target| target.1)
}

type Words = Vec<Vec<u8>>;

/// However a stream is split, it gives the same requests and error; and those requests, encoded
/// plainly, parse to themselves.
fn request(input: &[u8]) {
    short_cut(input);
    for authenticated in [true, false] {
        let limits = Limits {
            max_bulk_len: 1 << 20,
            authenticated,
        };
        let whole = parse_stream(input, limits, || input.len());
        assert_eq!(parse_stream(input, limits, || 1), whole, "a byte at a time");
        let mut sizes = input
            .iter()
            .rev()
            .cycle()
            .map(|&byte| usize::from(byte % 23) + 1);
        assert_eq!(
            parse_stream(input, limits, || sizes.next().unwrap()),
            whole,
            "in pieces"
        );

        let mut encoded = Vec::new();
        for words in &whole.0 {
            push_header(&mut encoded, b'*', words.len() as _);
            words.iter().for_each(|word| push_bulk(&mut encoded, word));
        }
        let limits = Limits {
            authenticated: true,
            ..limits
        };
        assert_eq!(
            parse_stream(&encoded, limits, || encoded.len()),
            (whole.0, Ok(0)),
            "encoded"
        );
    }
}

/// What the short cut for pipelines takes, the parser reads alike, and it is fit to pass on.
fn short_cut(mut input: &[u8]) {
    let limits = Limits {
        max_bulk_len: 1 << 20,
        authenticated: true,
    };
    let Some(first) = Repeat::<3>::first(input) else {
        return;
    };
    while let Some(repeat) = first.next(input) {
        let bytes = input.split_off(..repeat.len()).unwrap();
        let words = [&first.argv()[0], repeat.channel(), repeat.payload()].map(Vec::from);
        let mut body = Vec::new();
        words[1..]
            .iter()
            .for_each(|word| push_bulk(&mut body, word));
        assert_eq!(repeat.body(), body, "the short cut's message");
        assert_eq!(
            parse_stream(bytes, limits, || bytes.len()),
            (vec![words.into()], Ok(0))
        );
    }
}

/// The whole requests, then the number of bytes left over or the text of the error.
fn parse_stream(
    mut input: &[u8],
    limits: Limits,
    mut piece: impl FnMut() -> usize,
) -> (Vec<Words>, Result<usize, Vec<u8>>) {
    let mut parser = Parser::default();
    let mut requests = Vec::new();
    let mut arrived = 0;
    loop {
        match parser.parse(&input[..arrived], limits) {
            Ok(Parsed::Request) => {
                requests.push(parser.argv(input).from(0).map(Vec::from).collect());
                let length = parser.reset();
                input = &input[length..];
                arrived -= length;
            }
            Ok(Parsed::Incomplete) if arrived == input.len() => return (requests, Ok(arrived)),
            Ok(Parsed::Incomplete) => arrived = input.len().min(arrived + piece()),
            Err(error) => return (requests, Err(error.message())),
        }
    }
}

/// The first line is a channel and the others are patterns. The matcher agrees with a naive one,
/// and so does the index, as the patterns come and go.
fn glob(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let channel = lines.next().unwrap_or_default();
    let mut patterns: Vec<(NonZeroU32, &[u8])> = Vec::new();
    let mut index = PatternIndex::default();
    let mut expected = Vec::new();
    let check = |index: &mut PatternIndex, expected: &[NonZeroU32]| {
        let mut found = Vec::new();
        index.find_matches(channel, &mut found);
        found.sort();
        assert_eq!(found, expected, "the index differs from the plain walk");
    };
    for (id, pattern) in (1..64).filter_map(NonZeroU32::new).zip(lines) {
        if patterns.iter().any(|known| known.1 == pattern) {
            continue;
        }
        let matches = naive_match(pattern, channel);
        assert_eq!(
            string_match(pattern, channel),
            matches,
            "{}",
            pattern.escape_ascii()
        );
        expected.extend(matches.then_some(id));
        patterns.push((id, pattern));
        index.insert(id, pattern);
        check(&mut index, &expected);
    }
    patterns.sort_by_key(|(_, pattern)| pattern.len() % 3);
    for (id, pattern) in patterns {
        index.remove(id, pattern);
        expected.retain(|&other| other != id);
        check(&mut index, &expected);
    }
}

/// Tracks every length of the text that the pattern so far can cover. The fuzzer's inputs are
/// too short to reach the limit on stars.
fn naive_match(mut pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    let mut covered = vec![0];
    while let (Some(&shortest), Some(&first)) = (covered.first(), pattern.split_off_first()) {
        let (negated, ranges) = match first {
            b'*' => {
                covered = (shortest..=text.len()).collect();
                continue;
            }
            b'?' => (true, Vec::new()),
            b'[' => naive_class(&mut pattern),
            b'\\' => (
                false,
                vec![[*pattern.split_off_first().unwrap_or(&first) as i8; 2]],
            ),
            _ => (false, vec![[first as i8; 2]]),
        };
        let listed = |byte: i8| {
            ranges
                .iter()
                .any(|&[a, b]| a.min(b) <= byte && byte <= a.max(b))
        };
        covered.retain(|&at| {
            text.get(at)
                .is_some_and(|&byte| listed(byte as i8) != negated)
        });
        covered.iter_mut().for_each(|at| *at += 1);
    }
    covered.contains(&text.len())
}

/// Takes a class off `pattern`: whether it is negated, and the ends of its ranges.
fn naive_class(pattern: &mut &[u8]) -> (bool, Vec<[i8; 2]>) {
    let negated = pattern.starts_with(b"^");
    let mut ranges = Vec::new();
    *pattern = &pattern[usize::from(negated)..];
    loop {
        let (ends, rest) = match *pattern {
            [b']', rest @ ..] | rest @ [] => (None, rest),
            [b'\\', only, rest @ ..] => (Some([*only; 2]), rest),
            [a, b'-', b, rest @ ..] => (Some([*a, *b]), rest),
            [only, rest @ ..] => (Some([*only; 2]), rest),
        };
        *pattern = rest;
        let Some(ends) = ends else {
            return (negated, ranges);
        };
        ranges.push(ends.map(|end| end as i8));
    }
}

/// Two files, parted by a NUL. Rewriting the first to the settings of the second gives a file
/// that loads to them, and that a second rewrite leaves alone.
fn config(input: &[u8]) {
    let (old, wanted) = input.split_at(memchr::memchr(0, input).unwrap_or(input.len()));
    let load = |text| {
        config::from_bytes(text)
            .map_err(|error| assert!(!error.to_string().is_empty()))
            .ok()
    };
    let (Some(on_disk), Some(mut wanted)) = (load(old), load(wanted.get(1..).unwrap_or(b"")))
    else {
        return;
    };
    // Only the file system can make a relative `dir` absolute, as a running server has it.
    if wanted.dir.is_relative() {
        wanted.dir.clone_from(&on_disk.dir);
    }
    let users = |config: &Config| {
        let line = |user: &config::Directive| {
            user.words.iter().fold(b"user".to_vec(), |mut line, word| {
                line.push(b' ');
                push_quoted(&mut line, word);
                line
            })
        };
        Vec::from_iter(config.users.iter().map(line))
    };
    let new = wanted.edit(old, &on_disk, false, &users(&wanted));
    let shown = new.escape_ascii();
    let loaded = config::from_bytes(&new).unwrap_or_else(|error| panic!("{error} in {shown}"));
    for (got, expected) in loaded.get(&[b"*"]).iter().zip(&wanted.get(&[b"*"])) {
        assert!(
            got == expected,
            "{} differs after loading {shown}",
            got.0.escape_ascii()
        );
    }
    assert_eq!(users(&loaded), users(&wanted), "in {shown}");
    assert!(
        wanted.edit(&new, &loaded, false, &users(&loaded)) == new,
        "{shown} changed again"
    );
}

/// The input is tried as an ACL file, then each line as the arguments of ACL SETUSER. What is
/// refused changes nothing; the rest loads back from either kind of file, with the same rights.
fn acl(input: &[u8]) {
    static COMMANDS: LazyLock<Vec<CommandFacts>> =
        LazyLock::new(|| CommandTable::new(FAMILIES, &[0; 16]).facts());
    let new_acl = || {
        Acl::new(
            COMMANDS
                .iter()
                .map(|facts| CommandFacts { ..*facts })
                .collect(),
        )
    };

    let mut acl = new_acl();
    let before = acl.file_text();
    assert!(
        acl.load(input, "users.acl").is_ok() || acl.file_text() == before,
        "a refused file"
    );
    let lines = input
        .split(|&byte| byte == b'\n')
        .take(8)
        .filter_map(|line| split_args(line).ok());
    let mut channels: Words = vec![b"a".into()];
    for words in lines {
        let words = Vec::from_iter(words.iter().map(Vec::as_slice));
        let [name, rules @ ..] = &words[..] else {
            continue;
        };
        let before = acl.file_text();
        assert!(
            acl.set_user(name, rules).is_ok() || acl.file_text() == before,
            "a refused rule"
        );
        channels.extend(
            rules
                .iter()
                .filter_map(|rule| rule.strip_prefix(b"&"))
                .map(Vec::from),
        );
    }

    channels.truncate(4);
    let rights = |acl: &Acl| {
        let mut rights = Vec::new();
        for user in acl.user_names().filter_map(|name| acl.find(name)) {
            for (command, name) in (0..COMMANDS.len()).zip(channels.iter().cycle()) {
                let names = Channels::Names([&name[..]].into_iter());
                let right = acl.check(user, command, Some(name), names);
                assert!(
                    right.is_ok() || !acl.unrestricted(user),
                    "unrestricted, yet refused"
                );
                rights.push((
                    right,
                    acl.user(user)
                        .unwrap()
                        .may_hold([&name[..]].into_iter(), true),
                ));
            }
        }
        rights
    };
    let mut from_acl_file = new_acl();
    let mut from_config = new_acl();
    let text = acl.file_text();
    let shown = text.escape_ascii();
    from_acl_file.set_pubsub_default(true);
    from_acl_file
        .load(&text, "saved.acl")
        .unwrap_or_else(|error| panic!("{error} in {shown}"));
    for user in config::from_bytes(&acl.user_lines().join(&b'\n'))
        .unwrap()
        .users
    {
        from_config
            .declare_user(&user.words)
            .unwrap_or_else(|error| panic!("{error} in {shown}"));
    }
    for copy in [from_acl_file, from_config] {
        assert!(
            copy.file_text() == text,
            "{shown} became {}",
            copy.file_text().escape_ascii()
        );
        assert!(
            copy.list() == acl.list(),
            "ACL LIST differs after loading {shown}"
        );
        assert!(
            rights(&copy) == rights(&acl),
            "rights differ after loading {shown}"
        );
    }
}

#[test]
fn the_seeds_and_findings_pass() {
    for (name, check) in TARGETS {
        let folder = format!("{}/tests/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        }
    }
}
