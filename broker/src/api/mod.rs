//! One file for each API, and the table that leads a request to its handler.
//!
//! A handler runs on the shard of the request's connection. Produce has no entry in the table,
//! since a connection takes it in two stages. Each API's versions and largest request are in
//! `klamm_protocol::versions`.

mod admin;
mod alter_configs;
mod api_versions;
mod configs;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
pub mod fetch;
mod find_coordinator;
mod groups;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leaders;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod listing;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
pub mod produce;
mod sync_group;
mod unregister_broker;
mod update_features;

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use klamm_controller::Image;
use klamm_protocol::frame::{DecodeError, RequestHeader, decode_request, encode_response};
use klamm_protocol::{ApiKey, ErrorCode};
use klamm_storage::Part;

use crate::connection::Fault;
use crate::shard::Shard;

/// What requests know of their connection.
pub struct Client {
    /// The name of the listener that accepted it.
    pub listener: Arc<str>,
    /// No further request will come, so none should wait by choice. The connection polls its
    /// request after it sets this.
    pub leaving: Cell<bool>,
    /// Set by a request that has let go of its frame and may wait long. The connection clears it
    /// when it gives back the request's memory.
    pub is_parked: Cell<bool>,
    pub address: IpAddr,
    /// The connection ends after the present reply, so that the client turns to another broker.
    pub is_dismissed: Cell<bool>,
    /// Random.
    pub id: u64,
    /// Whether a batch has failed that later ones may have been sent behind.
    pub has_refused_batch: Cell<bool>,
}

/// What a handler knows besides its request. It also stands for its shard.
pub struct RequestContext {
    pub version: i16,
    /// The cluster's metadata when the request began.
    pub image: Image,
    pub listener: Arc<str>,
    pub client: Rc<Client>,
    /// From the request's header; empty if null.
    pub client_id: String,
    shard: Rc<Shard>,
}

impl Deref for RequestContext {
    type Target = Rc<Shard>;

    fn deref(&self) -> &Rc<Shard> {
        &self.shard
    }
}

/// A whole response frame, in pieces.
pub type Reply = Vec<Part>;

/// A request whose header has been read.
pub struct Call {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub body: Bytes,
}

/// Each handler is boxed, so that a request takes only the memory of its own.
macro_rules! handlers {
    ($($api:ident => $module:ident,)*) => {
        async fn dispatch(context: &RequestContext, call: Call) -> Result<Reply, Fault> {
            match call.api {
                $(ApiKey::$api => {
                    let request = decode_request(call.body, call.version)?;
                    let response = Box::pin($module::handle(context, request)).await;
                    encode(call.correlation_id, call.version, &response)
                })*
                other => Err(DecodeError::UnknownApi(other as i16).into()),
            }
        }
    };
}

handlers! {
    AlterConfigs => alter_configs,
    ApiVersions => api_versions,
    ConsumerGroupDescribe => consumer_group_describe,
    ConsumerGroupHeartbeat => consumer_group_heartbeat,
    CreatePartitions => create_partitions,
    CreateTopics => create_topics,
    DeleteGroups => delete_groups,
    DeleteRecords => delete_records,
    DeleteTopics => delete_topics,
    DescribeCluster => describe_cluster,
    DescribeConfigs => describe_configs,
    DescribeGroups => describe_groups,
    DescribeQuorum => describe_quorum,
    DescribeTopicPartitions => describe_topic_partitions,
    ElectLeaders => elect_leaders,
    FindCoordinator => find_coordinator,
    Heartbeat => heartbeat,
    IncrementalAlterConfigs => incremental_alter_configs,
    InitProducerId => init_producer_id,
    JoinGroup => join_group,
    LeaveGroup => leave_group,
    ListConfigResources => list_config_resources,
    ListGroups => list_groups,
    ListOffsets => list_offsets,
    Metadata => metadata,
    OffsetCommit => offset_commit,
    OffsetDelete => offset_delete,
    OffsetFetch => offset_fetch,
    OffsetForLeaderEpoch => offset_for_leader_epoch,
    SyncGroup => sync_group,
    UnregisterBroker => unregister_broker,
    UpdateFeatures => update_features,
}

/// Answers any request but Produce.
pub async fn answer(shard: Rc<Shard>, client: Rc<Client>, frame: Bytes) -> Result<Reply, Fault> {
    let header = match RequestHeader::parse(&frame) {
        Ok(header) => header,
        Err(DecodeError::UnsupportedVersion {
            api: ApiKey::ApiVersions,
            correlation_id,
            ..
        }) => {
            return encode(correlation_id, 0, &api_versions::unsupported_version());
        }
        Err(error) => return Err(error.into()),
    };
    let call = Call {
        api: header.api,
        version: header.version,
        correlation_id: header.correlation_id,
        body: frame.slice(header.size_bytes..),
    };
    // Fetch writes its own reply, and spares the image, whose count all cores share. It is boxed as
    // the others are, or each request would be given room for it.
    if call.api == ApiKey::Fetch {
        return Box::pin(fetch::answer(&shard, &client, call)).await;
    }
    let context = RequestContext {
        version: call.version,
        image: shard.image(),
        listener: Arc::clone(&client.listener),
        client,
        client_id: header.client_id.unwrap_or_default().into_owned(),
        shard,
    };
    drop(frame);
    dispatch(&context, call).await
}

fn encode(
    correlation_id: i32,
    version: i16,
    response: &(impl Encodable + HeaderVersion),
) -> Result<Reply, Fault> {
    let mut out = BytesMut::new();
    encode_response(&mut out, correlation_id, version, response)?;
    Ok(vec![Part::Memory(out.freeze())])
}

/// A client from before the storage error would give up on it, so it is told to look again.
fn known_error(error: ErrorCode, knows_storage_error: bool) -> ErrorCode {
    match error {
        ErrorCode::KafkaStorageError if !knows_storage_error => ErrorCode::NotLeaderOrFollower,
        _ => error,
    }
}
