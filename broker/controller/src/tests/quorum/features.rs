//! A feature's level, where a standby controller runs another release.

use super::*;

const NAME: &str = "klamm.format.version";

impl World {
    /// Why the active controller refuses the level, if it does.
    fn objection_to_level_one(&mut self) -> Option<String> {
        self.idle(1000);
        let leader = self.leader().unwrap();
        let controller = &mut self.member(leader).unwrap().controller;
        let update = FeatureUpdate {
            name: NAME.to_owned(),
            level: 1,
            may_downgrade: false,
        };
        let command = Command::UpdateFeatures {
            updates: vec![update],
            validate_only: false,
        };
        let settings = klamm_settings::BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
        let random = &mut || 0;
        let mut decision = decide::Decision::new(controller.image().clone(), &settings, random);
        decision.run(command).err().map(|refusal| refusal.message)
    }

    fn restart_with(&mut self, node: usize, features: Option<Vec<FeatureRange>>) {
        self.crash(node, false);
        self.nodes[node].features = features;
        self.start(node);
    }
}

#[test]
fn a_level_that_a_standby_lacks_is_refused_also_by_the_next_leader_while_it_is_down() {
    let mut world = World::settled(1, 5, 0);
    let leader = world.leader().unwrap();
    let standby = (leader + 1) % 5;
    assert_eq!(world.objection_to_level_one(), None);

    let mut older = supported_features();
    older.retain(|feature| feature.name != NAME);
    world.restart_with(standby, Some(older));
    let reason = format!("controller {standby} does not have it");
    assert!(world.objection_to_level_one().unwrap().contains(&reason));
    world.crash(standby, false);
    world.crash(leader, false);
    assert!(world.objection_to_level_one().unwrap().contains(&reason));

    world.restart_with(standby, None);
    assert_eq!(world.objection_to_level_one(), None);
}

#[test]
fn no_level_is_set_while_a_voter_has_never_been_heard_from() {
    let mut world = World::new(1, 3, 0);
    world.heal();
    world.run_until(3000, |it| it.member(0).is_some()).unwrap();
    world.crash(2, false);
    let reason = world.objection_to_level_one().unwrap();
    assert!(reason.contains("controller 2 has yet to say"), "{reason}");
    world.start(2);
    assert_eq!(world.objection_to_level_one(), None);
}
