//! The CPU time of other processes: user and kernel time of all threads, counted in nanoseconds.

use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::error::{Context, Result};

/// What each process has used since it started.
pub fn times(pids: &[i32]) -> Result<Vec<Duration>> {
    let time = |&pid: &i32| {
        let time = clock_getcpuclockid(Pid::from_raw(pid)).and_then(|clock| clock.now());
        time.map(Duration::from)
            .context(format_args!("cannot read the CPU time of process {pid}"))
    };
    pids.iter().map(time).collect()
}
