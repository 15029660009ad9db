//! Tells systemd when the server is ready and when it stops (`Type=notify`).

use std::env;

use log::warn;
use sd_notify::NotifyState;

use crate::config::{Config, Supervised};

/// Whether supervision is asked for, and systemd is listening.
pub fn is_supervised(config: &Config) -> bool {
    config.supervised != Supervised::No && env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn warn_if_absent(config: &Config) {
    if config.supervised == Supervised::Systemd && !is_supervised(config) {
        warn!("systemd supervision requested, but NOTIFY_SOCKET is not set");
    }
}

/// Reports that connections are being accepted.
pub fn notify_ready(config: &Config) {
    notify(
        config,
        &[
            NotifyState::Status("Ready to accept connections"),
            NotifyState::Ready,
        ],
    );
}

/// Reports that a shutdown has begun.
pub fn notify_stopping(config: &Config) {
    notify(config, &[NotifyState::Stopping]);
}

fn notify(config: &Config, states: &[NotifyState]) {
    if is_supervised(config)
        && let Err(error) = sd_notify::notify(states)
    {
        warn!("Can't notify systemd: {error}");
    }
}
