//! A small server that misbehaves in one known way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub const PASSWORD: &str = "sesame";
const PAUSE: Duration = Duration::from_millis(300);

/// What a mock does wrong. A number says to which publish, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Lose(u32),
    LoseAll,
    Repeat(u32),
    SwapWithNext(u32),
    Damage(u32),
    Pause(u32),
    /// Takes 10 ms over every publish.
    Crawl,
    Stall(u32),
    Refuse(u32),
    CutSubscribers(u32),
    WantPassword,
    Silence,
}

/// A broker that knows channels, and patterns as far as the benchmark uses them.
pub struct Mock {
    fault: Fault,
    pub subscriptions: Vec<(Vec<u8>, Arc<TcpStream>)>,
    pub published: u32,
    held_back: Vec<u8>,
}

impl Mock {
    pub fn new(fault: Fault) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            fault,
            subscriptions: Vec::new(),
            published: 0,
            held_back: Vec::new(),
        }))
    }

    fn execute(
        &mut self,
        argv: &[Vec<u8>],
        client: &Arc<TcpStream>,
        logged_in: &mut bool,
    ) -> io::Result<Vec<u8>> {
        Ok(match &argv[0][..] {
            _ if self.fault == Fault::Silence => Vec::new(),
            b"AUTH" if argv[1] == PASSWORD.as_bytes() => {
                *logged_in = true;
                b"+OK\r\n".into()
            }
            b"AUTH" => b"-WRONGPASS invalid password\r\n".into(),
            _ if self.fault == Fault::WantPassword && !*logged_in => {
                b"-NOAUTH Authentication required.\r\n".into()
            }
            b"PING" => b"+PONG\r\n".into(),
            b"INFO" | b"HELLO" => b"-ERR unknown command\r\n".into(),
            b"PUBLISH" => self.publish(&argv[1], argv[2].clone())?.into(),
            subscribe => {
                self.subscriptions.push((argv[1].clone(), client.clone()));
                [
                    b"*3\r\n",
                    &bulks(&[&subscribe.to_ascii_lowercase(), &argv[1]])[..],
                    b":1\r\n",
                ]
                .concat()
            }
        })
    }

    fn publish(&mut self, channel: &[u8], mut payload: Vec<u8>) -> io::Result<&'static str> {
        self.published += 1;
        let mut payloads = vec![payload.clone()];
        match self.fault {
            Fault::LoseAll => payloads.clear(),
            Fault::Lose(n) if n == self.published => payloads.clear(),
            Fault::Repeat(n) if n == self.published => payloads.push(payload),
            Fault::SwapWithNext(n) if n == self.published => self.held_back = payloads.remove(0),
            Fault::SwapWithNext(n) if n + 1 == self.published => {
                payloads.push(self.held_back.clone())
            }
            Fault::Damage(n) if n == self.published => {
                payload.pop();
                payloads = vec![payload];
            }
            Fault::Pause(n) if n == self.published => thread::sleep(PAUSE),
            Fault::Crawl => thread::sleep(Duration::from_millis(10)),
            Fault::Stall(n) if n <= self.published => return Ok(""),
            Fault::Refuse(n) if n == self.published => {
                return Ok("-NOPERM No permissions to access a channel\r\n");
            }
            Fault::CutSubscribers(n) if n == self.published => {
                self.subscriptions
                    .drain(..)
                    .try_for_each(|(_, socket)| socket.shutdown(Shutdown::Both))?;
            }
            _ => {}
        }
        for payload in &payloads {
            for (name, socket) in &self.subscriptions {
                let mut parts = name
                    .split(|&byte| byte == b'.')
                    .zip(channel.split(|&byte| byte == b'.'));
                let frame = if name == channel {
                    [b"*3\r\n", &bulks(&[b"message", channel, payload])[..]].concat()
                } else if parts.all(|(wanted, part)| wanted == b"*" || wanted == part) {
                    [
                        b"*4\r\n",
                        &bulks(&[b"pmessage", name, channel, payload])[..],
                    ]
                    .concat()
                } else {
                    continue;
                };
                // The subscribers of an earlier round are gone.
                _ = (&**socket).write_all(&frame);
            }
        }
        Ok(":1\r\n")
    }
}

fn bulks(strings: &[&[u8]]) -> Vec<u8> {
    strings
        .iter()
        .flat_map(|string| [format!("${}\r\n", string.len()).as_bytes(), string, b"\r\n"].concat())
        .collect()
}

fn read_length(reader: &mut impl BufRead) -> io::Result<usize> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    line.trim_start_matches(['*', '$'])
        .trim_end()
        .parse()
        .map_err(io::Error::other)
}

fn serve(mock: &Mutex<Mock>, client: &Arc<TcpStream>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut reader, mut writer, mut logged_in) = (BufReader::new(&**client), &**client, false);
    loop {
        let mut argv = vec![Vec::new(); read_length(&mut reader)?];
        for argument in &mut argv {
            argument.resize(read_length(&mut reader)?, 0);
            reader.read_exact(argument)?;
            reader.read_exact(&mut [0; 2])?;
        }
        let mut mock = mock.lock().unwrap();
        writer.write_all(&mock.execute(&argv, client, &mut logged_in)?)?;
    }
}

/// Serves a mock on a new port until the tests end.
pub fn listen(mock: &Arc<Mutex<Mock>>) -> u16 {
    let (listener, mock) = (TcpListener::bind("127.0.0.1:0").unwrap(), mock.clone());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mock = mock.clone();
            thread::spawn(move || serve(&mock, &Arc::new(client)));
        }
    });
    port
}

pub fn start(fault: Fault) -> u16 {
    listen(&Mock::new(fault))
}
