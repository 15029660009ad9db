//! The server as a program: from its arguments to its exit status (Redis: `main`).

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use ae::EventLoop;
use log::{error, info, warn};

use crate::config::{self, Bound, Config, Invocation};
use crate::process::{self, PidFile};
use crate::reactor::{self, Reactor, Role};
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
    let role = Role::Standalone { heap_bytes };
    let text = match config::from_args(std::env::args_os().skip(1))? {
        Invocation::Help => config::help(),
        Invocation::ManPage => config::man_page(),
        Invocation::Version => format!("aecast-server v={VERSION} redis_version={REDIS_VERSION}\n"),
        Invocation::Check(config) => {
            check(*config, role)?;
            "The configuration is valid\n".into()
        }
        Invocation::HealthCheck(config) => {
            let health = reactor::check_health(&config);
            health.map_err(|error| format!("The server does not answer: {error}"))?;
            "The server answers\n".into()
        }
        Invocation::Serve(config) => {
            sys::tune_allocator();
            process::enter(&config)?;
            // A daemon has no standard error, so the logs have to tell.
            let logs_elsewhere = config.logfile.is_some() || config.syslog.enabled;
            return serve(*config, role).inspect_err(|failure| {
                if logs_elsewhere {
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
    let wanted_clients = fit_maxclients(&mut config)?;
    let mut event_loop = EventLoop::new()?;
    let mut reactor = Reactor::start(&mut event_loop, config, role)?;

    let config = reactor.config();
    info!("aecast {VERSION} has started, compatible with Redis {REDIS_VERSION}");
    log_bounds(config);
    remark_on(config, wanted_clients);
    let _pid_file = PidFile::create(config);
    process::notify_ready(config);
    reactor.run(&mut event_loop)?;
    warn!("aecast is ready to exit, bye bye...");
    Ok(())
}

/// The steps of a start, short of those that would change anything outside this process.
fn check(mut config: Config, role: Role) -> Result<(), Box<dyn Error>> {
    process::rehearse(&config)?;
    let wanted_clients = fit_maxclients(&mut config)?;
    Reactor::check(config.clone(), role)?;
    remark_on(&config, wanted_clients);
    Ok(())
}

/// Lowers `maxclients` if it has to, and returns what it was.
fn fit_maxclients(config: &mut Config) -> Result<usize, &'static str> {
    match process::fit_maxclients(config) {
        0 => Err("The limit on open files leaves no room for a client: raise 'ulimit -n'"),
        fit => Ok(std::mem::replace(&mut config.maxclients, fit)),
    }
}

fn log_bounds(config: &Config) {
    let size = |bytes: usize| match bytes {
        0 => "none".into(),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)).replace(".0 ", " "),
    };
    let describe = |bound: &Bound| format!("{} {}", bound.name, size(bound.bytes));
    let bounds = Vec::from_iter(config.bounds().iter().map(describe));
    let limit = size(config.memory_limit_bytes());
    info!("Memory limit: {limit}. Bounds: {}", bounds.join(", "));
}

/// Logs where the settings do less than they seem to say.
fn remark_on(config: &Config, wanted_clients: usize) {
    if config.maxclients < wanted_clients {
        warn!(
            "maxclients is lowered from {wanted_clients} to {} to fit the limit on open files \
             (ulimit -n)",
            config.maxclients
        );
    }
    if config.upstream.passthrough && !config.upstream.passes_through() {
        warn!("'upstream-passthrough' has no effect without 'upstream'");
    }
    if !config.skipped_modules.is_empty() {
        warn!(
            "aecast stores no data, so these modules are skipped: {}",
            config.skipped_modules.join(", ")
        );
    }
    if !config.ignored().is_empty() {
        let names = config.ignored().join(", ");
        info!("These settings have no effect in aecast: {names}");
    }
}
