//! The manual's table of APIs is the version table.

use klamm_protocol::versions::APIS;

const MANUAL: &str = include_str!("../../../docs/compatibility.md");

#[test]
fn the_manual_lists_exactly_the_versions_that_are_served() {
    let table = MANUAL
        .lines()
        .skip_while(|line| !line.starts_with("| Key | API | Versions |"));
    let rows = table.skip(2).take_while(|line| line.starts_with('|'));
    let listed: Vec<_> = rows
        .map(|row| {
            row.split('|')
                .skip(1)
                .take(3)
                .map(str::trim)
                .collect::<Vec<_>>()
        })
        .collect();
    let served: Vec<_> = APIS
        .iter()
        .map(|api| {
            let versions = match (api.min_version, api.max_version) {
                (min, max) if min == max => min.to_string(),
                (min, max) => format!("{min}-{max}"),
            };
            [
                (api.key as i16).to_string(),
                format!("{:?}", api.key),
                versions,
            ]
        })
        .collect();
    assert_eq!(listed, served);
}
