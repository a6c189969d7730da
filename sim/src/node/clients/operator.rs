//! The operator, who asks for unclean elections: where the cluster rightly waits for one, and in
//! some seeds wherever a partition has no leader.

use std::time::Duration;

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{ElectLeadersRequest, TopicName};
use klamm_controller::{Image, LogEnd, NO_LEADER, Partition, Topic};

use super::connection::Client;
use crate::verdict::Step;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for every node to have registered again after healing.
const SETTLING: Duration = Duration::from_secs(12);
const FIRST_VERSION_WITH_TYPE: i16 = 1;
const UNCLEAN_ELECTION: i8 = 1;

pub async fn run(mut client: Client) {
    loop {
        client.start_over(LOOK_INTERVAL).await;
        client.roam();
        let image = client.cluster.witness.newest().unwrap_or_default();
        for topic in image.topics() {
            for (index, partition) in topic.indexed_partitions() {
                if decides_to_elect(&client, &image, (topic, index), partition) {
                    let asked = elect(&mut client, topic, index).await;
                    if client.cluster.judge.hear(asked).is_none() {
                        // A part of the reply may still come on that connection.
                        client.start_over(Duration::ZERO).await;
                    }
                }
            }
        }
    }
}

fn decides_to_elect(
    client: &Client,
    image: &Image,
    (topic, index): (&Topic, i32),
    partition: &Partition,
) -> bool {
    let (cluster, replicas) = (&client.cluster, &partition.replicas);
    if partition.leader != NO_LEADER {
        return false;
    }
    let longest = partition.log_ends.iter().map(|(_, end)| *end).max();
    let have_all_told = partition.elr.is_empty() && partition.log_ends.len() == replicas.len();
    let is_lost = have_all_told && longest == Some(LogEnd::LOST);
    // A request goes by name, so a late one must not find another topic.
    let is_rash = cluster.mix.elects_uncleanly && &*topic.name != super::listing::REUSED_NAME;
    if is_rash && client.random.one_in(2) {
        cluster.witness.accept_loss_in((topic.id, index));
        return true;
    }
    let has_settled =
        (cluster.healed_at.get()).is_some_and(|at| client.core.now() >= at + SETTLING);
    if !has_settled || !replicas.iter().all(|id| image.is_active(*id)) {
        return false;
    }
    if is_lost && replicas.len() == 1 {
        client.count("lost partitions given up");
        cluster.witness.accept_loss_in((topic.id, index));
        return true;
    }
    // With one disk damaged the others have all that was acknowledged, so no loss is accepted.
    let sound = replicas.iter().filter(|id| !partition.damaged.contains(id));
    let longest_sound = sound.filter_map(|id| partition.log_end_of(*id)).max();
    have_all_told && longest_sound.is_some() && longest_sound < longest
}

async fn elect(client: &mut Client, topic: &Topic, index: i32) -> Step {
    tracing::info!(
        "SIM: the operator elects a leader of {}-{index}",
        topic.name
    );
    let partitions = TopicPartitions::default()
        .with_topic(TopicName(topic.name.to_string().into()))
        .with_partitions(vec![index]);
    let request = ElectLeadersRequest::default()
        .with_election_type(UNCLEAN_ELECTION)
        .with_topic_partitions(Some(vec![partitions]));
    client.count("elections by the operator");
    client
        .ask(FIRST_VERSION_WITH_TYPE, &request)
        .await
        .map(drop)
}
