//! Opens the connections of one run.

use crate::audience::Audiences;
use crate::connection::Connection;
use crate::endpoint::Endpoint;
use crate::error::{Context, Result};
use crate::plan::{Plan, Target};
use crate::session::Session;

/// Standard streams, the poller and the resolver.
const SPARE_DESCRIPTORS: usize = 16;

pub struct Connections {
    pub publishers: Vec<Connection>,
    /// With every subscription confirmed.
    pub subscribers: Vec<Connection>,
}

pub fn connect_all(
    plan: &Plan,
    target: &Target,
    audiences: &Audiences,
    frame_bytes: usize,
) -> Result<Connections> {
    let workload = &plan.workload;
    reserve_descriptors(workload.publishers + workload.subscribers + SPARE_DESCRIPTORS)?;
    let connect = |endpoint: &Endpoint, channels: &[usize]| {
        let connection =
            Session::open(endpoint, &plan.dialler, frame_bytes).and_then(|mut session| {
                session.subscribe(workload, channels)?;
                session.into_connection()
            });
        connection.context(&endpoint.address)
    };
    let publisher = |_| connect(&target.publishers.endpoint, &[]);
    let subscriber = |index| connect(&target.subscribers.endpoint, &audiences.channels_of(index));
    Ok(Connections {
        publishers: (0..workload.publishers)
            .map(publisher)
            .collect::<Result<_>>()?,
        subscribers: (0..workload.subscribers)
            .map(subscriber)
            .collect::<Result<_>>()?,
    })
}

fn reserve_descriptors(needed: usize) -> Result<()> {
    let allowed = rlimit::increase_nofile_limit(needed as u64)
        .context("cannot raise the limit on open files")?;
    if allowed < needed as u64 {
        return Err(format!(
            "this load needs {needed} open files, but the hard limit is {allowed} (ulimit -Hn)"
        )
        .into());
    }
    Ok(())
}
