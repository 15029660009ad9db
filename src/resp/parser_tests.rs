//! The parser against a naive model that sees all the input at once and keeps no state.

use super::{Limits, Parsed, Parser, ProtocolError, parse_integer};
use crate::split_args::split_args;

const LIMITS: Limits = Limits {
    max_bulk_len: 2000,
    authenticated: true,
};

type Request = Vec<Vec<u8>>;
/// The whole requests, and the error that ended them.
type Seen = (Vec<Request>, Option<ProtocolError>);

/// Feeds `input` in pieces of the sizes that `piece` chooses.
fn parse_in_pieces(input: &[u8], limits: Limits, mut piece: impl FnMut() -> usize) -> Seen {
    let mut parser = Parser::default();
    let mut requests = Vec::new();
    let mut start = 0;
    let mut end = 0;
    loop {
        match parser.parse(&input[start..end], limits) {
            Ok(Parsed::Request) => {
                let argv = parser.argv(&input[start..end]);
                requests.push(argv.from(0).map(<[u8]>::to_vec).collect());
                start += parser.reset();
            }
            Ok(Parsed::Incomplete) if end < input.len() => end = input.len().min(end + piece()),
            Ok(Parsed::Incomplete) => return (requests, None),
            Err(error) => return (requests, Some(error)),
        }
    }
}

fn model(mut input: &[u8]) -> Seen {
    let mut requests = Vec::new();
    loop {
        match model_request(&mut input) {
            Ok(request) => requests.push(request),
            Err(error) => return (requests, error),
        }
    }
}

/// `Err(None)` is an unfinished request.
fn model_request(input: &mut &[u8]) -> Result<Request, Option<ProtocolError>> {
    fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Option<ProtocolError>> {
        input.split_off(..length).ok_or(None)
    }
    fn line<'a>(
        input: &mut &'a [u8],
        end: u8,
        more: usize,
    ) -> Result<&'a [u8], Option<ProtocolError>> {
        let at = input.iter().position(|&byte| byte == end).ok_or(None)?;
        Ok(&take(input, at + 1 + more)?[..=at])
    }
    let invalid = |reason| Some(ProtocolError::Invalid(reason));
    let number = |line: &[u8]| parse_integer(&line[1..line.len() - 1]);

    if input.first() != Some(&b'*') {
        let line = line(input, b'\n', 0)?;
        let line = line
            .strip_suffix(b"\r\n")
            .unwrap_or(&line[..line.len() - 1]);
        return split_args(line).map_err(|_| invalid("unbalanced quotes in request"));
    }
    let count = number(line(input, b'\r', 1)?).filter(|&count| count <= i32::MAX.into());
    let mut request = Vec::new();
    for _ in 0..count.ok_or(invalid("invalid multibulk length"))? {
        let header = line(input, b'\r', 1)?;
        if header[0] != b'$' {
            return Err(Some(ProtocolError::ExpectedBulk(header[0])));
        }
        let length = number(header).filter(|length| (0..=2000).contains(length));
        let length = length.ok_or(invalid("invalid bulk length"))? as usize;
        request.push(take(input, length + 2)?[..length].to_vec());
    }
    Ok(request)
}

#[test]
fn any_input_in_any_pieces_parses_as_the_model_says() {
    let mut random = fastrand::Rng::with_seed(3);
    let noise = b"*$\r\n\"'\\ -019x\0";
    let mut errors = 0;
    let mut requests = 0;
    for _ in 0..3000 {
        let mut input = Vec::new();
        for _ in 0..4 {
            let count = random.usize(..4);
            input.extend(format!("*{count}\r\n").bytes());
            for _ in 0..count {
                let length = random.choice([0, 1, 9, 10, 99, 100, 999, 1000]).unwrap();
                input.extend(format!("${length}\r\n{}\r\n", "v".repeat(length)).bytes());
            }
            input.extend(
                random
                    .choice(["", "PING\n", "a \"b\\n\" 'c'\r\n"])
                    .unwrap()
                    .bytes(),
            );
        }
        let structure: Vec<_> = (0..input.len()).filter(|&at| input[at] != b'v').collect();
        for _ in 0..random.usize(..3) {
            input[*random.choice(&structure).unwrap()] = *random.choice(noise).unwrap();
        }
        let expected = model(&input);
        let largest = random.choice([1, 7, 5000]).unwrap();
        let seen = parse_in_pieces(&input, LIMITS, || random.usize(1..=largest));
        assert_eq!(seen, expected, "{}", input.escape_ascii());
        errors += usize::from(seen.1.is_some());
        requests += seen.0.len();
    }
    assert!(
        errors > 500 && requests > 5000,
        "{errors} errors, {requests} requests"
    );
}

#[test]
fn limits_refuse_before_the_data_comes() {
    let stranger = Limits {
        max_bulk_len: 1 << 20,
        authenticated: false,
    };
    let endless = "1".repeat(65_537);
    let cases = [
        ("*1\r\n$2001\r\n".to_owned(), LIMITS, "invalid bulk length"),
        (
            "*2147483648\r\n".to_owned(),
            LIMITS,
            "invalid multibulk length",
        ),
        (
            "*11\r\n".to_owned(),
            stranger,
            "unauthenticated multibulk length",
        ),
        (
            "*1\r\n$16385\r\n".to_owned(),
            stranger,
            "unauthenticated bulk length",
        ),
        (endless.clone(), LIMITS, "too big inline request"),
        (format!("*{endless}"), LIMITS, "too big mbulk count string"),
        (
            format!("*1\r\n${endless}"),
            LIMITS,
            "too big bulk count string",
        ),
    ];
    for (input, limits, reason) in cases {
        let (_, error) = parse_in_pieces(input.as_bytes(), limits, || 1);
        assert_eq!(error, Some(ProtocolError::Invalid(reason)));
    }
}

#[test]
fn declared_sizes_reserve_nothing() {
    let mut parser = Parser::default();
    let limits = Limits {
        max_bulk_len: 1 << 30,
        ..LIMITS
    };
    assert_eq!(
        parser.parse(b"*2000000000\r\n$500000000\r\n", limits),
        Ok(Parsed::Incomplete)
    );
    assert_eq!(parser.capacity(), 0);
}
