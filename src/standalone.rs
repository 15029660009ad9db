//! The server as a program: from its arguments to its exit status (Redis: `main`).

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use ae::EventLoop;
use log::{error, info, warn};

use crate::config::{self, Config, Invocation};
use crate::process::{self, PidFile};
use crate::reactor::{Reactor, Role};
use crate::server::REDIS_VERSION;
use crate::sys;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All of `aecast-server` but its allocator, whose live bytes `heap_bytes` counts.
pub fn main(heap_bytes: fn() -> usize) -> ExitCode {
    run(heap_bytes).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(heap_bytes: fn() -> usize) -> Result<(), Box<dyn Error>> {
    let text = match config::from_args(std::env::args_os().skip(1))? {
        Invocation::Help => config::help(),
        Invocation::ManPage => config::man_page(),
        Invocation::Version => format!("aecast-server v={VERSION} redis_version={REDIS_VERSION}\n"),
        Invocation::Serve(config) => {
            sys::tune_allocator();
            process::enter(&config)?;
            // A daemon has no standard error, so the log file has to tell.
            let has_logfile = config.logfile.is_some();
            return serve(*config, Role::Standalone { heap_bytes }).inspect_err(|failure| {
                if has_logfile {
                    error!("{failure}");
                }
            });
        }
    };
    // A reader that stops early, such as `head`, is no failure.
    _ = io::stdout().write_all(text.as_bytes());
    Ok(())
}

fn serve(mut config: Config, role: Role) -> Result<(), Box<dyn Error>> {
    let wanted = config.maxclients;
    config.maxclients = process::fit_maxclients(wanted);
    if config.maxclients == 0 {
        return Err(
            "The limit on open files leaves no room for a client: raise 'ulimit -n'".into(),
        );
    }
    let mut event_loop = EventLoop::new()?;
    let mut reactor = Reactor::start(&mut event_loop, config, role)?;

    let config = reactor.config();
    info!("aecast {VERSION} has started, compatible with Redis {REDIS_VERSION}");
    if config.maxclients < wanted {
        let fit = config.maxclients;
        warn!(
            "maxclients is lowered from {wanted} to {fit} to fit the limit on open files (ulimit -n)"
        );
    }
    if !config.ignored().is_empty() {
        info!(
            "These settings have no effect in aecast: {}",
            config.ignored().join(", ")
        );
    }
    if config.leaves_backlogs_unbounded() {
        warn!(
            "maxmemory does not bound subscribers' backlogs: set maxmemory-clients too, such as to 50%"
        );
    }
    let _pid_file = PidFile::create(config);
    process::notify_ready(config);
    reactor.run(&mut event_loop)?;
    warn!("aecast is ready to exit, bye bye...");
    Ok(())
}
