//! Ties what the broker advertises to what these tests exercise.

use std::ops::RangeInclusive;

use crate::prelude::*;

/// The versions of one API for which a test runs.
pub struct Coverage {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
}

/// `api_versions` holds this list against the broker's own.
pub const COVERED: [Coverage; 34] = [
    crate::produce::COVERAGE,
    crate::fetch::COVERAGE,
    crate::list_offsets::COVERAGE,
    crate::metadata::COVERAGE,
    crate::find_coordinator::COVERAGE,
    crate::groups::offset_commit::COVERAGE,
    crate::groups::offset_fetch::COVERAGE,
    crate::groups::offset_delete::COVERAGE,
    crate::groups::join_group::COVERAGE,
    crate::groups::heartbeat::COVERAGE,
    crate::groups::leave_group::COVERAGE,
    crate::groups::sync_group::COVERAGE,
    crate::groups::describe_groups::COVERAGE,
    crate::groups::list_groups::COVERAGE,
    crate::groups::delete_groups::COVERAGE,
    crate::api_versions::COVERAGE,
    crate::create_topics::COVERAGE,
    crate::delete_topics::COVERAGE,
    crate::delete_records::COVERAGE,
    crate::init_producer_id::COVERAGE,
    crate::offset_for_leader_epoch::COVERAGE,
    crate::describe_configs::COVERAGE,
    crate::alter_configs::COVERAGE,
    crate::create_partitions::COVERAGE,
    crate::elect_leaders::COVERAGE,
    crate::incremental_alter_configs::COVERAGE,
    crate::describe_quorum::COVERAGE,
    crate::update_features::COVERAGE,
    crate::describe_cluster::COVERAGE,
    crate::unregister_broker::COVERAGE,
    crate::consumer_groups::heartbeat::COVERAGE,
    crate::consumer_groups::describe::COVERAGE,
    crate::list_config_resources::COVERAGE,
    crate::describe_topic_partitions::COVERAGE,
];

impl Coverage {
    /// Runs `check` at each version, on a connection and with topic names of its own.
    pub fn run(&self, check: fn(&mut Client, i16)) {
        let (broker, first) = start();
        for version in self.versions.clone() {
            println!("version {version}");
            let mut client = Client::connect(
                first.address,
                first.kind,
                &first.own(&format!("v{version}-")),
            );
            check(&mut client, version);
            assert!(
                client.answered.contains(&(self.key as i16, version)),
                "the check did not use version {version}"
            );
        }
        drop(broker);
    }
}

/// Declares an API's `COVERAGE` together with the test that makes it true.
macro_rules! every_version {
    ($key:ident, $versions:expr, $check:expr) => {
        pub const COVERAGE: crate::coverage::Coverage = crate::coverage::Coverage {
            key: ApiKey::$key,
            versions: $versions,
        };

        #[test]
        fn every_version() {
            COVERAGE.run($check);
        }
    };
}
pub(crate) use every_version;
