//! The metadata file on a disk that fills or fails.

use super::*;

#[test]
fn snapshots_keep_the_file_small() {
    let (_simulation, machine) = machine();
    let settings = &[("metadata.log.max.record.bytes.between.snapshots", "30000")];
    let script = async |node: &Node, _: &Core| {
        for _ in 0..100 {
            node.create("t").await.unwrap();
            let key = TopicKey::Name("t".to_owned());
            assert!(node.client.delete_topics(vec![key]).await[0].is_ok());
        }
    };
    run(&machine, settings, script).unwrap();
    assert!(machine.disk().read(METADATA).unwrap().len() < 400_000);
}

#[test]
fn a_full_disk_refuses_new_topics_but_not_restarts_or_deletions() {
    let (_simulation, machine) = used_machine();
    machine.disk().set_free_bytes(Some(0));
    let disk = machine.clone();
    let script = async move |node: &Node, _: &Core| {
        // The last reservation has room for a few more.
        let mut expected = Vec::new();
        let refusal = loop {
            let name = format!("u{}", expected.len());
            match node.create(&name).await {
                Ok(()) => expected.push(name),
                Err(refusal) => break refusal,
            }
            assert!(expected.len() < 10);
        };
        assert_eq!(refusal.error, ResponseError::KafkaStorageError);
        let key = TopicKey::Name("t".to_owned());
        assert!(node.client.delete_topics(vec![key]).await[0].is_ok());
        disk.disk().set_free_bytes(None);
        node.create("v").await.unwrap();
        expected.push("v".to_owned());
        expected
    };
    let snapshot_always = &[("metadata.log.max.record.bytes.between.snapshots", "1")];
    let expected = run(&machine, snapshot_always, script).unwrap();
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), expected);
}

#[test]
fn a_failed_write_stops_the_control_plane_and_confirms_nothing() {
    let (_simulation, machine) = used_machine();
    let disk = machine.clone();
    let script = async move |node: &Node, _: &Core| {
        let broken = Effect::Fail(ErrorKind::Other);
        let is_write = |request: &Request| request.kind == Kind::SynchronousWrite;
        let rule = disk.disk().rule(broken, is_write);
        let (outcome, failure) = join(node.create("u"), node.quorum.failed()).await;
        rule.lift();
        assert_eq!(outcome.unwrap_err().error, ResponseError::RequestTimedOut);
        failure.to_string()
    };
    let message = run(&machine, &[], script).unwrap();
    assert!(message.contains(METADATA), "{message}");
    assert_eq!(topics_after_restart(&machine, &[]).unwrap()[0], "t");
}
