//! The CPU time of other processes: user and kernel time of all threads.

use std::time::Duration;

use crate::error::{Context, Result};

/// What each process has used since it started.
pub fn times(pids: &[i32]) -> Result<Vec<Duration>> {
    let time = |&pid: &i32| {
        used_by(pid).context(format_args!("cannot read the CPU time of process {pid}"))
    };
    pids.iter().map(time).collect()
}

/// Counted in nanoseconds.
#[cfg(not(target_os = "macos"))]
fn used_by(pid: i32) -> Result<Duration> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid))?;
    Ok(clock.now()?.into())
}

/// Counted in milliseconds, as macOS lends no clock of another process.
#[cfg(target_os = "macos")]
fn used_by(pid: i32) -> Result<Duration> {
    use sysinfo::{Pid, ProcessesToUpdate, System};

    let pid = Pid::from_u32(pid.cast_unsigned());
    let mut system = System::new();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    let process = system.process(pid).ok_or("no such process")?;
    Ok(Duration::from_millis(process.accumulated_cpu_time()))
}
