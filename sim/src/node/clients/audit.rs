//! Compares the cluster's topics, settings and log starts with the history, and reads its logs.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DescribeConfigsRequest, FetchRequest, ListOffsetsRequest};
use klamm_protocol::ErrorCode;

use super::assess;
use super::connection::Client;
use super::consumer::{FIRST_VERSION_WITH_IDS, read};
use super::listing::Listing;
use crate::node::history::{Deletion, FinalLog, FinalLogs, PartitionId};
use crate::verdict::{Halt, Step, require};

pub const TOPIC_RESOURCE: i8 = 2;
/// The setting that gets a new value with each change.
pub const MARKER: &str = "max.message.bytes";
const EARLIEST: i64 = -2;
/// A broker may show metadata this long after another has confirmed a change to it.
const METADATA_LAG: Duration = Duration::from_millis(500);
/// A new leader may take this long to show all that its predecessor did.
const HIGH_WATERMARK_LAG: Duration = Duration::from_secs(3);

pub async fn run(client: &mut Client) -> Step<FinalLogs> {
    for broker in client.cluster.brokers() {
        client.home = broker;
        metadata(client).await?;
    }
    let (listing, mut logs) = (client.list().await?, FinalLogs::new());
    for partition in listing.partitions() {
        logs.insert(partition, read_log(client, &listing, partition).await?);
    }
    Ok(logs)
}

/// Checks that every confirmed change shows. No other may be confirmed meanwhile.
pub async fn metadata(client: &mut Client) -> Step<Rc<Listing>> {
    match compare_metadata(client).await {
        Err(Halt::Violation(violation)) => tracing::debug!("looking again: {violation}"),
        outcome => return outcome,
    }
    client.core.sleep(METADATA_LAG).await;
    compare_metadata(client).await
}

async fn compare_metadata(client: &mut Client) -> Step<Rc<Listing>> {
    let topics = client.cluster.history.borrow().topics.clone();
    let listing = client.list().await?;
    for (id, topic) in topics {
        let partitions = listing
            .topics
            .get(&id)
            .map_or(0, |it| it.partitions.len() as i32);
        match topic.deletion {
            Deletion::Asked => continue,
            Deletion::Confirmed => {
                require!(partitions == 0, Resurrected, "{topic:?}");
                continue;
            }
            Deletion::NotAsked => {}
        }
        require!(
            partitions >= topic.partitions,
            AdminChangeLost,
            "{topic:?} has {partitions} partitions"
        );
        if let Some(marker) = &topic.marker {
            check_marker(client, &topic.name, marker).await?;
        }
    }
    Ok(listing)
}

/// The client's home must show the confirmed marker, or one whose request got no answer.
pub async fn check_marker(client: &mut Client, topic: &str, confirmed: &str) -> Step {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(topic.to_owned().into())
        .with_configuration_keys(Some(vec![MARKER.into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = &client.ask(0, &request).await?.results[0];
    assess(&client.cluster, "DescribeConfigs", result.error_code)?;
    let config = result.configs.iter().find(|it| it.name.as_str() == MARKER);
    let shown = config.and_then(|it| it.value.as_deref());
    let doubted = &client.cluster.history.borrow().doubted_markers;
    require!(
        shown.is_some_and(|it| it == confirmed || doubted.contains(it)),
        AdminChangeLost,
        "{topic} has {shown:?} at node{}, not {confirmed}",
        client.home
    );
    Ok(())
}

/// Where a log starts, checked against what was deleted.
pub async fn start_offset(
    client: &mut Client,
    listing: &Listing,
    partition: PartitionId,
) -> Step<i64> {
    let (cluster, name) = (client.cluster.clone(), listing.name(partition.0));
    let least = cluster
        .history
        .borrow()
        .least_starts
        .get(&partition)
        .copied()
        .unwrap_or(0);
    let asked = ListOffsetsPartition::default()
        .with_partition_index(partition.1)
        .with_timestamp(EARLIEST);
    let topic = ListOffsetsTopic::default()
        .with_name(name.clone())
        .with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic]);
    let version = client.version::<ListOffsetsRequest>(0);
    let (before, leader) = (cluster.moment(), listing.leader(partition)?);
    let response = client.ask_at(leader, version, &request).await?;
    let answer = &response.topics[0].partitions[0];
    assess(&cluster, "ListOffsets", answer.error_code)?;

    let (history, start) = (cluster.history.borrow(), answer.offset);
    if history.may_be_deleted(partition.0) {
        // The name may mean another topic by now.
        return Err(Halt::Excused);
    }
    let greatest = history.greatest_start(&name, partition.1);
    require!(
        start >= least
            || cluster.has_forfeited(partition)
            || cluster.reign(&before, partition, leader).is_none(),
        Resurrected,
        "{partition:?} starts at {start}, not {least}"
    );
    // An unclean election may choose a log whose first records a repair has given up.
    let is_forfeit = cluster.witness.forfeit(partition).is_some_and(|epoch| {
        let mut since = (history.acknowledged.iter()).filter(|it| it.reign >= Some(epoch));
        !since.any(|it| it.partition == partition && (greatest..start).contains(&it.offset))
    });
    require!(
        start <= greatest || cluster.mix.expires || is_forfeit,
        Lost,
        "{partition:?} starts at {start}, not {greatest}"
    );
    Ok(start)
}

async fn read_log(
    client: &mut Client,
    listing: &Listing,
    partition: PartitionId,
) -> Step<FinalLog> {
    let start_offset = start_offset(client, listing, partition).await?;
    let (mut records, mut has_waited) = (Vec::new(), false);
    loop {
        let offset = start_offset + records.len() as i64;
        let asked = FetchPartition::default()
            .with_partition(partition.1)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(i32::MAX);
        let topic = FetchTopic::default()
            .with_topic_id(partition.0)
            .with_partitions(vec![asked]);
        let request = FetchRequest::default().with_topics(vec![topic]);
        let version = client.version::<FetchRequest>(FIRST_VERSION_WITH_IDS);
        let response = client
            .ask_at(listing.leader(partition)?, version, &request)
            .await?;
        assess(&client.cluster, "Fetch", response.error_code)?;
        let data = &response.responses[0].partitions[0];
        if data.error_code == ErrorCode::OffsetOutOfRange.code() {
            // Retention or a late request has moved the start.
            return Err(Halt::Excused);
        }
        assess(&client.cluster, "Fetch", data.error_code)?;
        let forfeit = client.cluster.witness.forfeit(partition);
        let promised_end = (client.cluster.history.borrow()).end_since(partition, forfeit);
        let falls_short = data.high_watermark < promised_end;
        if falls_short && client.cluster.is_replicated() && !has_waited {
            client.core.sleep(HIGH_WATERMARK_LAG).await;
            has_waited = true;
            continue;
        }
        if offset >= data.high_watermark {
            return Ok(FinalLog {
                start_offset,
                records,
            });
        }
        let found = read(&client.cluster, partition, offset, 0, data)?;
        require!(
            !found.is_empty(),
            Unseen,
            "{partition:?} gave nothing at {offset}"
        );
        records.extend(found);
    }
}
