//! The real [`Host`]: this machine's clocks, this process, and the listeners.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};

use super::listeners::Listeners;
use super::tls::Connector;
use crate::config::Config;
use crate::host::{Host, Refusal, Reload, Usage};
use crate::time::Nanos;
use crate::{process, sys};

/// Whose process the server runs in.
#[derive(Clone, Copy)]
pub enum Role {
    /// Its own. It handles signals and the process's settings, and can count the heap's bytes.
    Standalone { heap_bytes: fn() -> usize },
    /// Another program's, which it leaves alone.
    Embedded,
}

pub struct Machine {
    pub started: Instant,
    pub role: Role,
    pub listeners: Rc<RefCell<Listeners>>,
    pub upstream_tls: Rc<RefCell<Option<Connector>>>,
}

impl Host for Machine {
    fn now(&self) -> Nanos {
        self.started.elapsed().as_nanos() as Nanos
    }

    fn unix_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn used_memory(&self) -> usize {
        match self.role {
            Role::Standalone { heap_bytes } => heap_bytes(),
            Role::Embedded => sys::resident_bytes(),
        }
    }

    fn available_memory(&self) -> usize {
        process::available_memory()
    }

    fn usage(&self) -> Usage {
        let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
        let cpu = getrusage(UsageWho::RUSAGE_SELF).ok();
        Usage {
            resident_bytes: sys::resident_bytes(),
            system_memory_bytes: sys::system_memory_bytes(),
            user_cpu: cpu.map(|cpu| duration(cpu.user_time())).unwrap_or_default(),
            system_cpu: cpu
                .map(|cpu| duration(cpu.system_time()))
                .unwrap_or_default(),
        }
    }

    fn reconfigure(&mut self, old: &Config, new: &Config, reload: Reload) -> Result<(), Refusal> {
        let connector = reload.upstream_tls.then(|| Connector::new(&new.upstream));
        let connector = connector.transpose().map_err(blame)?;
        self.reconfigure_serving(old, new, reload.tls)?;
        if let Some(connector) = connector {
            self.upstream_tls.replace(connector);
        }
        Ok(())
    }
}

impl Machine {
    /// The listeners and the process.
    fn reconfigure_serving(
        &self,
        old: &Config,
        new: &Config,
        reload_tls: bool,
    ) -> Result<(), Refusal> {
        let mut listeners = self.listeners.borrow_mut();
        let Role::Standalone { .. } = self.role else {
            return listeners.reconfigure(old, new, reload_tls);
        };
        let fit = process::fit_maxclients(new);
        if new.maxclients > fit.max(old.maxclients) {
            let reason =
                "The operating system is not able to handle the specified number of clients";
            return Err(("maxclients", format!("{reason}, try with {fit}")));
        }
        process::apply(old, new)?;
        listeners
            .reconfigure(old, new, reload_tls)
            .inspect_err(|_| _ = process::apply(new, old))
    }
}

/// Finds the setting that a connector's error is about.
fn blame(reason: String) -> Refusal {
    let files = ["upstream-tls-ca-cert-file", "upstream-tls-key-file"];
    let named = files.into_iter().find(|name| reason.contains(name));
    (named.unwrap_or("upstream-tls-cert-file"), reason)
}
