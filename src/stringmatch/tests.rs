use fastrand::Rng;

use super::{sieve, string_match};

#[track_caller]
fn check(pattern: &[u8], text: &[u8], expected: bool, why: &str) {
    let matched = string_match(pattern, text);
    assert_eq!(
        matched,
        expected,
        "{} on {}: {why}",
        pattern.escape_ascii(),
        text.escape_ascii()
    );
}

#[test]
fn globs_keep_the_quirks_of_redis() {
    let cases: &[(&[u8], &[u8], bool, &str)] = &[
        (
            b"news.[ie]t",
            b"news.et",
            true,
            "a class matches one of its bytes",
        ),
        (
            b"news.*",
            b"news.uk/tech.ai",
            true,
            "a star crosses dots and slashes",
        ),
        (b"news", b"News", false, "case matters"),
        (b"news", b"news.it", false, "the whole text must match"),
        (b"a?c\0*", b"a\0c\0d", true, "NUL is an ordinary byte"),
        (
            b"?",
            "é".as_bytes(),
            false,
            "a question mark is one byte, not one character",
        ),
        (b"ab*ba", b"aba", false, "head and tail cannot overlap"),
        (b"*ab*ba*", b"aba", false, "nor can inner segments"),
        (b"", b"", true, "the empty pattern matches the empty name"),
        (b"", b"a", false, "and nothing else"),
        (b"*", b"", false, "the empty name escapes even a star"),
        (b"a**", b"a", true, "yet stars may match nothing"),
        (b"{a,b}", b"a", false, "there are no braces"),
        (b"[!a]", b"b", false, "only a caret negates"),
        (b"[[:alpha:]]", b"a]", true, "there are no named classes"),
        (br"\*\a", b"*a", true, "an escaped byte is plain"),
        (br"\*", b"a", false, "an escaped star is no wildcard"),
        (br"*a\", br"xa\", true, "a last backslash is plain"),
        (b"*[*]", b"ab", false, "a star in a class is plain"),
        (b"[]", b"]", false, "an empty class matches nothing"),
        (b"[", b"[", false, "nor does a lone bracket"),
        (b"[^]", b"x", true, "a negated empty class matches any byte"),
        (b"[^", b"x", true, "even unclosed"),
        (
            b"[ab",
            b"b",
            true,
            "an unclosed class ends with the pattern",
        ),
        (
            br"[\",
            br"\",
            true,
            "a last backslash is plain in a class too",
        ),
        (br"[\]]", b"]", true, "an escaped bracket does not close"),
        (b"[c-a]", b"b", true, "a backwards range is turned around"),
        (b"[a-", b"-", true, "a range needs a third byte"),
        (
            br"[\a-c]",
            b"b",
            false,
            "an escaped byte cannot begin a range",
        ),
        (br"[\a-c]", b"-", true, "so the dash is plain"),
        (b"[a-]", b"^", true, "a bracket can end a range"),
        (b"[a-]x", b"x", true, "and leaves the class open"),
        (br"[Z-\]", b"[", true, "a backslash can end a range"),
        (
            b"[a-\xff]",
            b"\0",
            true,
            "ranges are signed: this one is -1 to 97",
        ),
        (b"[a-\xff]", b"\xff", true, "its low end"),
        (b"[a-\xff]", b"b", false, "above it"),
        (b"[a-\xff]", b"\xfe", false, "below it"),
    ];
    for &(pattern, text, expected, why) in cases {
        check(pattern, text, expected, why);
    }
}

#[test]
fn a_match_may_use_a_thousand_runs_of_stars() {
    let cases = [
        ("*a".repeat(1000), true, "at the limit"),
        ("**a".repeat(1000), true, "a run counts once"),
        (
            "*a".repeat(1000) + "*",
            true,
            "a run at the very end is not counted",
        ),
        ("*a".repeat(1001), false, "past the limit"),
        (
            "*a".repeat(1001) + "*",
            false,
            "past the limit, with a last run",
        ),
    ];
    for (pattern, expected, why) in cases {
        check(pattern.as_bytes(), &[b'a'; 1100], expected, why);
    }
}

#[test]
fn long_near_misses_are_told_from_matches() {
    let miss = "a".repeat(30_000);
    let hit = format!("{miss}b");
    let bodies = [
        "a*".repeat(500),
        "a".repeat(10_000),
        r"\a".repeat(10_000),
        "a?[^b]".repeat(3_000),
        format!("[{}a]", "c".repeat(10_000)),
    ];
    for (row, body) in bodies.iter().enumerate() {
        for pattern in [format!("*{body}b"), format!("*{body}b*")] {
            assert!(
                !string_match(pattern.as_bytes(), miss.as_bytes()),
                "row {row}"
            );
            assert!(
                string_match(pattern.as_bytes(), hit.as_bytes()),
                "row {row}"
            );
        }
    }
}

/// The rules at their plainest, sharing no code with the matcher. It knows neither the rule for
/// the empty name nor the limit on stars.
fn model(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skip| model(rest, &text[skip..])),
        ([], _) | (_, []) => pattern.is_empty() && text.is_empty(),
        ([b'?', rest @ ..], [_, text @ ..]) => model(rest, text),
        ([b'[', class @ ..], [byte, text @ ..]) => {
            let negated = class.starts_with(b"^");
            let (listed, rest) = model_class(&class[usize::from(negated)..], *byte as i8);
            listed != negated && model(rest, text)
        }
        ([b'\\', plain, rest @ ..] | [plain, rest @ ..], [byte, text @ ..]) => {
            plain == byte && model(rest, text)
        }
    }
}

