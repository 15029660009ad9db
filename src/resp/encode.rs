//! The two shapes from which every RESP value is built.

/// The version that a connection speaks. HELLO changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> usize {
        self as usize + 2
    }
}

/// Appends a type byte, a number and CRLF: an integer, or the start of a string or an aggregate.
#[inline(always)]
pub fn push_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    let digit = |value: usize| b'0' + value as u8;
    // Nearly all numbers are this short, and an array of fixed size is copied without a call.
    match number {
        0..10 => out.extend_from_slice(&[kind, digit(number), b'\r', b'\n']),
        10..100 => {
            out.extend_from_slice(&[kind, digit(number / 10), digit(number % 10), b'\r', b'\n']);
        }
        100..1000 => {
            let [hundreds, tens, ones] = [number / 100, number / 10 % 10, number % 10].map(digit);
            out.extend_from_slice(&[kind, hundreds, tens, ones, b'\r', b'\n']);
        }
        _ => push_long_header(out, kind, number),
    }
}

fn push_long_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Appends a bulk string.
#[inline(always)]
pub fn push_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    push_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}
