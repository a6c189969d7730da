//! What is made of the settings that a node starts with.

use super::*;
use crate::{Entry, Finding, Provider, Verdict, review};

fn findings(pairs: Pairs) -> Vec<Finding> {
    let entries = (1..).zip(pairs);
    let entries =
        entries.map(|(line, &(name, value))| Entry::new(name, value, format!("line {line}")));
    let (findings, settings) = review(entries, "machine");
    assert_eq!(settings.is_none(), findings.iter().any(Finding::is_refused));
    findings
}

fn verdict(name: &str, value: &str) -> Verdict {
    findings(&[(name, value)]).remove(0).verdict
}

#[track_caller]
pub(super) fn assert_refused(pairs: Pairs, blamed: &str, reason: &str) {
    let mut findings = findings(pairs);
    findings.retain(Finding::is_refused);
    let [finding] = &findings[..] else {
        panic!("{pairs:?} gave {findings:?}")
    };
    assert_eq!(finding.name, blamed);
    assert!(finding.to_string().contains(reason), "{finding}");
}

#[test]
fn a_wrong_value_is_named_with_what_is_allowed() {
    assert_eq!(
        findings(&[("num.shards", "0")])[0].to_string(),
        r#"num.shards="0" (line 1): it must be auto, or a whole number from 1 to 1024"#
    );
    #[rustfmt::skip]
    let table = [
        ("io.backend", "epoll", "one of: auto, io_uring, portable"),
        ("auto.create.topics.enable", "yes", "true or false"),
        ("num.partitions", "2147483648", "a whole number from 1 to 2147483647"),
        ("num.partitions", "3 # three", "a comment needs a line of its own"),
        ("num.partitions", "\"3\"", "quotes count as part of the value"),
        ("num.io.threads", "many", "a whole number"),
        ("compression.type", "LZ4", "letter case matters"),
        ("group.consumer.assignors", "Uniform, RANGE", "letter case matters"),
        ("log.cleanup.policy", "delete,,compact", "a list of: compact, delete"),
        ("log.dirs", "\"/var/data\"", "quotes count as part of the value"),
        ("log.dirs", "/var/data, ~/data", "are not expanded"),
        ("log.dir", "/var/${NAME}", "are not expanded"),
        ("log.dir", "data\topics", "control character"),
        ("metadata.log.dir", "/var/metadata # fast disk", "a comment needs a line of its own"),
        ("cluster.id", "'abc'", "quotes count as part of the value"),
        ("log.dirs", "", "at least one directory"),
        ("log.dirs", "a,a/b", "inside, another"),
        ("log.dirs", "donn\u{fffd}es", "UTF-8"),
        ("broker.rack", &"x".repeat(40_000), "at most 32767 bytes"),
        ("listeners", "localhost:9092", "NAME://host:port"),
        ("listeners", "PLAINTEXT://:70000", "NAME://host:port"),
    ];
    for (name, value, reason) in table {
        assert_refused(&[(name, value)], name, reason);
    }
}

#[test]
fn what_would_be_unsafe_to_ignore_stops_the_start() {
    #[rustfmt::skip]
    let table = [
        ("authorizer.class.name", "com.example.Authorizer", "must be unset"),
        ("principal.builder.class", "com.example.Builder", "Java classes"),
        ("listener.name.inner.principal.builder.class", "com.example.Builder", "Java classes"),
        ("listener.name.inner.plain.sasl.server.callback.handler.class", "com.example.Handler", "Java classes"),
        ("remote.log.storage.system.enable", "true", "must be false"),
        ("listeners", "SSL://:9093", "must use PLAINTEXT"),
        ("replica.selector.class", "com.example.Selector", "RackAwareReplicaSelector"),
        ("zookeeper.connect", "localhost:2181", "ZooKeeper"),
        ("config.providers.vault.class", "com.example.Vault", "FileConfigProvider"),
    ];
    for (name, value, reason) in table {
        assert_refused(&[(name, value)], name, reason);
    }
    assert!(matches!(
        verdict("authorizer.class.name", ""),
        Verdict::Ignored(_)
    ));
    assert!(matches!(
        verdict("listener.name.inner.ssl.client.auth", "none"),
        Verdict::Ignored(_)
    ));
}

#[test]
fn settings_must_fit_together() {
    assert_refused(
        &[("node.id", "1"), ("broker.id", "2")],
        "broker.id",
        "same as node.id",
    );
    let advertised = ("advertised.listeners", "OUTER://example.com:9092");
    assert_refused(&[advertised], advertised.0, "must also be in listeners");
    let advertised = ("advertised.listeners", "PLAINTEXT://0.0.0.0:9092");
    assert_refused(&[advertised], advertised.0, "clients can connect to");
    let listeners = ("listeners", "INNER://:9092");
    assert_refused(
        &[("listeners", ""), listeners],
        "listeners",
        "(line 2): \"INNER\" must have an entry",
    );
    let lag = ("log.cleaner.min.compaction.lag.ms", "2");
    assert_refused(
        &[lag, ("log.cleaner.max.compaction.lag.ms", "1")],
        lag.0,
        "must not be above",
    );
    assert_refused(
        &[("controller.listener.names", "PLAINTEXT")],
        "listeners",
        "(default)",
    );
}

