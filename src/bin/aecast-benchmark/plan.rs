//! What is to be measured: the flags, checked against each other, and the servers that they name.

use std::fmt;
use std::time::Duration;

use crate::endpoint::{Address, Endpoint};
use crate::error::{Context, Result};
use crate::options::{MAX_RATE, Options};
use crate::protocol::{Identity, Protocol};
use crate::session::Session;
use crate::stream::Dialler;
use crate::tls::{Tls, TlsOptions};
use crate::workload::Workload;

const ROUNDS_OF_A_COMPARISON: usize = 3;
const FIRST_RATE_OF_A_SWEEP: usize = 1000;
const STEP_OF_A_SWEEP: Duration = Duration::from_secs(1);
/// A long reply to INFO is gathered in pieces of this size.
const IDENTITY_FRAME_BYTES: usize = 16 << 10;

/// A server at one endpoint.
#[derive(Clone)]
pub struct Server {
    pub endpoint: Endpoint,
    pub identity: Option<Identity>,
}

/// One contestant. Its two servers differ when subscribers stand behind a relay, say.
pub struct Target {
    pub publishers: Server,
    pub subscribers: Server,
    /// The processes whose CPU time is reported.
    pub pids: Vec<i32>,
}

pub struct Plan {
    pub workload: Workload,
    pub targets: Vec<Target>,
    /// `None` is as fast as the server answers.
    pub rates: Vec<Option<usize>>,
    /// A target sits out the rates after the first that it cannot keep up with.
    pub stops_at_break: bool,
    /// A rate counts as too high if p99 latency reaches this.
    pub p99_limit: Option<Duration>,
    pub rounds: usize,
    pub requests: Option<usize>,
    pub duration: Option<Duration>,
    pub spin: bool,
    pub dialler: Dialler,
}

impl Plan {
    /// Visits each server once, so that a wrong address or password shows before anything is measured.
    pub fn new(options: &Options) -> Result<Self> {
        let workload = options.workload()?;
        let rates = rates(options)?;
        let publishers = publisher_endpoints(options)?;
        let subscribers = subscriber_endpoints(options, &publishers)?;
        let pids = pids(options, publishers.len())?;
        let endpoints = [&publishers[..], &subscribers].concat();
        for endpoint in &endpoints {
            check_nats(endpoint, &workload)?;
        }
        let dialler = Dialler {
            timeout: options.timeout,
            tls: tls(options, &endpoints)?,
        };

        let mut targets = Vec::new();
        for (index, pids) in pids.into_iter().enumerate() {
            let first = Server::visit(&publishers[index], &dialler)?;
            let second = if subscribers[index] == first.endpoint || workload.subscribers == 0 {
                first.clone()
            } else {
                Server::visit(&subscribers[index], &dialler)?
            };
            targets.push(Target {
                publishers: first,
                subscribers: second,
                pids,
            });
        }
        let usual_rounds = if targets.len() > 1 {
            ROUNDS_OF_A_COMPARISON
        } else {
            1
        };
        let needs_step = (options.sweep || rates.len() > 1) && options.requests.is_none();
        Ok(Self {
            workload,
            targets,
            rates,
            stops_at_break: options.sweep,
            p99_limit: options.p99,
            rounds: options.rounds.unwrap_or(usual_rounds),
            requests: options.requests,
            duration: options.duration.or(needs_step.then_some(STEP_OF_A_SWEEP)),
            spin: options.spin,
            dialler,
        })
    }

    pub fn is_sweep(&self) -> bool {
        self.stops_at_break || self.rates.len() > 1
    }

    /// Whether the outcome is one report, and not a table of them.
    pub fn is_single(&self) -> bool {
        !self.is_sweep() && self.targets.len() == 1
    }
}

fn rates(options: &Options) -> Result<Vec<Option<usize>>> {
    let mut rates = options.rate.clone();
    if options.sweep {
        if rates.len() > 1 {
            return Err(
                "--sweep takes one --rate, to start from; a list of rates needs no --sweep".into(),
            );
        }
        let first = rates.pop().unwrap_or(FIRST_RATE_OF_A_SWEEP);
        let doubling = std::iter::successors(Some(first), |rate| Some(rate * 2));
        rates.extend(doubling.take_while(|&rate| rate <= MAX_RATE));
    }
    if rates.is_empty() {
        return Ok(vec![None]);
    }
    rates.sort_unstable();
    rates.dedup();
    Ok(rates.into_iter().map(Some).collect())
}

