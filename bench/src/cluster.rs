//! What comes before and after a run, one blocking request at a time: versions, topics, leaders,
//! producer ids and offsets.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, CreateTopicsRequest, DeleteTopicsRequest,
    InitProducerIdRequest, ListOffsetsRequest, MetadataRequest, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use klamm_protocol::ErrorCode;
use klamm_protocol::frame::{self, SIZE_BYTES};
use uuid::Uuid;

use crate::connection::framed_bytes;
use crate::payloads::Identity;

pub const CLIENT_ID: &str = "klamm-bench";
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Args, Clone, Debug)]
pub struct Target {
    /// Any broker of the cluster, as HOST:PORT
    #[arg(long, short, default_value = "127.0.0.1:9092")]
    bootstrap_server: String,
    /// Give up when the broker makes no progress for this long
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    timeout_seconds: u16,
}

impl Target {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn timeout_ms(&self) -> i32 {
        i32::from(self.timeout_seconds) * 1000
    }
}

/// Turns a response's error code into an error.
pub fn check(error_code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(error_code).map_or(Ok(()), Err)
}

pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
    pub partition_count: usize,
    /// Each leader's address, with the partitions that it leads in ascending order.
    pub leaders: BTreeMap<String, Vec<usize>>,
}

impl Topic {
    /// Stops short of the versions that name a topic by id, if the broker gave none.
    pub fn usable(&self, versions: RangeInclusive<i16>) -> RangeInclusive<i16> {
        *versions.start()..=if self.id.is_nil() {
            12
        } else {
            *versions.end()
        }
    }
}

/// The timestamp that asks ListOffsets for one end of a log.
#[derive(Clone, Copy)]
pub enum End {
    Earliest = -2,
    Latest = -1,
}

/// A blocking connection to one broker.
pub struct Client {
    pub socket: TcpStream,
    offered: ApiVersionsResponse,
}

impl Client {
    pub fn connect(address: &str, target: &Target) -> Result<Self> {
        let connect = || {
            let socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(target.timeout()))?;
            socket.set_write_timeout(Some(target.timeout()))?;
            let mut client = Self {
                socket,
                offered: ApiVersionsResponse::default(),
            };
            client.offered = client.exchange(&ApiVersionsRequest::default(), 0)?;
            check(client.offered.error_code)?;
            anyhow::Ok(client)
        };
        connect().with_context(|| format!("connecting to {address}"))
    }

    /// The newest of `wanted` that the broker offers.
    pub fn version<T: Request>(&self, wanted: RangeInclusive<i16>) -> Result<i16> {
        let offered = self
            .offered
            .api_keys
            .iter()
            .find(|api| api.api_key == T::KEY);
        offered
            .and_then(|api| {
                wanted
                    .clone()
                    .rfind(|version| (api.min_version..=api.max_version).contains(version))
            })
            .with_context(|| {
                format!(
                    "the broker offers none of versions {wanted:?} of API {}",
                    T::KEY
                )
            })
    }

    pub fn call<T: Request>(
        &mut self,
        request: &T,
        versions: RangeInclusive<i16>,
    ) -> Result<T::Response> {
        self.exchange(request, self.version::<T>(versions)?)
    }

    fn exchange<T: Request>(&mut self, request: &T, version: i16) -> Result<T::Response> {
        let mut bytes = Vec::new();
        frame::encode_request(&mut bytes, 0, CLIENT_ID, version, request)?;
        self.socket.write_all(&bytes)?;
        let mut size = [0; SIZE_BYTES];
        self.socket
            .read_exact(&mut size)
            .context("the broker did not answer")?;
        let mut response =
            vec![0; framed_bytes(&size)?.map_or(0, |size_bytes| size_bytes - SIZE_BYTES)];
        self.socket
            .read_exact(&mut response)
            .context("the broker's answer was cut")?;
        Ok(frame::decode_response(response.into(), version)?.1)
    }
}

pub struct Cluster {
    target: Target,
    pub bootstrap: Client,
}

impl Cluster {
    pub fn connect(target: &Target) -> Result<Self> {
        Ok(Self {
            target: target.clone(),
            bootstrap: Client::connect(&target.bootstrap_server, target)?,
        })
    }

