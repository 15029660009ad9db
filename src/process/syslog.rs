//! A copy of the log for the system's logger (`syslog-enabled`).

use std::cell::Cell;
use std::ffi::CStr;

use log::{Level, Record};
use nix::syslog::{Facility, Priority, Severity, syslog};

use crate::config::SyslogConfig;
use crate::sys;

// Only the thread of the event loop logs.
thread_local! {
    /// `None` while syslog is off.
    static FACILITY: Cell<Option<Facility>> = const { Cell::new(None) };
    static IDENT: Cell<Option<&'static CStr>> = const { Cell::new(None) };
}

pub fn configure(config: &SyslogConfig) {
    FACILITY.set(config.enabled.then_some(config.facility));
    if config.enabled && IDENT.get() != Some(&config.ident) {
        // The C library keeps the pointer. The name is short, and hardly ever changes.
        let ident = Box::leak(config.ident.clone().into_boxed_c_str());
        IDENT.set(Some(ident));
        sys::set_syslog_ident(ident);
    }
}

/// Sends one line. As in Redis, it is lost in silence if no logger listens.
pub fn copy(record: &Record) {
    let Some(facility) = FACILITY.get() else {
        return;
    };
    let severity = match record.level() {
        Level::Trace => Severity::LOG_DEBUG,
        Level::Debug => Severity::LOG_INFO,
        Level::Info => Severity::LOG_NOTICE,
        Level::Warn | Level::Error => Severity::LOG_WARNING,
    };
    _ = syslog(
        Priority::new(severity, facility),
        &record.args().to_string(),
    );
}
