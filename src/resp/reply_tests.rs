use super::reply::{ReplyEnd, Unreadable, Value, parse};

const NESTED: &[u8] =
    b"%3\r\n+a\r\n*2\r\n:-7\r\n~1\r\n_\r\n$4\r\nmode\r\n$4\r\nx\r\ny\r\n+n\r\n$-1\r\n";
const WITH_ATTRIBUTES: &[u8] =
    b"|1\r\n+k\r\n|0\r\n*1\r\n:1\r\n|0\r\n>2\r\n|1\r\n+ttl\r\n:3\r\n$1\r\na\r\n:2\r\n";

#[test]
fn a_value_is_incomplete_until_its_last_byte() {
    for bytes in [NESTED, WITH_ATTRIBUTES] {
        for cut in 0..bytes.len() {
            assert_eq!(parse(&bytes[..cut]), Err(Unreadable::Incomplete), "{cut}");
        }
        let longer = [bytes, b"+next"].concat();
        assert_eq!(parse(&longer).unwrap().length, bytes.len());
    }
    let mode = parse(NESTED).unwrap().value.field("mode");
    assert_eq!(mode, Some(b"x\r\ny".as_slice()));
}

#[test]
fn attributes_are_stepped_over_at_any_depth() {
    let Value::Push(items) = parse(WITH_ATTRIBUTES).unwrap().value else {
        panic!("it is a push");
    };
    assert_eq!(
        Vec::from_iter(items),
        [Value::Text(b"a"), Value::Integer(2)]
    );
}

#[test]
fn the_end_is_found_however_the_bytes_are_cut() {
    for reply in [NESTED, WITH_ATTRIBUTES, b"$0\r\n\r\n", b"*0\r\n"] {
        let stream = [reply, b"+next\r\n"].concat();
        for piece in 1..stream.len() {
            let mut end = ReplyEnd::default();
            let mut scanned = 0;
            for arrived in (0..stream.len() + piece).step_by(piece) {
                let arrived = arrived.min(stream.len());
                scanned += end.scan(&stream[scanned..arrived]).unwrap();
                assert_eq!(end.is_reached(), arrived >= reply.len());
            }
            assert_eq!(scanned, reply.len(), "in pieces of {piece}");
        }
    }
}

#[test]
fn a_string_of_any_size_is_scanned_as_it_comes() {
    let mebibyte = vec![b'\n'; 1 << 20];
    let mut end = ReplyEnd::default();
    end.scan(format!("${}\r\n", 5000 * mebibyte.len()).as_bytes())
        .unwrap();
    for _ in 0..5000 {
        assert_eq!(end.scan(&mebibyte), Ok(mebibyte.len()));
    }
    assert_eq!(end.scan(b"\r\n:1\r\n"), Ok(2));
    assert!(end.is_reached());
}

#[test]
fn a_status_of_any_length_is_scanned_as_it_comes() {
    let mut end = ReplyEnd::default();
    assert_eq!(end.scan(b"+"), Ok(1));
    assert_eq!(end.scan(&vec![b'x'; 1 << 20]), Ok(1 << 20));
    assert_eq!(end.scan(b"\r\n:1\r\n"), Ok(2));
    assert!(end.is_reached());
}

#[test]
fn a_push_is_told_from_a_reply_by_its_header() {
    let cases: [(&[u8], _); 7] = [
        (b">3\r\n", Some(true)),
        (b">3\r", None),
        (b"$314572800\r\nabc", Some(false)),
        (b"*1\r\n>0\r\n", Some(false)),
        (b"|1\r\n+key\r\n>0\r\n", None),
        (WITH_ATTRIBUTES, Some(true)),
        (NESTED, Some(false)),
    ];
    for (bytes, expected) in cases {
        let mut end = ReplyEnd::default();
        end.scan(bytes).unwrap();
        assert_eq!(end.is_push(), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn what_is_not_resp_is_refused() {
    let endless = "+".repeat(64 * 1024);
    let cases = [
        "HTTP/1.1 400\r\n",
        "\r\n",
        ":1\n",
        ":x\r\n",
        "$-2\r\n",
        "$1\r\nabc\r\n",
        "$9999999999\r\n",
        "*9999999\r\n",
        "%18446744073709551615\r\n",
        "*3\r\n*18446744073709551615\r\n",
        &endless,
    ];
    for text in cases {
        let parsed = parse(text.as_bytes());
        assert_eq!(parsed, Err(Unreadable::Malformed), "{text:.20}");
    }
}
