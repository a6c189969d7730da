//! Changes through the config APIs.

use super::*;
use crate::Edit::{Append, Delete, Set, Subtract};
use crate::{Alteration, Edit, Refusal, Scope};

const INVALID_CONFIG: i16 = 40;
const INVALID_REQUEST: i16 = 42;

fn edit(scope: Scope, current: Pairs, name: &str, edit: Edit) -> Result<Overrides, Refusal> {
    let alteration = Alteration::Edit(vec![(name.to_owned(), edit)]);
    bare(&settings(&[])).alter(scope, &overrides(current), &alteration)
}

#[test]
fn lists_are_edited_from_their_override_or_their_default() {
    const NAME: &str = "cleanup.policy";
    let table: [(Pairs, _, Pairs); 6] = [
        (&[], Append("compact".into()), &[(NAME, "delete,compact")]),
        (&[], Subtract("delete".into()), &[(NAME, "")]),
        (
            &[(NAME, "compact")],
            Append("delete, compact".into()),
            &[(NAME, "compact,delete")],
        ),
        (
            &[(NAME, "compact")],
            Subtract("delete".into()),
            &[(NAME, "compact")],
        ),
        (&[(NAME, "compact")], Delete, &[]),
        (&[], Delete, &[]),
    ];
    for (current, change, expected) in table {
        assert_eq!(
            edit(Scope::Topic, current, NAME, change),
            Ok(overrides(expected))
        );
    }
}

#[test]
fn a_refusal_has_kafkas_code_and_says_why() {
    let set = |value: &str| Set(value.to_owned());
    #[rustfmt::skip]
    let table = [
        (Scope::Topic, "retention.ms", set("soon"), INVALID_CONFIG, "\"soon\" for configuration retention.ms: it must be a whole number, -1 or more"),
        (Scope::Topic, "retension.ms", set("1"), INVALID_CONFIG, "did you mean retention.ms?"),
        (Scope::Topic, "retention.ms", Append("1".into()), INVALID_CONFIG, "not a list"),
        (Scope::Topic, "remote.storage.enable", set("true"), INVALID_CONFIG, "no tiered storage"),
        (Scope::Topic, "retention.ms", set(&format!("{:>40000}", 1)), INVALID_CONFIG, "at most 32767 bytes"),
        (Scope::Node, "log.dirs", set("elsewhere"), INVALID_REQUEST, "Cannot update these configs dynamically"),
        (Scope::Node, "ssl.keystore.password", set("hunter2"), INVALID_REQUEST, "Cannot update"),
        (Scope::Cluster, "log.retention.hours", set("1"), INVALID_REQUEST, "Cannot update"),
        (Scope::Cluster, "message.max.bytes", set("-1"), INVALID_REQUEST, "from 0 to 2147483647"),
    ];
    for (scope, name, change, code, reason) in table {
        let refusal = edit(scope, &[], name, change).unwrap_err();
        assert_eq!(refusal.code, code, "{refusal}");
        assert!(refusal.message.contains(reason), "{refusal}");
    }
}

#[test]
fn a_setting_that_is_ignored_can_be_changed_where_kafka_allows_it() {
    for name in ["log.cleaner.threads", "leader.replication.throttled.rate"] {
        let altered = edit(Scope::Cluster, &[], name, Set("2".into()));
        assert_eq!(altered, Ok(overrides(&[(name, "2")])));
    }
}

#[test]
fn an_override_must_fit_the_layers_below_it() {
    let file = settings(&[("log.cleaner.max.compaction.lag.ms", "10")]);
    let check = |lag| bare(&file).check_topic([("min.compaction.lag.ms", lag)]);
    assert!(check(Some("10")).is_ok());
    assert_eq!(check(Some("11")).unwrap_err().code, INVALID_CONFIG);
    assert_eq!(check(None).unwrap_err().code, INVALID_CONFIG);
}

#[test]
fn a_groups_settings_stay_within_the_brokers_bounds() {
    const SESSION: &str = "consumer.session.timeout.ms";
    let set = |name, value: &str| edit(Scope::Group, &[], name, Set(value.into()));
    let own = set(SESSION, "50000").unwrap();
    for (name, value) in [
        (SESSION, "44999"),
        (SESSION, "60001"),
        (SESSION, "soon"),
        ("consumer.heartbeat.interval.ms", "15001"),
        ("consumer.assignment.interval.ms", "15001"),
        ("retention.ms", "1"),
    ] {
        assert_eq!(set(name, value).unwrap_err().code, INVALID_CONFIG, "{name}");
    }
    let session = |file| {
        bare(&settings(file))
            .group(&own)
            .consumer_session_timeout_ms
    };
    assert_eq!(session(&[]), 50_000);
    let lowered = [("group.consumer.max.session.timeout.ms", "46000")];
    assert_eq!(session(&lowered), 46_000);
}
