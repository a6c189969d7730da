use crate::*;

#[test]
fn defaults_resolve() {
    let file =
        BrokerSettings::from_pairs([("log.direct.io", "auto"), ("num.shards", "auto")]).unwrap();
    let none = Overrides::new();
    let layers = Layers {
        file: &file,
        cluster: &none,
        node: &none,
    };
    assert_eq!(layers.topic(&none).retention_ms, Some(604_800_000));
    assert_eq!(layers.describe_topic(&none).len(), 37);
    assert!(layers.describe_node().len() > 300);
}
