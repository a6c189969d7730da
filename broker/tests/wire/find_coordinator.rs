//! FindCoordinator.

use crate::prelude::*;
use crate::support::wait_for;

/// For one key, or for two where the version has a list.
pub fn request(version: i16, key_type: i8) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default().with_key_type(key_type);
    match version {
        ..4 => request.with_key(text("a")),
        _ => request.with_coordinator_keys(vec![text("a"), text("b")]),
    }
}

/// The node and the address that every key was given.
fn find(client: &mut Client, version: i16, key_type: i8) -> Outcome<(BrokerId, String)> {
    let response = client.call_at(version, &request(version, key_type));
    if version < 4 {
        outcome(response.error_code)?;
        let address = format!("{}:{}", response.host, response.port);
        return Ok((response.node_id, address));
    }
    let [a, b] = &response.coordinators[..] else {
        panic!("{response:?}")
    };
    assert_eq!([a.key.as_str(), b.key.as_str()], ["a", "b"]);
    outcome(a.error_code).and(outcome(b.error_code))?;
    assert_eq!((a.node_id, &a.host, a.port), (b.node_id, &b.host, b.port));
    Ok((a.node_id, format!("{}:{}", a.host, a.port)))
}

every_version!(FindCoordinator, 0..=6, |client, version| {
    let this_node = (client.node_id(), client.address.to_string());
    // Kafka does not wait for the topic that it makes for its coordinators.
    let group = wait_for("a coordinator", || {
        Some(find(client, version, 0)).filter(|found| *found != Err(CoordinatorNotAvailable))
    });
    assert_eq!(group, Ok(this_node));
    if version >= 1 {
        assert_eq!(find(client, version, 9), Err(InvalidRequest));
    }
});
