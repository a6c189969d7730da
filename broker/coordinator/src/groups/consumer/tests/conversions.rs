//! Groups that change their kind, and classic members in a consumer group.

use klamm_settings::MigrationPolicy;

use super::actors::Protocol::{Consumer, Cooperative, Eager};
use super::actors::{Actor, settle};
use super::*;

fn shares(actors: &[Actor]) -> Vec<usize> {
    let mut shares = Vec::from_iter(actors.iter().map(|actor| actor.owned.len()));
    shares.sort_unstable();
    shares
}

fn host_under(upgrade: bool, downgrade: bool) -> Host {
    host_with(Settings {
        consumer_migration_policy: MigrationPolicy { upgrade, downgrade },
        ..Settings::default()
    })
}

#[test]
fn a_group_goes_up_and_down_with_its_members_in_it() {
    for (classic, reloads) in [(Eager, false), (Cooperative, false), (Cooperative, true)] {
        let host = &mut host();
        let mut actors = vec![Actor::new(classic, None), Actor::new(classic, None)];
        settle(host, &mut actors);
        let ids = Vec::from_iter(actors.iter().map(|actor| actor.id.clone()));

        actors.push(Actor::new(Consumer, None));
        settle(host, &mut actors);
        assert_eq!(
            (listed(host).as_str(), shares(&actors)),
            ("consumer Stable", vec![1, 1, 2])
        );
        let members = describe(host).members;
        assert!(members.iter().map(|it| it.member_type).eq([0, 0, 1]));
        assert_eq!(commit(host, 2, &ids[0], actors[0].epoch, 0), Ok(()));
        assert_eq!(commit(host, 2, &ids[0], 99, 0), Err(IllegalGeneration));

        actors.pop().unwrap().leave(host);
        if reloads {
            host.reload();
        }
        assert_eq!(listed(host), "classic PreparingRebalance");
        assert_eq!(commit(host, 2, &ids[0], actors[0].epoch, 0), Ok(()));
        settle(host, &mut actors);
        assert_eq!(shares(&actors), [2, 2]);
        assert!(actors.iter().map(|actor| &actor.id).eq(&ids));
    }
}

#[test]
fn a_static_member_changes_protocol_without_a_rebalance() {
    let host = &mut host();
    let actors = &mut [Actor::new(Eager, None), Actor::new(Eager, Some("first"))];
    settle(host, actors);
    let before = actors.each_ref().map(|it| (it.epoch, it.owned.clone()));
    for (protocol, kind) in [(Consumer, "consumer Stable"), (Eager, "classic Stable")] {
        std::mem::replace(&mut actors[1], Actor::new(protocol, Some("first"))).leave(host);
        settle(host, actors);
        assert_eq!(listed(host), kind);
        assert_eq!(
            actors.each_ref().map(|it| (it.epoch, it.owned.clone())),
            before
        );
    }
}

#[test]
fn without_upgrades_a_classic_group_changes_only_when_empty() {
    let host = &mut host_under(false, true);
    let mut actors = vec![Actor::new(Eager, None)];
    settle(host, &mut actors);
    assert_eq!(told(host, joining("one")), Err(GroupIdNotFound));
    assert_eq!(listed(host), "classic Stable");
    actors.remove(0).leave(host);
    assert_eq!(told(host, joining("one")), given(2, &[0, 1, 2, 3]));
    told(host, beat("one", -1)).unwrap();
    settle(host, &mut [Actor::new(Eager, None)]);
    assert_eq!(listed(host), "classic Stable");
}

#[test]
fn without_downgrades_classic_members_carry_on_by_themselves() {
    let host = &mut host_under(true, false);
    let mut actors = Vec::from([Cooperative, Eager, Consumer].map(|it| Actor::new(it, None)));
    settle(host, &mut actors);
    actors.pop().unwrap().leave(host);
    host.set_topic("a", 6);
    settle(host, &mut actors);
    assert_eq!(
        (listed(host).as_str(), shares(&actors)),
        ("consumer Stable", vec![3, 3])
    );
}

#[test]
#[should_panic(expected = "InconsistentGroupProtocol")]
fn with_migration_disabled_a_classic_member_stays_out() {
    let host = &mut host_under(false, false);
    told(host, joining("one")).unwrap();
    Actor::new(Eager, None).step(host, false);
}
