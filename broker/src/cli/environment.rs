//! Settings from `KAFKA_*` variables, as Kafka's container images take them.

use std::ffi::OsString;

use klamm_settings::Entry;

/// In order of variable name, so that a start does not depend on the order of the environment.
pub fn entries(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<Entry> {
    let entries = variables.filter_map(|(variable, value)| {
        let variable = variable.to_string_lossy();
        let origin = variable.escape_debug().to_string();
        Some(Entry::new(
            setting_name(&variable)?,
            value.to_string_lossy(),
            origin,
        ))
    });
    let mut entries: Vec<Entry> = entries.collect();
    entries.sort_by(|left, right| left.origin.cmp(&right.origin));
    entries
}

fn setting_name(variable: &str) -> Option<String> {
    let name = variable.strip_prefix("KAFKA_")?;
    // Bitnami's image has the longer prefix.
    let name = name.strip_prefix("CFG_").unwrap_or(name);
    if is_for_the_jvm(name) || is_from_kubernetes(name) {
        return None;
    }
    let name = name.to_lowercase().replace('_', ".");
    Some(name.replace("...", "-").replace("..", "_"))
}

/// Whether it is read by Kafka's start scripts or set by its images.
fn is_for_the_jvm(name: &str) -> bool {
    matches!(name, "VERSION" | "HOME" | "DEBUG")
        || (name.split('_')).any(|word| matches!(word, "OPTS" | "JMX" | "LOG4J"))
}

/// Kubernetes sets these in every pod, for each service whose name starts with `kafka`.
fn is_from_kubernetes(name: &str) -> bool {
    name.ends_with("SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

#[cfg(test)]
mod tests {
    use klamm_settings::{BrokerSettings, Layers};

    use super::*;

    #[test]
    fn underscores_stand_for_dots_underscores_and_hyphens() {
        assert_eq!(setting_name("KAFKA_A_B__C___D").unwrap(), "a.b_c-d");
        assert_eq!(setting_name("KAFKA_CFG_LOG_DIRS").unwrap(), "log.dirs");
    }

    #[test]
    fn every_setting_has_a_variable() {
        let file = &BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
        for setting in Layers::of_file(file).describe_node() {
            let variable = format!("KAFKA_{}", setting.name.to_uppercase().replace('.', "_"));
            assert_eq!(setting_name(&variable).as_deref(), Some(setting.name));
        }
    }

    #[test]
    fn variables_meant_for_others_are_no_settings() {
        for variable in [
            "PATH",
            "KAFKA_OPTS",
            "KAFKA_HEAP_OPTS",
            "KAFKA_JMX_HOSTNAME",
            "KAFKA_TOOLS_LOG4J_LOGLEVEL",
            "KAFKA_VERSION",
            "KAFKA_PORT",
            "KAFKA_PORT_9092_TCP_ADDR",
            "KAFKA_SERVICE_HOST",
            "KAFKA_UI_SERVICE_PORT_HTTP",
        ] {
            assert_eq!(setting_name(variable), None, "{variable}");
        }
    }
}
