//! A blocking client that compares literal bytes, or reads whole values.

use std::fmt;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use super::eventually;
use super::extremes::patience;
use super::reply::{self, ReplyEnd};

/// A multibulk request.
pub fn request(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

/// What a RESP2 subscriber of `channel` is sent.
pub fn message(channel: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Vec<u8> {
    request(&[&b"message"[..], channel.as_ref(), payload.as_ref()])
}

/// A RESP value. Maps, sets and pushes are all lists, and every kind of string is text.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Error(String),
    List(Vec<Value>),
}

impl Value {
    #[track_caller]
    pub fn text(&self) -> &str {
        let Self::Text(text) = self else {
            panic!("{self:?} is no string")
        };
        text
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(integer) = self else {
            panic!("{self:?} is no integer")
        };
        *integer
    }

    #[track_caller]
    pub fn list(&self) -> &[Value] {
        let Self::List(items) = self else {
            panic!("{self:?} is no list")
        };
        items
    }

    /// The strings of a list.
    #[track_caller]
    pub fn texts(&self) -> Vec<&str> {
        self.list().iter().map(Self::text).collect()
    }

    /// The value under `key` in a map.
    #[track_caller]
    pub fn get(&self, key: &str) -> &Value {
        let pair = self.list().chunks(2).find(|pair| pair[0].text() == key);
        &pair.unwrap_or_else(|| panic!("{self:?} has no {key}"))[1]
    }
}

impl From<reply::Value<'_>> for Value {
    fn from(value: reply::Value) -> Self {
        let string = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match value {
            reply::Value::Null => Self::Null,
            reply::Value::Integer(integer) => Self::Integer(integer),
            reply::Value::Text(text) => Self::Text(string(text)),
            reply::Value::Error(text) => Self::Error(string(text)),
            aggregate => Self::List(aggregate.items().map(Self::from).collect()),
        }
    }
}

/// On one line, with a list in brackets.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => write!(out, "nil"),
            Self::Integer(integer) => write!(out, "{integer}"),
            Self::Text(text) => write!(out, "{text}"),
            Self::Error(text) => write!(out, "-{text}"),
            Self::List(items) => {
                write!(
                    out,
                    "[{}]",
                    Vec::from_iter(items.iter().map(Self::to_string)).join(" ")
                )
            }
        }
    }
}

pub struct Connection<S = TcpStream> {
    stream: BufReader<S>,
}

impl Connection {
    pub fn tcp(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(patience())).unwrap();
        socket.set_write_timeout(Some(patience())).unwrap();
        Self::over(socket)
    }

    /// Ends the connection with a reset, as when the client crashes.
    pub fn reset(mut self) {
        socket2::SockRef::from(&*self.stream())
            .set_linger(Some(Default::default()))
            .unwrap();
    }
}

impl<S: Read + Write> Connection<S> {
    pub fn over(stream: S) -> Self {
        Self {
            stream: BufReader::new(stream),
        }
    }

    pub fn stream(&mut self) -> &mut S {
        self.stream.get_mut()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// The next bytes are exactly `expected`.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) -> &mut Self {
        let (expected, mut seen) = (expected.as_ref(), Vec::new());
        while seen.len() < expected.len() && expected.starts_with(&seen) {
            let more = match self.stream.fill_buf() {
                Ok(more @ [_, ..]) => more,
                // A read with a timeout is not restarted, and other tests' children raise SIGCHLD.
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                end => {
                    eprintln!("The input ended with {end:?}");
                    break;
                }
            };
            let length = more.len().min(expected.len() - seen.len());
            seen.extend_from_slice(&more[..length]);
            self.stream.consume(length);
        }
        let show = |bytes: &[u8]| format!("{:.2000}", bytes.escape_ascii().to_string());
        assert!(
            seen == expected,
            "expected {}\n     got {}",
            show(expected),
            show(&seen)
        );
        self
    }

    /// Sends `line` as an inline command, and expects exactly `reply`.
    #[track_caller]
    pub fn check(&mut self, line: &str, reply: impl AsRef<[u8]>) -> &mut Self {
        self.send(format!("{line}\r\n")).expect(reply)
    }

