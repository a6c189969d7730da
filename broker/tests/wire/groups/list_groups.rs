//! ListGroups.

use super::Member;
use crate::prelude::*;
use crate::support::wait_for;

/// This test's groups in order, each with its protocol type, state and type.
fn list(client: &mut Client, version: i16, states: &[&str], types: &[&str]) -> Vec<[String; 4]> {
    let request = ListGroupsRequest::default()
        .with_states_filter(states.iter().map(|it| text(it)).collect())
        .with_types_filter(types.iter().map(|it| text(it)).collect());
    let response = wait_for("every partition to load", || {
        let response = client.call_at(version, &request);
        (outcome(response.error_code) != Err(CoordinatorLoadInProgress)).then_some(response)
    });
    assert_eq!(outcome(response.error_code), Ok(()));
    let mut groups = Vec::from_iter(response.groups.iter().filter_map(|it| {
        let label = it.group_id.strip_prefix(&client.own(""))?;
        Some([label, &it.protocol_type, &it.group_state, &it.group_type].map(str::to_owned))
    }));
    groups.sort();
    groups
}

every_version!(ListGroups, 0..=5, |client, version| {
    let (joined, plain) = (client.group("joined"), client.group("plain"));
    let topic = client.create_topic("topic", 1, &[]);
    let _member = Member::new(client, &joined).settled();
    assert_eq!(client.commit(&plain, &topic, 1), Ok(()));

    let from = |first, text| if version >= first { text } else { "" };
    let joined = ["joined", "consumer", from(4, "Stable"), from(5, "classic")];
    let plain = ["plain", "", from(4, "Empty"), from(5, "classic")];
    assert_eq!(list(client, version, &[], &[]), [joined, plain]);
    if version >= 4 {
        assert_eq!(
            list(client, version, &["stable", "unheard-of"], &[]),
            [joined]
        );
    }
    if version >= 5 {
        assert_eq!(list(client, version, &["Empty"], &["Classic"]), [plain]);
        assert!(list(client, version, &[], &["consumer"]).is_empty());
    }
});
