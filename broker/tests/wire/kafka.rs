//! Runs a one-node Apache Kafka for a test that needs a broker to itself.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::broker::FOR_GROUPS;
use crate::support::Process;

const CLASS_PATH: &str = "KLAMM_TEST_KAFKA_CLASSPATH";
const PROPERTIES: &str = "server.properties";

pub struct Kafka {
    pub process: Process,
    pub address: SocketAddr,
    directory: TempDir,
    properties: Vec<String>,
}

impl Kafka {
    pub fn start(settings: &[&str]) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let [address, controller] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap());
        let mut properties = vec![
            format!("listeners=PLAINTEXT://{address},CONTROLLER://{controller}"),
            format!("controller.quorum.voters=1@{controller}"),
        ];
        let fixed = [
            "node.id=1",
            "process.roles=broker,controller",
            "controller.listener.names=CONTROLLER",
            "log.dirs=data",
            "log.cleaner.dedupe.buffer.size=2097152",
            // A killed broker cannot register again until its old session has run out.
            "broker.session.timeout.ms=4000",
            "broker.heartbeat.interval.ms=250",
        ];
        let lines = fixed.iter().chain(&FOR_GROUPS).chain(settings);
        properties.extend(lines.map(|&line| line.into()));
        std::fs::write(directory.path().join(PROPERTIES), properties.join("\n")).unwrap();

        let format = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "wire-tests-0123456789A",
            "-c",
            PROPERTIES,
        ];
        assert!(java(directory.path(), &format).wait().success());
        Self {
            process: serve(directory.path()),
            address,
            directory,
            properties,
        }
    }

    pub fn start_again(&mut self, changes: &[&str]) {
        self.properties
            .extend(changes.iter().map(|&line| line.into()));
        std::fs::write(
            self.directory.path().join(PROPERTIES),
            self.properties.join("\n"),
        )
        .unwrap();
        self.process = serve(self.directory.path());
    }
}

fn serve(directory: &Path) -> Process {
    let mut process = java(directory, &["kafka.Kafka", PROPERTIES]);
    process.wait_for_line("Kafka to start", |line| {
        line.contains("Kafka Server started").then_some(())
    });
    process
}

fn java(directory: &Path, arguments: &[&str]) -> Process {
    let class_path =
        std::env::var(CLASS_PATH).unwrap_or_else(|_| panic!("{CLASS_PATH} must name Kafka's jars"));
    let mut command = Command::new("java");
    command.current_dir(directory).args(["-cp", &class_path]);
    command.args([
        "-Xmx512m",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dlog4j2.level=INFO",
    ]);
    command.args(arguments);
    Process::spawn(command)
}
