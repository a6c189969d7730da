//! What holds for any settings, on seeded random ones.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::definition::{Check, Definition};
use crate::{Alteration, Edit, Entry, Finding, Scope, Source, broker, review, topic};

/// Text at and around the limits of every type and check.
fn text_for(definition: &Definition) -> BoxedStrategy<String> {
    let mut limits = vec![
        0,
        i16::MAX.into(),
        i32::MIN.into(),
        i32::MAX.into(),
        i64::MIN,
        i64::MAX,
    ];
    let mut words = vec![
        "", "auto", "TRUE", "false", "0.5", "NaN", "*", "0:1", "A://:1", "1@a:1",
    ];
    match definition.check {
        Check::Between(least, most) => limits.extend([least, most]),
        Check::OneOf(allowed) => words.extend(allowed),
        _ => {}
    }
    words.extend(definition.default);
    let near = (select(limits), -2..=2_i128)
        .prop_map(|(limit, step)| (i128::from(limit) + step).to_string());
    let list = prop::collection::vec(select(words), 1..3).prop_map(|words| words.join(","));
    prop_oneof![4 => near, 4 => list, 1 => "(?s).{0,12}"].boxed()
}

fn pair(
    definitions: impl Iterator<Item = Definition>,
) -> impl Strategy<Value = (&'static str, String)> {
    select(definitions.collect::<Vec<_>>())
        .prop_flat_map(|definition| (Just(definition.name), text_for(&definition)))
}

fn edit(definitions: impl Iterator<Item = Definition>) -> impl Strategy<Value = (String, Edit)> {
    (pair(definitions), 0..6).prop_map(|((name, value), operation)| {
        let edit = match operation {
            0 => Edit::Delete,
            1 => Edit::Append(value),
            2 => Edit::Subtract(value),
            _ => Edit::Set(value),
        };
        (name.to_owned(), edit)
    })
}

fn with_effect() -> impl Iterator<Item = Definition> {
    broker::definitions().filter(|each| each.usage == crate::definition::Usage::Used)
}

/// Applies each edit that is accepted.
fn apply(layers: Layers, scope: Scope, edits: Vec<(String, Edit)>) -> Overrides {
    edits.into_iter().fold(Overrides::new(), |current, edit| {
        let altered = layers.alter(scope, &current, &Alteration::Edit(vec![edit]));
        altered.unwrap_or(current)
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Building the typed structs panics if a check lets through what a field cannot hold.
    #[test]
    fn a_setting_is_refused_by_name_or_fits_its_field(pairs in prop::collection::vec(pair(with_effect()), 20)) {
        for (name, value) in pairs {
            let (findings, file) = review([Entry::new(name, &value, "test")], "machine");
            prop_assert!(findings.iter().any(|finding| finding.name == name));
            prop_assert_eq!(file.is_none(), findings.iter().any(Finding::is_refused));
            if let Some(file) = file {
                prop_assert!(bare(&file).topic(NONE).flush_messages >= 1);
            }
        }
    }

    #[test]
    fn any_text_gives_one_short_line(name in "(?s).{0,30}", value in "(?s).{0,600}", known in pair(broker::definitions())) {
        let entries = [Entry::new(name, &value, "test"), Entry::new(known.0, &value, "test")];
        for finding in review(entries, "machine").0 {
            let line = finding.to_string();
            prop_assert!(!line.contains(char::is_control) && line.len() < 3000, "{}", line);
        }
    }

    #[test]
    fn spaces_around_a_value_change_nothing((name, value) in pair(broker::definitions())) {
        let findings = |value: &str| review([Entry::new(name, value, "test")], "machine").0;
        prop_assert_eq!(findings(&format!(" \t{value} \r")), findings(&value));
    }

    #[test]
    fn accepted_overrides_take_effect_and_can_be_copied(
        of_cluster in prop::collection::vec(edit(broker::definitions().filter(|each| each.dynamic)), 0..20),
        of_topic in prop::collection::vec(edit(topic::definitions()), 0..20),
    ) {
        let file = settings(&[]);
        let cluster = apply(bare(&file), Scope::Cluster, of_cluster);
        let layers = Layers { cluster: &cluster, ..bare(&file) };
        prop_assert_eq!(layers.describe_cluster().len(), cluster.len());

        let own = apply(layers, Scope::Topic, of_topic);
        let described = layers.describe_topic(&own);
        for each in &described {
            prop_assert_eq!(each.source == Source::Topic, own.contains_key(each.name));
        }
        // As a mirroring tool does: what was described makes the same topic on a bare broker.
        let pairs = described.iter().map(|each| (each.name, each.value.as_deref()));
        let copied = bare(&file).check_topic(pairs).unwrap();
        prop_assert_eq!(bare(&file).topic(&copied), layers.topic(&own));
    }
}
