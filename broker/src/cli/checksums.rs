//! `klamm checksums`: shows what each node last reported to the active controller of its metadata,
//! beside what that controller had at the same offset.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use klamm_controller::format::peer::{Answer, Call, Hello, Holding, Message};
use klamm_controller::{Corrupt, Identity, QuorumStatus};
use uuid::Uuid;

/// For each controller to accept the connection, and then to answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller listener of one or more controllers, with commas between
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap_controller: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let status = find_active(arguments.bootstrap_controller)?;
    let voters = (status.voters.iter()).map(|it| match it.node_id == status.leader_id {
        true => ("active", it),
        false => ("standby", it),
    });
    let observers = status.observers.iter().map(|it| ("observer", it));
    let mut out = io::stdout().lock();
    let mut row = |[node, role, offset, checksum, verdict]: [&str; 5]| {
        writeln!(
            out,
            "{node:<6} {role:<8} {offset:>10} {checksum:<8} {verdict}"
        )
    };
    row([
        "NODE",
        "ROLE",
        "OFFSET",
        "CHECKSUM",
        "AGAINST THE ACTIVE CONTROLLER",
    ])?;
    let mut differing = Vec::new();
    for (role, replica) in voters.chain(observers) {
        let node = replica.node_id.to_string();
        let Some((offset, checksum)) = replica.checksum else {
            row([&node, role, "-", "-", "not connected"])?;
            continue;
        };
        let verdict = match replica.leader_checksum {
            None => "too far behind to compare".to_owned(),
            Some(expected) if expected == checksum => "same".to_owned(),
            Some(expected) => {
                differing.push(replica.node_id);
                format!("DIFFERS from {expected:08x}")
            }
        };
        let (offset, checksum) = (offset.to_string(), format!("{checksum:08x}"));
        row([&node, role, &offset, &checksum, &verdict])?;
    }
    ensure!(
        differing.is_empty(),
        "the metadata of the nodes {differing:?} differs from the active controller's"
    );
    Ok(())
}

/// Asks these in turn, and then the others that the first to know of any has named.
fn find_active(mut addresses: Vec<String>) -> Result<QuorumStatus> {
    let (mut failures, mut named) = (Vec::new(), Vec::new());
    while let Some(address) = addresses.get(failures.len()) {
        match ask(address, &mut named) {
            Ok(status) => return Ok(status),
            Err(error) => failures.push(format!("{address}: {error:#}")),
        }
        let others = Vec::from_iter(named.iter().filter(|it| !addresses.contains(it)).cloned());
        addresses.extend(others);
    }
    bail!("found no active controller\n{}", failures.join("\n"))
}

fn ask(address: &str, named: &mut Vec<String>) -> Result<QuorumStatus> {
    let mut attempts =
        (address.to_socket_addrs()?).map(|it| TcpStream::connect_timeout(&it, PATIENCE));
    let first = attempts.next().context("the name has no address")?;
    let mut stream = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    // It holds nothing and pulls nothing, so no controller takes it for a node.
    let hello = Hello {
        identity: Identity {
            node_id: -1,
            directory_id: Uuid::nil(),
        },
        cluster_id: None,
        holding: Holding::Nothing,
        election_timeout_ms: 0,
        features: Vec::new(),
    };
    let call = Call::Describe;
    stream.write_all(&[hello.encode(), Message::Request { id: 0, call }.encode()].concat())?;
    let mut connection = Connection {
        stream,
        received: BytesMut::new(),
        deadline: Instant::now() + PATIENCE,
    };
    let theirs =
        (connection.next(Hello::take)).context("it is no controller listener that answers")?;
    let has_metadata = matches!(theirs.holding, Holding::Metadata { .. });
    ensure!(has_metadata, "it has no metadata yet");
    // A standby's report of the others may follow its answer.
    let (mut is_standby, mut has_reported) = (false, false);
    while !(is_standby && has_reported) {
        match connection.next(Message::take)? {
            Message::Response {
                answer: Some(Answer::Status(status)),
                ..
            } => return Ok(status),
            Message::Response { .. } => is_standby = true,
            Message::Standing { controllers, .. } => {
                has_reported = true;
                if named.is_empty() {
                    named.extend(
                        controllers
                            .1
                            .iter()
                            .map(|it| format!("{}:{}", it.host, it.port)),
                    );
                }
            }
            _ => {}
        }
    }
    bail!("it is not active")
}

struct Connection {
    stream: TcpStream,
    received: BytesMut,
    deadline: Instant,
}

impl Connection {
    fn next<T>(&mut self, take: fn(&mut BytesMut) -> Result<Option<T>, Corrupt>) -> Result<T> {
        const LATE: &str = "it did not answer in time";
        let mut buffer = [0; 4096];
        loop {
            if let Some(value) = take(&mut self.received)? {
                return Ok(value);
            }
            let left = self.deadline.saturating_duration_since(Instant::now());
            ensure!(!left.is_zero(), LATE);
            self.stream.set_read_timeout(Some(left))?;
            match self.stream.read(&mut buffer) {
                Ok(0) => bail!("it closed the connection"),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!(LATE),
                read => self.received.extend_from_slice(&buffer[..read?]),
            }
        }
    }
}
