//! The declarations are sound. The wire tests compare them with Kafka's.

use std::collections::BTreeSet;

use super::*;
use crate::definition::Definition;
use crate::{IoBackend, broker, group, topic};

fn check_table(definitions: impl Iterator<Item = Definition>) {
    let mut names = BTreeSet::new();
    for definition in definitions {
        let name = definition.name;
        assert!(names.insert(name), "{name} is declared twice");
        assert!(definition.text.ends_with('.'), "{name} has no text");
        assert!(
            !(definition.is_secret() && definition.dynamic),
            "{name} would be stored in the clear"
        );
        if let Some(default) = definition.default {
            assert_eq!(definition.parse(default).err(), None, "{name}");
        }
    }
}

#[test]
fn each_setting_is_declared_once_with_a_text_and_a_valid_default() {
    check_table(broker::definitions());
    check_table(topic::definitions());
    check_table(group::definitions());
}

#[test]
fn a_topics_default_is_that_of_the_broker_setting_behind_it() {
    let file = settings(&[]);
    for definition in topic::definitions() {
        let inherited = bare(&file).topic_value(&definition, NONE);
        assert_eq!(inherited, definition.default_value(), "{}", definition.name);
    }
}

#[test]
fn without_settings_a_node_is_local_and_durable() {
    let file = settings(&[]);
    let [listener] = &file.listeners[..] else {
        panic!("{:?}", file.listeners)
    };
    assert_eq!(
        (listener.host.as_deref(), listener.port),
        (Some("127.0.0.1"), 9092)
    );
    assert_eq!(
        file.log_dirs,
        ["./klamm-data"].map(std::path::PathBuf::from)
    );
    assert_eq!((file.node_id, file.num_shards), (1, None));
    assert_eq!(
        (file.io_backend, file.log_direct_io),
        (IoBackend::Auto, true)
    );
    assert_eq!(bare(&file).topic(NONE).flush_messages, 1);
}