fn model_class(class: &[u8], byte: i8) -> (bool, &[u8]) {
    let (here, length) = match *class {
        [] => return (false, class),
        [b']', ..] => return (false, &class[1..]),
        [b'\\', plain, ..] => (plain as i8 == byte, 2),
        [a, b'-', b, ..] => {
            let a = a as i8;
            let b = b as i8;
            ((a..=b).contains(&byte) || (b..=a).contains(&byte), 3)
        }
        [plain, ..] => (plain as i8 == byte, 1),
    };
    let (later, rest) = model_class(&class[length..], byte);
    (here || later, rest)
}

fn random_bytes(rng: &mut Rng, alphabet: &[u8], length: usize) -> Vec<u8> {
    (0..length)
        .map(|_| alphabet[rng.usize(..alphabet.len())])
        .collect()
}

#[test]
fn short_patterns_of_any_syntax_agree_with_the_model() {
    let mut rng = Rng::with_seed(1);
    let mut matches = 0;
    for _ in 0..100_000 {
        let pattern_length = rng.usize(..9);
        let text_length = rng.usize(1..6);
        let pattern = random_bytes(&mut rng, b"aab***?[[]]^-\\\xff", pattern_length);
        let text = random_bytes(&mut rng, b"aaaabb*[]^-\\\0\xff", text_length);
        let expected = model(&pattern, &text);
        assert_eq!(
            string_match(&pattern, &text),
            expected,
            "{pattern:?} on {text:?}"
        );
        matches += usize::from(expected);
    }
    assert!(matches > 2_000, "only {matches} cases matched");
}

/// Mostly `a`, so that a segment matches a long way before it fails.
fn monotonous_text(rng: &mut Rng) -> Vec<u8> {
    let rarity = rng.usize(20..300);
    (0..rng.usize(400..1600))
        .map(|_| if rng.usize(..rarity) == 0 { 0xfe } else { b'a' })
        .collect()
}

/// A segment that describes `sample`, except for a slip now and then.
fn segment_like(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    // Plain bytes only, escapes too, or every kind of token: each has its own search.
    let kinds = [1, 2, 6, 6][rng.usize(..4)];
    let mut segment = Vec::new();
    for &byte in sample {
        let byte = if rng.usize(..2 * sample.len()) == 0 {
            0xfe
        } else {
            byte
        };
        match rng.usize(..kinds) {
            0 => segment.push(byte),
            1 => segment.extend([b'\\', byte]),
            2 => segment.push(b'?'),
            3 => segment.extend([b'[', byte, byte, b']']),
            4 => segment.extend([b'[', byte, b'-', b'0', b']']),
            _ => segment.extend([b'[', b'^', if byte == b'a' { 0xfe } else { b'a' }, b']']),
        }
    }
    segment
}

#[test]
fn long_segments_agree_with_the_model() {
    let mut rng = Rng::with_seed(2);
    let mut outcomes = [0, 0];
    for _ in 0..200 {
        let text = monotonous_text(&mut rng);
        let mut pattern = b"*".to_vec();
        for half in text.chunks_exact(text.len() / 2) {
            let width = rng.usize(1..150);
            let start = rng.usize(..=half.len() - width);
            pattern.extend(segment_like(&mut rng, &half[start..start + width]));
            pattern.push(b'*');
        }
        let expected = model(&pattern, &text);
        check(&pattern, &text, expected, "the model differs");
        outcomes[usize::from(expected)] += 1;
    }
    assert!(
        outcomes.iter().all(|&count| count > 20),
        "lopsided cases: {outcomes:?}"
    );
}

#[test]
fn the_sieve_finds_the_leftmost_match() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let text = monotonous_text(&mut rng);
        let width = [1, 63, 64, 65, 128, 129, rng.usize(1..400)][rng.usize(..7)];
        let start = if rng.bool() {
            text.len() - width
        } else {
            rng.usize(..text.len() - width)
        };
        let segment = segment_like(&mut rng, &text[start..start + width]);
        let expected = text
            .windows(width)
            .position(|window| model(&segment, window));
        assert_eq!(
            sieve::find(&segment, &text),
            expected,
            "{}",
            segment.escape_ascii()
        );
    }
}