fn endpoint_of_flags(options: &Options) -> Result<Endpoint> {
    let protocol = match options.protocol {
        Protocol::Nats if options.resp3 => return Err("-3 is for RESP, not for NATS".into()),
        _ if options.resp3 => Protocol::Resp3,
        protocol => protocol,
    };
    let tcp = Address::Tcp {
        host: options.host.clone(),
        port: options.port.unwrap_or(protocol.default_port()),
    };
    Ok(Endpoint {
        address: options.socket.clone().map_or(tcp, Address::Unix),
        tls: options.tls,
        protocol,
        user: options.user.clone(),
        password: options.password.clone(),
    })
}

fn publisher_endpoints(options: &Options) -> Result<Vec<Endpoint>> {
    let flags = endpoint_of_flags(options)?;
    if options.url.is_empty() {
        return Ok(vec![flags]);
    }
    options
        .url
        .iter()
        .map(|url| flags.with_url(url).context("-u"))
        .collect()
}

/// One for each of the publishers' endpoints.
fn subscriber_endpoints(options: &Options, publishers: &[Endpoint]) -> Result<Vec<Endpoint>> {
    if !options.subscriber_url.is_empty() {
        if options.subscriber_url.len() != publishers.len() {
            return Err("give --subscriber-url once for each server, in the same order".into());
        }
        let flags = endpoint_of_flags(options)?;
        let read = |url: &String| flags.with_url(url).context("--subscriber-url");
        return options.subscriber_url.iter().map(read).collect();
    }
    let address = if let Some(path) = &options.subscriber_socket {
        Address::Unix(path.clone())
    } else if options.subscriber_host.is_some() || options.subscriber_port.is_some() {
        let (host, port) = match &publishers[0].address {
            Address::Tcp { host, port } => (host, *port),
            Address::Unix(_) => (&options.host, publishers[0].protocol.default_port()),
        };
        Address::Tcp {
            host: options.subscriber_host.as_ref().unwrap_or(host).clone(),
            port: options.subscriber_port.unwrap_or(port),
        }
    } else {
        return Ok(publishers.to_vec());
    };
    let [publishers] = publishers else {
        return Err("with several servers, give --subscriber-url once for each".into());
    };
    Ok(vec![Endpoint {
        address,
        ..publishers.clone()
    }])
}

/// The processes of each target.
fn pids(options: &Options, targets: usize) -> Result<Vec<Vec<i32>>> {
    if targets == 1 || options.pid.is_empty() {
        return Ok(vec![options.pid.clone(); targets]);
    }
    if options.pid.len() != targets {
        return Err(
            "with several servers, give --pid one process for each, in the same order".into(),
        );
    }
    Ok(options.pid.iter().map(|&pid| vec![pid]).collect())
}

fn check_nats(endpoint: &Endpoint, workload: &Workload) -> Result<()> {
    let refusal = match endpoint.protocol {
        Protocol::Nats if workload.multi => "NATS has no transactions",
        Protocol::Nats if workload.shard => "NATS has no shard channels",
        Protocol::Nats if endpoint.tls => "TLS is for RESP servers only",
        _ => return Ok(()),
    };
    Err(refusal.into())
}

fn tls(options: &Options, endpoints: &[Endpoint]) -> Result<Option<Tls>> {
    if endpoints.iter().any(|endpoint| endpoint.tls) {
        return Tls::new(&options.tls_options).map(Some);
    }
    if options.tls_options != TlsOptions::default() {
        return Err("the TLS flags need --tls or a rediss:// URL".into());
    }
    Ok(None)
}

impl Server {
    fn visit(endpoint: &Endpoint, dialler: &Dialler) -> Result<Self> {
        let session =
            Session::open(endpoint, dialler, IDENTITY_FRAME_BYTES).context(&endpoint.address)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            identity: session.identify(),
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.identity {
            Some(Identity { name, version }) => write!(f, "{name} {version} at {}", self.endpoint),
            None => write!(f, "unnamed server at {}", self.endpoint),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.publishers)?;
        if self.subscribers.endpoint != self.publishers.endpoint {
            write!(f, ", subscribers on {}", self.subscribers)?;
        }
        Ok(())
    }
}