#[test]
fn a_slip_in_a_name_is_refused_and_a_strangers_name_is_not() {
    assert_refused(
        &[("log.dris", "data")],
        "log.dris",
        "did you mean log.dirs?",
    );
    assert_refused(
        &[("LOG_DIRS", "data")],
        "LOG_DIRS",
        "names are in lower case",
    );
    assert!(matches!(
        verdict("vendor.license", "x"),
        Verdict::Unknown(_)
    ));
    let Verdict::Unknown(note) = verdict("retention.ms", "1") else {
        panic!("a topic's setting is no broker's")
    };
    assert!(note.contains("log.retention.ms"), "{note}");
}

#[test]
fn weaker_durability_is_pointed_out() {
    for (name, value, weakens) in [
        ("log.flush.interval.messages", "1", false),
        ("log.flush.interval.messages", "2", true),
        ("log.direct.io", "false", false),
        ("unclean.leader.election.enable", "true", true),
        ("log.dirs", "/var/lib/klamm,/tmpfiles", false),
        ("log.dirs", "/var/lib/klamm,/tmp/kafka-logs", true),
        ("metadata.log.dir", "/dev/shm/metadata", true),
    ] {
        match verdict(name, value) {
            Verdict::Weakens(_) if weakens => {}
            Verdict::Used if !weakens => {}
            other => panic!("{name}={value}: {other:?}"),
        }
    }
}

#[test]
fn the_last_value_and_the_strongest_name_win() {
    let pairs = [
        ("num.shards", "wrong"),
        ("log.retention.hours", "1"),
        ("num.shards", "2"),
        ("log.retention.ms", "5"),
    ];
    let lines: Vec<String> = findings(&pairs).iter().map(Finding::to_string).collect();
    let expected = [
        r#"log.retention.hours="1" (line 2): log.retention.ms is set, and takes its place."#,
        r#"log.retention.ms="5" (line 4)"#,
        r#"num.shards="wrong" (line 1): replaced by line 3"#,
        r#"num.shards="2" (line 3)"#,
    ];
    assert_eq!(lines, expected);
    assert_eq!(settings(&pairs).num_shards, Some(2));
}

#[test]
fn a_secret_is_in_no_finding_description_or_debug_text() {
    let pairs = [
        ("ssl.keystore.password", "hunter2"),
        ("ssl.keystore.password", "hunter2"),
        ("listener.name.inner.plain.sasl.jaas.config", "hunter2"),
        ("config.providers.vault.param.token", "hunter2"),
        ("vendor.password", "hunter2"),
    ];
    let file = settings(&pairs);
    let all = format!(
        "{:?} {file:?} {:?}",
        findings(&pairs),
        bare(&file).describe_node()
    );
    assert!(all.contains("vendor.password") && !all.contains("hunter2"));
}

#[test]
fn listeners_are_advertised_under_a_name_that_clients_can_use() {
    let entries = [
        (
            "listeners",
            "a://:1, B://[::1]:2, C://0.0.0.0:0, CONTROLLER://:4",
        ),
        ("advertised.listeners", "B://example.com:20"),
        (
            "listener.security.protocol.map",
            "A:PLAINTEXT, b:plaintext, C:PLAINTEXT, CONTROLLER:SSL",
        ),
    ];
    let entries = entries.map(|(name, value)| Entry::new(name, value, "test"));
    let listeners = review(entries, "machine").1.unwrap().listeners;
    let seen = listeners.iter().map(|each| {
        let told = (each.advertised_host.as_str(), each.advertised_port);
        (each.name.as_str(), each.host.as_deref(), each.port, told)
    });
    let expected = [
        ("A", None, 1, ("machine", 1)),
        ("B", Some("::1"), 2, ("example.com", 20)),
        ("C", Some("0.0.0.0"), 0, ("machine", 0)),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn a_stock_provider_can_be_declared_under_any_name() {
    let class = "org.apache.kafka.common.config.provider.FileConfigProvider";
    let providers = Provider::by_name(&[Entry::new("config.providers.env.class", class, "test")]);
    assert_eq!(
        (providers["env"], providers["file"]),
        (Provider::File, Provider::File)
    );
    assert_eq!(verdict("config.providers.env.class", class), Verdict::Used);
}
