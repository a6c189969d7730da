//! ListConfigResources.

use crate::describe_configs::{BROKER, TOPIC};
use crate::prelude::*;

const CLIENT_METRICS: i8 = 16;

fn list(client: &mut Client, version: i16, types: &[i8]) -> Outcome<Vec<(i8, String)>> {
    let response = client.call_at(
        version,
        &ListConfigResourcesRequest::default().with_resource_types(types.to_vec()),
    );
    outcome(response.error_code)?;
    Ok(response
        .config_resources
        .iter()
        .map(|r| (r.resource_type, r.resource_name.to_string()))
        .collect())
}

every_version!(ListConfigResources, 0..=1, |client, version| {
    let topic = (TOPIC, client.create_topic("topic", 1, &[]).name);
    let broker = (BROKER, client.node_id().to_string());
    let all = list(client, version, &[]).unwrap();
    if version == 0 {
        // This version lists only subscriptions to client metrics.
        assert_eq!(all, []);
        return;
    }
    assert!(all.contains(&topic) && all.contains(&broker));
    let topics = list(client, version, &[TOPIC]).unwrap();
    assert!(topics.contains(&topic) && topics.iter().all(|resource| resource.0 == TOPIC));
    assert_eq!(
        list(client, version, &[BROKER, CLIENT_METRICS]),
        Ok(vec![broker])
    );
    assert_eq!(list(client, version, &[TOPIC, 99]), Err(UnsupportedVersion));
});
