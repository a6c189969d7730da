//! Several `klamm` processes on loopback, and a client that follows a partition from leader to leader.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use tempfile::TempDir;

use crate::create_topics;
use crate::prelude::*;
use crate::support::{Process, klamm, wait_for};

pub const COMBINED: [&str; 3] = ["broker,controller"; 3];

/// The first of ten free ports in a row, below those that the system hands out by itself.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    wait_for("free ports", || {
        let block = (std::process::id() * 16 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 1000;
        let first = 20_000 + 10 * block as u16;
        let is_free = |port| TcpListener::bind(address(port)).is_ok();
        (first..first + 10).all(is_free).then_some(first)
    })
}

pub fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// Node ids count from 1.
pub struct Cluster {
    pub running: BTreeMap<i32, Process>,
    /// For the nodes that start from now on.
    pub settings: Vec<&'static str>,
    /// False gives the controllers as bootstrap servers.
    pub lists_ids: bool,
    roles: Vec<&'static str>,
    first_port: u16,
    directory: TempDir,
}

impl Cluster {
    /// No node runs yet.
    pub fn plan(roles: &[&'static str]) -> Self {
        Self {
            running: BTreeMap::new(),
            settings: Vec::new(),
            lists_ids: true,
            roles: roles.to_vec(),
            first_port: free_ports(),
            directory: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        }
    }

    pub fn start(roles: &[&'static str]) -> Self {
        let mut cluster = Self::plan(roles);
        cluster.start_nodes(&Vec::from_iter(1..=roles.len() as i32));
        cluster
    }

    pub fn start_nodes(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.spawn(id));
        ids.iter()
            .for_each(|&id| self.wait_for_words(id, " ready "));
    }

    pub fn spawn(&mut self, id: i32) {
        self.spawn_as(id, id);
    }

    /// With the ports and the directory of `id`.
    pub fn spawn_as(&mut self, id: i32, node_id: i32) {
        let process = Process::spawn(self.command("serve", id, node_id));
        assert!(self.running.insert(id, process).is_none());
    }

    pub fn command(&self, verb: &str, id: i32, node_id: i32) -> std::process::Command {
        let voters = (1..=self.roles.len() as i32).filter(|&id| self.has_role(id, "controller"));
        let voters = Vec::from_iter(voters.map(|id| match self.lists_ids {
            true => format!("{id}@{}", self.controller(id)),
            false => self.controller(id).to_string(),
        }));
        let listeners = [
            ("broker", format!("PLAINTEXT://{}", self.broker(id))),
            (
                "controller",
                format!("CONTROLLER://{}", self.controller(id)),
            ),
        ];
        let listeners = listeners.into_iter();
        let listeners = listeners.filter_map(|(role, it)| self.has_role(id, role).then_some(it));
        let settings = [
            format!("node.id={node_id}"),
            format!("process.roles={}", self.roles[id as usize - 1]),
            format!("listeners={}", Vec::from_iter(listeners).join(",")),
            match self.lists_ids {
                true => format!("controller.quorum.voters={}", voters.join(",")),
                false => format!("controller.quorum.bootstrap.servers={}", voters.join(",")),
            },
            format!("log.dirs={id}"),
            // A partition is then on a different shard of each node.
            format!("num.shards={}", 1 + id % 3),
        ];
        let mut command = klamm();
        command.current_dir(self.directory.path()).arg(verb);
        command.args(settings.map(|setting| format!("--override={setting}")));
        command.args(self.settings.iter().map(|it| format!("--override={it}")));
        command
    }

    #[track_caller]
    pub fn wait_for_words(&mut self, id: i32, words: &str) {
        let process = self.running.get_mut(&id).unwrap();
        process.wait_for_line(words, |line| line.contains(words).then_some(()));
    }

    pub fn kill(&mut self, id: i32) {
        assert!(self.running.remove(&id).unwrap().is_running());
    }

    /// Gives the node's log.
    pub fn stop(&mut self, id: i32) -> String {
        let mut process = self.running.remove(&id).unwrap();
        assert_eq!(process.terminate().code(), Some(0));
        process.log()
    }

    pub fn pause(&self, id: i32) {
        let process = self.running[&id].id();
        let mut signal = std::process::Command::new("sh");
        signal.args(["-c", &format!("kill -STOP {process}")]);
        assert!(signal.status().unwrap().success());
        wait_for("every thread to stop", || {
            let mut threads = std::fs::read_dir(format!("/proc/{process}/task"))
                .unwrap()
                .flatten();
            let state = |it: std::fs::DirEntry| std::fs::read_to_string(it.path().join("stat"));
            threads
                .all(|it| state(it).is_ok_and(|it| it.contains(") T ")))
                .then_some(())
        });
    }

    pub fn log_directory(&self, id: i32) -> std::path::PathBuf {
        self.directory.path().join(id.to_string())
    }

    pub fn wipe(&self, id: i32) {
        std::fs::remove_dir_all(self.log_directory(id)).unwrap();
    }

    pub fn connect(&self, id: i32) -> Client {
        Client::connect(self.broker(id), Kind::Klamm, "")
    }

    /// A topic with one partition, whose preferred leader is the first of `replicas`.
    pub fn create_topic(&self, name: &str, replicas: &[i32]) -> Topic {
        let replicas: Vec<_> = replicas.iter().map(|&id| BrokerId(id)).collect();
        let request =
            create_topics::request(vec![create_topics::assigned(name, &[(0, &replicas)])]);
        let mut client = self.any_broker();
        let created = client.call(&request).topics.remove(0);
        assert_eq!(outcome(created.error_code), Ok(()), "{created:?}");
        assert_eq!(client.partition_count(name), Ok(1));
        Topic {
            name: name.to_owned(),
            id: created.topic_id,
        }
    }

    pub fn any_broker(&self) -> Client {
        let mut running = self.running.keys();
        self.connect(*running.find(|&&id| self.has_role(id, "broker")).unwrap())
    }

    pub fn partition(&self, topic: &Topic) -> Option<MetadataResponsePartition> {
        let described = self.any_broker().metadata(&topic.name).ok();
        described.map(|mut topic| topic.partitions.remove(0))
    }

    /// Waits until a running node leads.
    pub fn leader(&self, topic: &Topic) -> i32 {
        wait_for("a leader", || {
            let leader = self.partition(topic)?.leader_id.0;
            self.running.contains_key(&leader).then_some(leader)
        })
    }

    pub fn wait_until_in_sync(&self, topic: &Topic, count: usize) {
        let brokers = self.running.keys();
        for &id in brokers.filter(|&&id| self.has_role(id, "broker")) {
            wait_for("replicas in sync", || {
                let described = self.connect(id).metadata(&topic.name).ok()?;
                (described.partitions[0].isr_nodes.len() == count).then_some(())
            });
        }
    }

    /// Waits until the node votes under the id of the directory that it has now.
    pub fn wait_until_voting(&self, id: i32) {
        let path = self.directory.path().join(format!("{id}/meta.properties"));
        let properties = java_properties::read(std::fs::File::open(path).unwrap()).unwrap();
        let directory_id = klamm_protocol::id::from_text(&properties["directory.id"]).unwrap();
        let topic = describe_quorum_request::TopicData::default()
            .with_topic_name(name("__cluster_metadata"))
            .with_partitions(vec![Default::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        wait_for("the node's vote", || {
            let response = self.connect(id).call(&request);
            let voters = &response.topics.first()?.partitions[0].current_voters;
            let votes = (voters.iter()).any(|voter| voter.replica_directory_id == directory_id);
            (votes && voters.len() == 3).then_some(())
        });
    }

    /// Retries at whichever node leads, as a client does.
    pub fn at_leader<T>(&self, topic: &Topic, request: impl Fn(&mut Client) -> Outcome<T>) -> T {
        wait_for("a leader's answer", || {
            match request(&mut self.connect(self.leader(topic))) {
                Ok(value) => Some(value),
                Err(error) if error.is_retriable() => None,
                Err(error) => panic!("{error:?}"),
            }
        })
    }

    fn has_role(&self, id: i32, role: &str) -> bool {
        self.roles[id as usize - 1].contains(role)
    }

    fn broker(&self, id: i32) -> SocketAddr {
        address(self.first_port + id as u16 - 1)
    }

    pub fn controller(&self, id: i32) -> SocketAddr {
        self.broker(id + 5)
    }
}
