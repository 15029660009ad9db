//! Starts a server inside this program, passes a message through it, and stops it:
//! `cargo run --example embed`. In a test, hand [`Embedded::address`] to your Redis client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use aecast::Embedded;

fn main() -> io::Result<()> {
    let server = Embedded::start()?;
    println!("listening on redis://{}", server.address());

    let mut subscriber = BufReader::new(TcpStream::connect(server.address())?);
    subscriber.get_mut().write_all(b"SUBSCRIBE news\r\n")?;
    last_of_lines(&mut subscriber, 6)?;

    let mut publisher = TcpStream::connect(server.address())?;
    publisher.write_all(b"PUBLISH news hello\r\nQUIT\r\n")?;
    publisher.read_to_end(&mut Vec::new())?;
    println!("received {}", last_of_lines(&mut subscriber, 7)?);

    server.stop()
}

/// A confirmation is six lines of RESP and a message is seven. The payload comes last.
fn last_of_lines(reader: impl BufRead, lines: usize) -> io::Result<String> {
    reader
        .lines()
        .nth(lines - 1)
        .ok_or(io::ErrorKind::UnexpectedEof)?
}
