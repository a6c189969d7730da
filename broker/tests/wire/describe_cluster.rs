//! DescribeCluster.

use crate::metadata::{CLUSTER_OPERATIONS, NOT_ASKED};
use crate::prelude::*;

every_version!(DescribeCluster, 0..=2, |client, version| {
    let metadata = client.call(&crate::metadata::request(&[]));
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
    let response = client.call_at(version, &request);
    assert_eq!(
        (outcome(response.error_code), response.endpoint_type),
        (Ok(()), 1)
    );
    assert_eq!(response.cluster_id.len(), 22);
    assert_eq!(Some(&response.cluster_id), metadata.cluster_id.as_ref());
    assert_eq!(response.cluster_authorized_operations, NOT_ASKED);

    let [broker] = &response.brokers[..] else {
        panic!("{response:?}")
    };
    assert_eq!(
        [broker.broker_id, response.controller_id],
        [metadata.brokers[0].node_id; 2]
    );
    assert_eq!(
        format!("{}:{}", broker.host, broker.port),
        client.address.to_string()
    );
    assert_eq!((&broker.rack, broker.is_fenced), (&None, false));

    let response = client.call_at(
        version,
        &request.with_include_cluster_authorized_operations(true),
    );
    assert_eq!(response.cluster_authorized_operations, CLUSTER_OPERATIONS);
});

#[test]
fn a_broker_listener_describes_only_brokers() {
    let (_broker, mut client) = start();
    for (endpoint_type, expected) in [
        (2, MismatchedEndpointType),
        (0, UnsupportedEndpointType),
        (3, UnsupportedEndpointType),
    ] {
        let response =
            client.call(&DescribeClusterRequest::default().with_endpoint_type(endpoint_type));
        assert_eq!(outcome(response.error_code), Err(expected));
        assert!(response.error_message.is_some() && response.brokers.is_empty());
    }
}
