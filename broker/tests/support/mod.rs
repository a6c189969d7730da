//! Runs the `klamm` binary for a test: in a directory of its own, on a port that the system chose, and never for
//! longer than the test. A failing test prints the broker's log.

#![allow(
    dead_code,
    reason = "each test binary uses its own part of this module"
)]

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// How long a test waits for anything before it calls that a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The `klamm` binary without arguments, and without any setting from the caller's environment.
pub fn klamm() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_klamm"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KAFKA_") {
            command.env_remove(name);
        }
    }
    command
}

/// A child process whose standard output and error are collected. Dropping it kills it.
pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        command.stdin(Stdio::null());
        command.stdout(input.try_clone().unwrap()).stderr(input);
        let child = command.spawn().expect("the program starts");
        let log = Arc::new(Mutex::new(String::new()));
        let sink = Arc::clone(&log);
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).lines() {
                sink.lock().unwrap().extend([&line.unwrap(), "\n"]);
            }
        });
        Self {
            child,
            log,
            reader: Some(reader),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that the process has printed so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for a line of the log from which `parse` gets a value.
    #[track_caller]
    pub fn wait_for_line<T>(&mut self, what: &str, parse: impl Fn(&str) -> Option<T>) -> T {
        wait_for(what, || {
            let ended = self.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let found = self.log().lines().find_map(&parse);
            assert!(found.is_some() || !ended, "the process ended before {what}");
            found
        })
    }

    /// Waits for the process to end by itself. The log is then complete.
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        status
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> ExitStatus {
        assert!(self.is_running(), "the process had already ended");
        self.signal("TERM");
        self.wait()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }

    /// The most memory that the process has had resident at any time.
    pub fn peak_resident_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let value = value.expect("the process is running");
        value
            .trim_end_matches("kB")
            .trim()
            .parse::<usize>()
            .unwrap()
            * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(40)..];
            eprintln!("--- end of the process's log\n{}", last.join("\n"));
        }
    }
}

/// A node that is ready for clients.
pub struct Klamm {
    pub process: Process,
    /// Where its first listener is bound.
    pub address: SocketAddr,
    settings: Vec<String>,
    directory: TempDir,
}

impl Klamm {
    /// Starts a node with three shards and empty storage. `settings` are `key=value`, and the last for a key wins.
    pub fn start(settings: &[&str]) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let defaults = [
            "listeners=PLAINTEXT://127.0.0.1:0",
            "log.dirs=data",
            "num.shards=3",
        ];
        let settings: Vec<String> = defaults.iter().chain(settings).map(|&s| s.into()).collect();
        let mut process = Process::spawn(serve(directory.path(), &settings));
        let address = wait_until_ready(&mut process);
        Self {
            process,
            address,
            settings,
            directory,
        }
    }

    /// Starts the node again after its process has ended, on the same data, with `changes` to its settings.
    pub fn start_again(&mut self, changes: &[&str]) {
        assert!(!self.process.is_running(), "the node is still running");
        self.settings
            .extend(changes.iter().map(|&change| change.into()));
        self.process = Process::spawn(self.command());
        self.address = wait_until_ready(&mut self.process);
    }

    /// The command that started this node.
    pub fn command(&self) -> Command {
        serve(self.directory.path(), &self.settings)
    }

    pub fn log_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }
}

/// Waits for the line that says `ready`, and returns the first address in it.
pub fn wait_until_ready(process: &mut Process) -> SocketAddr {
    process.wait_for_line("the line that says ready", |line| {
        let (_, rest) = line.split_once(" ready")?;
        rest.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':')
            .find_map(|word| word.parse().ok())
    })
}

fn serve(directory: &Path, settings: &[String]) -> Command {
    let mut command = klamm();
    command.current_dir(directory).arg("serve");
    for setting in settings {
        command.args(["--override", setting]);
    }
    command
}
