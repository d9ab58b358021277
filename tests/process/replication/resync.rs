//! These tests check when a replica needs a full resync, and when it keeps its data.

use super::*;

fn miss_some_checkpoints(replica: &mut Node, primary: &Node) -> Result<()> {
    primary.write(0..100)?;
    replica.await_same_data(primary)?;
    replica.server.kill()?;
    for _ in 0..4 {
        primary.write(0..1000)?;
        primary.expect("SAVE => OK");
    }
    replica.server.restart()
}

#[test]
fn a_restarted_replica_resumes_from_its_cursor() -> Result<()> {
    let primary = Node::start("--shards 2 --wal-segment-bytes 16kb --cdc-retain-bytes 0")?;
    let mut replica = Node::start("--shards 2")?;
    replica.follow(&primary, "");
    miss_some_checkpoints(&mut replica, &primary)?;
    replica.await_same_data(&primary)?;
    assert!(!replica.has_resynced()?);
    Ok(())
}

#[test]
fn a_replica_that_is_too_far_behind_gets_a_full_resync() -> Result<()> {
    let primary = Node::start(&format!("--shards 2 {NO_RETENTION}"))?;
    let mut replica = primary.replica("--shards 2")?;
    miss_some_checkpoints(&mut replica, &primary)?;
    primary.write(0..1000)?;
    replica.await_same_data(&primary)?;
    assert!(replica.has_resynced()? && !replica.server.log()?.contains("set-aside"));
    replica.server.restart()?;
    replica.await_same_data(&primary)
}

#[test]
fn replicas_keep_their_data_when_the_primary_returns_empty() -> Result<()> {
    let mut primary = Node::start("")?;
    let mut replicas = [primary.replica("")?, primary.replica("")?];
    primary.write(0..50)?;
    replicas
        .iter()
        .try_for_each(|replica| replica.await_same_data(&primary))?;
    let digests = primary.digests()?;
    primary.server.kill()?;
    std::fs::remove_dir_all(primary.server.dir().join("data"))?;
    primary.server.restart()?;
    replicas[1].server.restart()?;
    for replica in &replicas {
        replica.await_info("replication_error", "unrelated history")?;
        assert_eq!(replica.info("master_link_status")?, "down");
        assert_eq!(replica.digests()?, digests);
    }

    primary.expect("SET new 1 => OK");
    replicas[0].follow(&primary, "YIELD");
    replicas[0].await_same_data(&primary)?;
    let log = replicas[0].server.log()?;
    let aside = log
        .split("is kept in ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    assert_eq!(
        Node::start(&format!("--data-dir {aside}"))?.digests()?,
        digests
    );

    // `YIELD` applied only once, so the replica keeps its data this time.
    primary.server.kill()?;
    std::fs::remove_dir_all(primary.server.dir().join("data"))?;
    primary.server.restart()?;
    replicas[0].await_info("replication_error", "unrelated history")?;
    replicas[0].expect("GET new => 1");
    Ok(())
}

#[test]
fn a_directory_that_was_copied_by_hand_and_written_is_noticed() -> Result<()> {
    let mut original = Node::start("")?;
    original.write(0..10)?;
    original.server.terminate()?;
    let mut copied = Node::start("")?;
    copied.server.kill()?;
    std::fs::remove_dir_all(copied.server.dir().join("data"))?;
    let mut cp = std::process::Command::new("cp");
    assert!(
        cp.arg("-r")
            .arg(original.server.dir().join("data"))
            .arg(copied.server.dir())
            .status()?
            .success()
    );
    original.server.restart()?;
    copied.server.restart()?;
    copied.write(10..12)?;
    copied.follow(&original, "");
    copied.await_info("replication_error", "has lost records")?;
    original.write(20..30)?;
    copied.await_info("replication_error", "its records differ")?;
    copied.follow(&original, "YIELD");
    copied.await_same_data(&original)
}
