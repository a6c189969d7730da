//! `klamm cluster`: three nodes on this machine's loopback, each a child process.
//!
//! A child stops when its standard input ends, so none outlives this process, however that ends.

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use klamm_runtime::process::StopSignals;
use klamm_settings::Entry;
use tracing::Level;

use super::sources::parse_override;

const NODES: u16 = 3;
const HOST: &str = "127.0.0.1";

#[derive(clap::Args)]
pub struct Arguments {
    /// Holds a directory for each node
    #[arg(long, value_name = "PATH", default_value = "klamm-cluster")]
    directory: PathBuf,
    /// The first of six ports in a row: three for clients, then three for the controllers
    #[arg(long, default_value_t = 9092)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(u16::MAX - 2 * NODES + 1)))]
    port: u16,
    /// A setting for every node; may be repeated
    #[arg(long = "override", value_name = "key=value", value_parser = parse_override)]
    overrides: Vec<Entry>,
}

enum Event {
    Signal(&'static str),
    Ready,
    Ended(u16, io::Result<ExitStatus>),
}

pub fn run(arguments: &Arguments, log_level: Level) -> Result<()> {
    let commands = (1..=NODES).map(|id| arguments.command(id, log_level));
    let commands = commands.collect::<Result<Vec<_>>>()?;
    let signals = StopSignals::block().context("cannot take over SIGTERM")?;
    let (sender, events) = mpsc::channel();
    let mut inputs = Vec::new();
    let mut restarts = Vec::new();
    for (id, command) in (1..).zip(commands) {
        restarts.push(format!("{command:?}"));
        inputs.push(start(id, command, sender.clone())?);
    }
    thread::spawn(move || {
        let name = signals.wait().expect("the set holds only valid signals");
        drop(sender.send(Event::Signal(name)));
    });

    let (mut ready, mut running, mut failed) = (0, NODES, Vec::new());
    while running > 0 {
        match events.recv().expect("each node's end is reported") {
            Event::Signal(name) => {
                tracing::info!("stopping the cluster on {name}");
                inputs.clear();
            }
            Event::Ready => {
                ready += 1;
                if ready == NODES {
                    let addresses: Vec<_> = (1..=NODES).map(|id| arguments.broker(id)).collect();
                    tracing::info!("cluster ready on {}", addresses.join(","));
                }
            }
            Event::Ended(id, status) => {
                running -= 1;
                let status = status.with_context(|| format!("cannot wait for node {id}"))?;
                if ready == NODES && running > 0 && !inputs.is_empty() {
                    let restart = &restarts[usize::from(id - 1)];
                    tracing::warn!("node {id} ended with {status}; to start it again: {restart}");
                    continue;
                }
                inputs.clear();
                if !status.success() {
                    failed.push(format!("node {id} ended with {status}"));
                }
            }
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

impl Arguments {
    fn broker(&self, id: u16) -> String {
        format!("{HOST}:{}", self.port + (id - 1))
    }

    fn controller(&self, id: u16) -> String {
        self.broker(id + NODES)
    }

    fn command(&self, id: u16, log_level: Level) -> Result<Command> {
        let directory = self.directory.join(format!("node-{id}"));
        let directory = directory.to_str().filter(|path| !path.contains(','));
        let directory = directory.context("--directory must be in UTF-8 and have no comma")?;
        let voters = (1..=NODES).map(|id| format!("{id}@{}", self.controller(id)));
        let clients = format!("PLAINTEXT://{}", self.broker(id));
        let listeners = format!("{clients},CONTROLLER://{}", self.controller(id));
        let own = [
            ("node.id", id.to_string()),
            ("process.roles", "broker,controller".to_owned()),
            ("listeners", listeners),
            ("advertised.listeners", clients),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("controller.quorum.voters", Vec::from_iter(voters).join(",")),
            ("log.dirs", directory.to_owned()),
            ("metadata.log.dir", directory.to_owned()),
        ];

        let program = std::env::current_exe().context("cannot find this program's file")?;
        let mut command = Command::new(program);
        command.args(["serve", "--log-level", log_level.as_str()]);
        for Entry { name, value, .. } in &self.overrides {
            if own.iter().any(|(taken, _)| taken == name) {
                bail!("{name} cannot be overridden: `klamm cluster` sets it for each node");
            }
            command.arg(format!("--override={name}={value}"));
        }
        command.args(own.map(|(name, value)| format!("--override={name}={value}")));
        Ok(command)
    }
}

/// The node runs for as long as the result is kept.
fn start(id: u16, mut command: Command, events: Sender<Event>) -> Result<ChildStdin> {
    let command = command.arg("--supervised").stdin(Stdio::piped());
    let spawned = (command.stdout(Stdio::piped()).stderr(Stdio::piped())).spawn();
    let mut child = spawned.with_context(|| format!("cannot start node {id}"))?;
    tracing::info!("node {id} is process {}", child.id());
    let input = child.stdin.take().expect("it is piped");
    thread::spawn(move || follow(id, child, &events));
    Ok(input)
}

/// Copies the node's log to ours, and tells of its readiness and its end.
fn follow(id: u16, mut child: Child, events: &Sender<Event>) {
    let log = BufReader::new(child.stderr.take().expect("it is piped"));
    let copier = thread::spawn(move || {
        for line in log.split(b'\n').map_while(Result::ok) {
            // The pipe must be emptied even when nobody reads our log.
            let _ = writeln!(io::stderr(), "[{id}] {}", String::from_utf8_lossy(&line));
        }
    });
    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    if let Some(Ok(_)) = output.lines().next() {
        drop(events.send(Event::Ready));
    }
    copier.join().expect("a panic aborts");
    drop(events.send(Event::Ended(id, child.wait())));
}