    /// Sends `line` as an inline command, and reads one value.
    #[track_caller]
    pub fn call(&mut self, line: &str) -> Value {
        self.send(format!("{line}\r\n")).read()
    }

    /// Sends `line` as an inline command, and expects `+OK`.
    #[track_caller]
    pub fn ok(&mut self, line: &str) -> &mut Self {
        self.check(line, "+OK\r\n")
    }

    /// Sends `line` as an inline command, and expects an error that contains `part`.
    #[track_caller]
    pub fn refused(&mut self, line: &str, part: &str) -> &mut Self {
        let reply = self.call(line);
        assert!(
            matches!(&reply, Value::Error(text) if text.contains(part)),
            "{line}: {reply}"
        );
        self
    }

    /// Sends one of the subscribing commands, and reads a confirmation for each name.
    #[track_caller]
    pub fn join(&mut self, line: &str) -> &mut Self {
        let (verb, names) = line.split_once(' ').unwrap();
        self.send(format!("{line}\r\n"));
        for name in names.split(' ') {
            let confirmation = self.read();
            let expected = [verb.to_lowercase(), name.into()].map(Value::Text);
            assert_eq!(confirmation.list()[..2], expected);
        }
        self
    }

    /// It is still served, and nothing was waiting for it.
    #[track_caller]
    pub fn expect_quiet(&mut self) -> &mut Self {
        let reply = self.call("PING quiet").to_string();
        assert!(
            reply == "quiet" || reply == "[pong quiet]",
            "it was sent {reply:.2000}"
        );
        self
    }

    #[track_caller]
    pub fn id(&mut self) -> i64 {
        self.call("CLIENT ID").integer()
    }

    /// One field of the line that CLIENT LIST has for client `id`.
    #[track_caller]
    pub fn client_field(&mut self, id: i64, name: &str) -> String {
        let (line, prefix) = (
            self.call(&format!("CLIENT LIST ID {id}")),
            format!("{name}="),
        );
        let value = line
            .text()
            .split_whitespace()
            .find_map(|field| field.strip_prefix(&prefix));
        value
            .unwrap_or_else(|| panic!("{line:?} has no {name}"))
            .to_owned()
    }

    /// Waits until a field of INFO has this value.
    #[track_caller]
    pub fn await_info(&mut self, name: &str, value: impl fmt::Display) -> &mut Self {
        eventually(&format!("{name} is {value}"), || {
            self.info(name) == value.to_string()
        });
        self
    }

    /// One field of INFO that is a count.
    #[track_caller]
    pub fn count(&mut self, name: &str) -> usize {
        self.info(name).parse().unwrap()
    }

    /// One field of INFO.
    #[track_caller]
    pub fn info(&mut self, name: &str) -> String {
        // With pass-through, `all` would ask the upstream, which may be a script that is not told.
        let is_relays = name.starts_with("upstream_");
        let section = if is_relays { "upstream" } else { "all" };
        let info = self.call(&format!("INFO {section}"));
        let prefix = format!("{name}:");
        let value = info
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(&prefix));
        value
            .unwrap_or_else(|| panic!("INFO has no {name}"))
            .to_owned()
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        let mut bytes = Vec::new();
        let mut end = ReplyEnd::default();
        let mut scanned = 0;
        // A value ends with a line feed, so this never takes a part of the next.
        while !end.is_reached() {
            let length = self.stream.read_until(b'\n', &mut bytes).unwrap();
            assert!(
                length > 0,
                "the connection ended after {:.200}",
                bytes.escape_ascii().to_string()
            );
            scanned += end.scan(&bytes[scanned..]).unwrap();
        }
        reply::parse(&bytes).unwrap().value.into()
    }

    /// Waits for input, and returns whether neither that nor the end has come in time.
    pub fn stays_silent(&mut self) -> bool {
        let outcome = self.stream.fill_buf();
        outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Everything up to the end of the stream, and whether that was orderly and not a reset.
    #[track_caller]
    pub fn read_to_end(&mut self) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        let result = self.stream.read_to_end(&mut bytes);
        let timed_out = result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        assert!(!timed_out, "the connection stayed open");
        (bytes, result.is_ok())
    }

    /// The server closes the connection without sending anything more.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.read_to_end().0.escape_ascii().to_string(), "");
    }
}
