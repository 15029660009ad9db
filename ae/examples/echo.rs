//! A UDP echo server that reports each second and stops after ten.
//!
//! Run `cargo run -p aecast-ae --example echo`, then `nc -u 127.0.0.1 PORT`.

use std::time::Duration;

use ae::{EventLoop, Handler, Interest, Ready, TimerId, Token};
use mio::net::UdpSocket;

const SECOND: Duration = Duration::from_secs(1);

struct Echo {
    socket: UdpSocket,
    echoed: u64,
    seconds_left: u32,
}

impl Handler for Echo {
    fn file_event(&mut self, _: &mut EventLoop, _: Token, _: Ready) {
        // The event will not come again for what is already waiting, so take it all.
        let mut datagram = [0; 2048];
        while let Ok((length, sender)) = self.socket.recv_from(&mut datagram) {
            self.echoed += u64::from(self.socket.send_to(&datagram[..length], sender).is_ok());
        }
    }

    fn time_event(&mut self, event_loop: &mut EventLoop, _: TimerId) -> Option<Duration> {
        self.seconds_left -= 1;
        println!("{} echoed, {} s left", self.echoed, self.seconds_left);
        if self.seconds_left == 0 {
            event_loop.stop();
        }
        Some(SECOND)
    }
}

fn main() -> std::io::Result<()> {
    let mut event_loop = EventLoop::new()?;
    let mut socket = UdpSocket::bind(([127, 0, 0, 1], 0).into())?;
    println!("listening on {}", socket.local_addr()?);
    event_loop
        .file_events()
        .create(&mut socket, Token(0), Interest::READABLE)?;
    event_loop.create_time_event(SECOND);
    event_loop.run(&mut Echo {
        socket,
        echoed: 0,
        seconds_left: 10,
    })
}
