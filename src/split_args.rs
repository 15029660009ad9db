//! Splits a line into words, with quotes and escapes (Redis: `sdssplitargs`).
//!
//! Inline commands and the lines of a configuration file share this syntax.

/// A quote was left open, or its end was not followed by white space.
#[derive(Debug, PartialEq, Eq)]
pub struct UnbalancedQuotes;

/// The words of `line`.
pub fn split_args(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut rest = line;
    let mut words = Vec::new();
    let mut word = Vec::new();
    while next_word(&mut rest, &mut word)? {
        words.push(std::mem::take(&mut word));
    }
    Ok(words)
}

/// Moves the first word of `line`, unescaped, to the end of `out`. Returns whether there was one.
pub fn next_word(line: &mut &[u8], out: &mut Vec<u8>) -> Result<bool, UnbalancedQuotes> {
    let Some(start) = line.iter().position(|&byte| !is_space(byte)) else {
        return Ok(false);
    };
    let rest = &line[start..];
    // A vertical tab or form feed is skipped between words but does not end one.
    let ends_plain = |byte: &u8| matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b'"' | b'\'');
    let (plain, rest) = rest.split_at(rest.iter().position(ends_plain).unwrap_or(rest.len()));
    out.extend_from_slice(plain);
    *line = match rest {
        [quote @ (b'"' | b'\''), inside @ ..] => unquote(*quote, inside, out)?,
        _ => rest,
    };
    Ok(true)
}

/// Reads up to the closing `quote`, and returns what follows it.
fn unquote<'a>(
    quote: u8,
    mut rest: &'a [u8],
    out: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    loop {
        let (byte, length) = match (quote, rest) {
            (_, []) => return Err(UnbalancedQuotes),
            (b'"', [b'\\', escaped, after @ ..]) => unescape(*escaped, after),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, after @ ..]) if *byte == quote => {
                let ends_word = after.first().is_none_or(|&next| is_space(next));
                return if ends_word {
                    Ok(after)
                } else {
                    Err(UnbalancedQuotes)
                };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        out.push(byte);
        rest = &rest[length..];
    }
}

/// The byte that a backslash and `escaped` stand for, and the length of the whole escape.
fn unescape(escaped: u8, after: &[u8]) -> (u8, usize) {
    let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
    match (escaped, digit(0), digit(1)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
        (b'n', ..) => (b'\n', 2),
        (b'r', ..) => (b'\r', 2),
        (b't', ..) => (b'\t', 2),
        (b'b', ..) => (0x08, 2),
        (b'a', ..) => (0x07, 2),
        (other, ..) => (other, 2),
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Appends `word` in double quotes, as printable ASCII that [`split_args`] reads back
/// (Redis: `sdscatrepr`).
pub fn push_quoted(out: &mut Vec<u8>, word: &[u8]) {
    out.push(b'"');
    for &byte in word {
        match byte {
            0x07 => out.extend_from_slice(b"\\a"),
            0x08 => out.extend_from_slice(b"\\b"),
            b'\'' => out.push(byte),
            _ => out.extend(byte.escape_ascii()),
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_follow_the_rules_of_redis() {
        let cases: [(&str, Option<&[&str]>); 11] = [
            (" \t\r", Some(&[])),
            ("a\rb \x0c\x0bc d\x0ce", Some(&["a", "b", "c", "d\x0ce"])),
            (r#"a"b c" '' """#, Some(&["ab c", "", ""])),
            (r#""\n\x41\xg\q\"""#, Some(&["\nAxgq\""])),
            (r"'a\'b\n'", Some(&[r"a'b\n"])),
            (r"a\nb", Some(&[r"a\nb"])),
            ("a\0b", Some(&["a\0b"])),
            ("it's", None),
            (r#""a"b"#, None),
            (r#""a\""#, None),
            (r#""a\"#, None),
        ];
        for (line, expected) in cases {
            let expected =
                expected.map(|words| words.iter().map(|w| w.as_bytes().to_vec()).collect());
            assert_eq!(split_args(line.as_bytes()).ok(), expected, "{line:?}");
        }
    }

    #[test]
    fn every_byte_survives_quoting() {
        let word = Vec::from_iter(0..=255);
        let mut line = Vec::new();
        push_quoted(&mut line, &word);
        assert!(line.iter().all(|byte| (b' '..=b'~').contains(byte)));
        assert_eq!(split_args(&line), Ok(vec![word]));
    }
}
