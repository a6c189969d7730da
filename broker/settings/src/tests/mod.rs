mod alter;
mod cluster;
mod layers;
mod manual;
mod properties;
mod review;
mod tables;

use crate::{BrokerSettings, Layers, Overrides};

type Pairs<'a> = &'a [(&'a str, &'a str)];

const NONE: &Overrides = &Overrides::new();

fn settings(pairs: Pairs) -> BrokerSettings {
    BrokerSettings::from_pairs(pairs.iter().copied()).unwrap()
}

fn overrides(pairs: Pairs) -> Overrides {
    let pairs = pairs.iter();
    pairs
        .map(|&(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// The settings with nothing on top.
fn bare(file: &BrokerSettings) -> Layers<'_> {
    Layers::of_file(file)
}
