//! DeleteTopics.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

use crate::prelude::*;

const TIMEOUT_MS: i32 = 60_000;

/// For versions up to 5.
pub fn by_names(names: &[&str]) -> DeleteTopicsRequest {
    let names = names.iter().map(|topic| name(topic));
    DeleteTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_names(names.collect())
}

pub fn request(topics: &[(Option<&str>, Uuid)]) -> DeleteTopicsRequest {
    let topics = topics.iter().map(|&(topic, id)| {
        DeleteTopicState::default()
            .with_name(topic.map(name))
            .with_topic_id(id)
    });
    DeleteTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics.collect())
}

impl Client {
    pub fn delete_topic_named(&mut self, topic: &str) -> Outcome {
        outcome(self.call(&request(&[(Some(topic), Uuid::nil())])).responses[0].error_code)
    }

    #[track_caller]
    pub fn delete_topic(&mut self, topic: &Topic) {
        self.delete_topic_named(&topic.name).unwrap();
        self.assert_applied(
            |client| client.partition_count(&topic.name),
            Err(UnknownTopicOrPartition),
        );
    }
}

every_version!(DeleteTopics, 1..=6, |client, version| {
    let topic = client.create_topic("topic", 2, &[]);
    let request = match version {
        ..6 => by_names(&[&topic.name]),
        _ => request(&[(Some(&topic.name), Uuid::nil())]),
    };
    let response = client.call_at(version, &request);
    let [result] = &response.responses[..] else {
        panic!("{response:?}")
    };
    assert_eq!(
        (&result.name, outcome(result.error_code)),
        (&Some(name(&topic.name)), Ok(()))
    );
    assert_eq!(
        result.topic_id,
        if version >= 6 { topic.id } else { Uuid::nil() }
    );
    client.assert_applied(
        |client| client.partition_count(&topic.name),
        Err(UnknownTopicOrPartition),
    );

    let again = &client.call_at(version, &request).responses[0];
    assert_eq!(outcome(again.error_code), Err(UnknownTopicOrPartition));
    assert_eq!(again.error_message.is_some(), version >= 5);
});

#[test]
fn a_topic_is_deleted_by_id() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let request = request(&[(None, topic.id)]);
    let result = &client.call(&request).responses[0];
    assert_eq!(outcome(result.error_code), Ok(()));
    assert_eq!(
        (&result.name, result.topic_id),
        (&Some(name(&topic.name)), topic.id)
    );

    let again = &client.call(&request).responses[0];
    assert_eq!(outcome(again.error_code), Err(UnknownTopicId));
    assert_eq!((&again.name, again.topic_id), (&None, topic.id));
}

#[test]
fn an_ambiguous_request_deletes_nothing() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let (named, identified) = ((Some(topic.name.as_str()), Uuid::nil()), (None, topic.id));
    let cases: [&[_]; 5] = [
        &[(None, Uuid::nil())],
        &[(Some(topic.name.as_str()), topic.id)],
        &[named, named],
        &[identified, identified],
        &[named, identified],
    ];
    for topics in cases {
        let results = client.call(&request(topics)).responses;
        let outcomes: Vec<_> = results
            .iter()
            .map(|result| outcome(result.error_code))
            .collect();
        assert_eq!(outcomes, [Err(InvalidRequest)], "{topics:?}");
    }
    assert_eq!(
        client.produce(&topic, 0, batches::of(&["still here"])),
        Ok(0)
    );
}

#[test]
fn a_topic_created_again_inherits_nothing() {
    let (_broker, mut client) = start();
    let producer = client.new_producer();
    let old = client.create_topic("topic", 4, &[("retention.ms", "3600000")]);
    for partition in 0..4 {
        assert_eq!(
            client.produce(&old, partition, batches::of(&["old", "old"])),
            Ok(0)
        );
        assert_eq!(
            client.produce(&old, partition, batches::sequenced(producer, 0, 0, 1)),
            Ok(2)
        );
        assert_eq!(client.delete_records(&old, partition, 1), Ok(1));
    }
    client.delete_topic(&old);
    let new = client.create_topic("topic", 3, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(
        client.topic_config(&new.name, "retention.ms").0,
        "604800000"
    );
    assert_eq!(client.end_offset(&new, 3), Err(UnknownTopicOrPartition));

    for partition in 0..3 {
        assert_eq!(
            client.produce(&old, partition, batches::of(&["stale"])),
            Err(UnknownTopicId)
        );
        assert_eq!(client.fetch(&old, partition, 0).err(), Some(UnknownTopicId));
        // Not a duplicate of the old topic's batch.
        assert_eq!(
            client.produce(&new, partition, batches::sequenced(producer, 0, 0, 1)),
            Ok(0)
        );
        assert_eq!(
            client.produce(&new, partition, batches::of(&["new"])),
            Ok(1)
        );
        assert_eq!(client.values(&new, partition, 0), ["0", "new"]);
    }
}
