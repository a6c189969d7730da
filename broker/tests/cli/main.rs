//! The command line, on the real binary.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests are outside the simulated broker"
)]

#[path = "../support/mod.rs"]
mod support;

mod check;
mod directories;
mod serve;
mod sources;
mod threads;

use std::path::{Path, PathBuf};
use std::process::Command;

use support::Process;
use tempfile::TempDir;

const FILE: &str = "server.properties";
const ANY_PORT: &str = "listeners=PLAINTEXT://127.0.0.1:0";

/// A working directory of the test's own.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// One with a settings file.
    fn with(properties: impl AsRef<[u8]>) -> Self {
        let place = Self::new();
        place.write(FILE, properties);
        place
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    fn klamm(&self, arguments: &[&str]) -> Command {
        let mut command = support::klamm();
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    /// `klamm serve` with the settings file, as the last arguments of another command.
    fn serve_under(&self, wrapper: &[&str]) -> Command {
        let klamm = self.klamm(&["serve", FILE, "--override", ANY_PORT]);
        let mut command = Command::new(wrapper[0]);
        command.current_dir(self.0.path()).args(&wrapper[1..]);
        command.arg(klamm.get_program()).args(klamm.get_args());
        for (variable, _) in klamm.get_envs() {
            command.env_remove(variable);
        }
        command
    }
}

/// Runs a command to its end, requires its exit status, and gives all that it printed.
#[track_caller]
fn finish(command: Command, status: i32) -> String {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(status));
    process.log()
}

fn start(command: Command) -> Process {
    let mut process = Process::spawn(command);
    support::wait_until_ready(&mut process);
    process
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "{words:?} is not in:\n{output}");
}
