//! DeleteGroups.

use super::Member;
use crate::prelude::*;

pub fn request(groups: &[&GroupId]) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(groups.iter().copied().cloned().collect())
}

impl Client {
    pub fn delete_group(&mut self, group: &GroupId) -> Outcome {
        outcome(self.call(&request(&[group])).results[0].error_code)
    }
}

every_version!(DeleteGroups, 0..=3, |client, version| {
    let [absent, busy, empty] = ["absent", "busy", "empty"].map(|label| client.group(label));
    let topic = client.create_topic("topic", 1, &[]);
    let [mut staying, mut leaving] = [&busy, &empty].map(|it| Member::new(client, it).settled());
    assert_eq!(
        [
            staying.commit(&topic, 1),
            leaving.commit(&topic, 2),
            leaving.leave()
        ],
        [Ok(()); 3]
    );

    let mut results = client
        .call_at(version, &request(&[&absent, &busy, &empty, &empty]))
        .results;
    results.sort_by(|one, other| one.group_id.cmp(&other.group_id));
    let outcomes = results
        .iter()
        .map(|it| (&it.group_id, outcome(it.error_code)));
    assert_eq!(
        Vec::from_iter(outcomes),
        [
            (&absent, Err(GroupIdNotFound)),
            (&busy, Err(NonEmptyGroup)),
            (&empty, Ok(()))
        ]
    );
    assert_eq!(
        [&busy, &empty].map(|it| client.offset(it, &topic, 0)),
        [Ok(1), Ok(-1)]
    );
    assert_eq!(client.group_state(&empty), Err(GroupIdNotFound));
    assert_eq!(Member::new(client, &empty).join().generation_id, 1);
});
