//! Tells systemd when the server is ready and when it stops (`Type=notify`, sd_notify(3)).

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::{env, io};

use log::warn;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{Config, Supervised};

/// The name of systemd's socket, if supervision is asked for and systemd is listening.
fn socket_name(config: &Config) -> Option<OsString> {
    env::var_os("NOTIFY_SOCKET").filter(|_| config.supervised != Supervised::No)
}

/// A supervisor would take the exit of the process that it started for a failure.
pub fn runs_in_background(config: &Config) -> bool {
    config.daemonize && socket_name(config).is_none()
}

pub fn warn_if_absent(config: &Config) {
    if config.supervised == Supervised::Systemd && socket_name(config).is_none() {
        warn!("systemd supervision requested, but NOTIFY_SOCKET is not set");
    }
}

/// Reports that connections are being accepted.
pub fn notify_ready(config: &Config) {
    notify(config, "STATUS=Ready to accept connections\nREADY=1\n");
}

/// Reports that a shutdown has begun.
pub fn notify_stopping(config: &Config) {
    notify(config, "STOPPING=1\n");
}

fn notify(config: &Config, notice: &str) {
    if let Some(name) = socket_name(config)
        && let Err(error) = send(name, notice)
    {
        warn!("Can't notify systemd: {error}");
    }
}

fn send(name: OsString, notice: &str) -> io::Result<()> {
    let mut name = name.into_vec();
    // An abstract socket's name begins with a NUL, which a variable cannot hold.
    if let Some(first @ b'@') = name.first_mut() {
        *first = 0;
    }
    let address = SockAddr::unix(OsString::from_vec(name))?;
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    socket.send_to(notice.as_bytes(), &address)?;
    Ok(())
}