    /// Leaves a topic that exists as it is.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: usize,
        replication_factor: i16,
        settings: &[(String, String)],
    ) -> Result<()> {
        let configs = settings.iter().cloned().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.into())
                .with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions as i32)
            .with_replication_factor(replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.target.timeout_ms());
        for result in self.bootstrap.call(&request, 4..=7)?.topics {
            if result.error_code != ErrorCode::TopicAlreadyExists.code() {
                let reason = result.error_message.unwrap_or_default();
                check(result.error_code)
                    .with_context(|| format!("creating topic {name:?}: {reason:?}"))?;
            }
        }
        Ok(())
    }

    /// Waits until the broker no longer lists it, which in Kafka comes after its answer.
    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.target.timeout_ms());
        for result in self.bootstrap.call(&request, 1..=5)?.responses {
            check(result.error_code).with_context(|| format!("deleting topic {name:?}"))?;
        }
        self.retrying(|cluster| match cluster.describe(name) {
            Ok(_) => Err(ErrorCode::RequestTimedOut)
                .with_context(|| format!("topic {name:?} is still listed")),
            Err(error) if error.downcast_ref() == Some(&ErrorCode::UnknownTopicOrPartition) => {
                Ok(())
            }
            Err(error) => Err(error),
        })
    }

    /// Waits until every partition has a leader that serves it. Gives their latest offsets too.
    pub fn await_topic(&mut self, name: &str) -> Result<(Topic, Vec<i64>)> {
        self.retrying(|cluster| {
            let topic = cluster.describe(name)?;
            let ends = cluster.offsets(&topic, End::Latest)?;
            Ok((topic, ends))
        })
    }

    pub fn describe(&mut self, name: &str) -> Result<Topic> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(false);
        let response = self.bootstrap.call(&request, 4..=13)?;
        let topic = response
            .topics
            .first()
            .context("Metadata left out the topic")?;
        check(topic.error_code).with_context(|| format!("topic {name:?}"))?;
        let mut partitions = Vec::from_iter(&topic.partitions);
        partitions.sort_by_key(|partition| partition.partition_index);
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for (index, partition) in partitions.iter().enumerate() {
            ensure!(
                partition.partition_index == index as i32,
                "Metadata left out partition {index}"
            );
            let leader = response
                .brokers
                .iter()
                .find(|broker| broker.node_id == partition.leader_id);
            let leader = leader
                .ok_or(ErrorCode::LeaderNotAvailable)
                .with_context(|| format!("partition {index}"))?;
            leaders
                .entry(format!("{}:{}", leader.host, leader.port))
                .or_default()
                .push(index);
        }
        Ok(Topic {
            name: topic_name(name),
            id: topic.topic_id,
            partition_count: partitions.len(),
            leaders,
        })
    }

    /// One offset for each partition.
    pub fn offsets(&self, topic: &Topic, end: End) -> Result<Vec<i64>> {
        let mut offsets = vec![-1; topic.partition_count];
        for (address, partitions) in &topic.leaders {
            let wanted = partitions.iter().map(|&index| {
                ListOffsetsPartition::default()
                    .with_partition_index(index as i32)
                    .with_timestamp(end as i64)
            });
            let wanted = ListOffsetsTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(wanted.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![wanted]);
            let response = Client::connect(address, &self.target)?.call(&request, 1..=7)?;
            for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
                let index = partition.partition_index;
                check(partition.error_code)
                    .with_context(|| format!("listing offsets of partition {index}"))?;
                *offsets
                    .get_mut(index as usize)
                    .context("ListOffsets named an unknown partition")? = partition.offset;
            }
        }
        ensure!(
            offsets.iter().all(|&offset| offset >= 0),
            "ListOffsets left out a partition"
        );
        Ok(offsets)
    }

    pub fn new_producer(&mut self) -> Result<Identity> {
        self.retrying(|cluster| {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let response = cluster.bootstrap.call(&request, 0..=5)?;
            check(response.error_code).context("asking for a producer id")?;
            Ok(Identity {
                id: response.producer_id.0,
                epoch: response.producer_epoch,
            })
        })
    }

    /// Tries again, up to the timeout, after an error code that Kafka calls retriable.
    pub fn retrying<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.target.timeout();
        loop {
            match attempt(self) {
                Err(error)
                    if error.downcast_ref().is_some_and(ErrorCode::is_retriable)
                        && Instant::now() < deadline =>
                {
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}

fn topic_name(name: &str) -> TopicName {
    StrBytes::from(name.to_owned()).into()
}
