//! UnregisterBroker, where there is only one broker.

use crate::prelude::*;

pub fn request(broker: i32) -> UnregisterBrokerRequest {
    UnregisterBrokerRequest::default().with_broker_id(BrokerId(broker))
}

every_version!(UnregisterBroker, 0..=0, |client, version| {
    for stranger in [client.node_id().0 + 1, -1] {
        let response = client.call_at(version, &request(stranger));
        assert_eq!(outcome(response.error_code), Err(BrokerIdNotRegistered));
        assert!(response.error_message.is_some());
    }
});

#[test]
fn klamm_keeps_the_only_broker_of_a_cluster_of_one() {
    let broker = Broker::klamm(&[]);
    let mut client = broker.connect();
    let node = client.node_id();
    let response = client.call(&request(node.0));
    assert_eq!(outcome(response.error_code), Err(InvalidRequest));
    assert_eq!(client.node_id(), node);
}
