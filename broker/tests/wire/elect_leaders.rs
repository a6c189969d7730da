//! ElectLeaders, where one node leaves nothing to elect.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;

use crate::prelude::*;

pub const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

pub fn request(topics: &[(&str, &[i32])]) -> ElectLeadersRequest {
    let topics = topics.iter().map(|(topic, partitions)| {
        TopicPartitions::default()
            .with_topic(name(topic))
            .with_partitions(partitions.to_vec())
    });
    ElectLeadersRequest::default().with_topic_partitions(Some(topics.collect()))
}

pub fn outcomes(response: &ElectLeadersResponse, topic: &str) -> Vec<(i32, Outcome)> {
    let mut results = response.replica_election_results.iter();
    let result = results.find(|result| result.topic.as_str() == topic);
    let partitions = result.unwrap().partition_result.iter();
    (partitions.map(|each| (each.partition_id, outcome(each.error_code)))).collect()
}

every_version!(ElectLeaders, 0..=2, |client, version| {
    let topic = client.create_topic("t", 2, &[]).name;
    let absent = client.own("absent");
    for election in PREFERRED..=UNCLEAN.min(version as i8) {
        let request = request(&[(&topic, &[1, 2, -1]), (&absent, &[0])]);
        let request = request.with_election_type(election);
        let response = client.call_at(version, &request);
        assert_eq!(outcome(response.error_code), Ok(()));
        let unknown = Err(UnknownTopicOrPartition);
        assert_eq!(
            outcomes(&response, &topic),
            [(1, Err(ElectionNotNeeded)), (2, unknown), (-1, unknown)]
        );
        assert_eq!(outcomes(&response, &absent), [(0, unknown)]);

        let response = client.call_at(version, &request.with_topic_partitions(None));
        assert_eq!(outcomes(&response, &topic), []);
    }
});

#[test]
fn an_unknown_type_of_election_is_refused() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("t", 1, &[]).name;
    let response = client.call(&request(&[(&topic, &[0])]).with_election_type(2));
    assert_eq!(outcome(response.error_code), Err(InvalidRequest));
    assert_eq!(outcomes(&response, &topic), [(0, Err(InvalidRequest))]);
}
