//! These tests make syncs fail, fill the disk, and delete files under a running server.

use super::*;
use crate::shard::ReplyState;
use crate::tests::rig::JobKind;

#[test]
fn a_failed_sync_acknowledges_nothing_and_is_final() {
    let mut rig = always();
    write_keys(&mut rig, 0..1);
    let mut first = rig.connect();
    let mut second = rig.connect();
    for (session, command) in [(&mut first, "SET a 1"), (&mut second, "SET b 2")] {
        send(&mut rig, session, command);
        rig.end_iteration();
    }
    rig.disk.state().faults.fail_sync_of = Some(".wal");
    assert!(
        rig.run(JobKind::Sync) && rig.run(JobKind::Sync),
        "the second one succeeds"
    );
    assert_eq!(rig.shard.reply_state(&first), ReplyState::Lost);
    assert_eq!(rig.shard.reply_state(&second), ReplyState::Lost);

    rig.clock.advance_ms(60_000);
    for command in ["SET c 3", "GET a", "DBSIZE", "SAVE", "RUVIO DIGEST"] {
        assert!(rig.ask(command).starts_with("-MISCONF"), "{command}");
    }
    let mut subscriber = rig.connect();
    rig.call(&mut subscriber, words("SUBSCRIBE c").borrow());
    let leak = r#"EVAL "redis.call('PUBLISH', 'c', redis.call('GET', KEYS[1]))" 1 a"#;
    assert!(rig.ask(leak).starts_with("-MISCONF"));
    rig.shard.fetch_messages(&mut subscriber);
    assert_eq!(subscriber.reply.len(), 0);
    assert_eq!(rig.ask("GET key:0"), r#""value:0""#);
    assert_eq!(rig.info("ruvio_persistence_state"), "error");
    assert!(rig.stop().is_err());
}

#[test]
fn what_a_restart_shows_after_a_failed_sync_is_really_on_disk() {
    let mut rig = Rig::new(config(Durability::Everysec));
    // These are enough keys that the segment is kept, and not copied whole.
    write_keys(&mut rig, 0..100);
    rig.clock.advance_ms(500);
    rig.settle();
    write_keys(&mut rig, 100..120);
    rig.disk.state().faults.fail_sync_of = Some(".wal");
    rig.clock.advance_ms(500);
    rig.settle();
    assert!(rig.ask("SET a 1").starts_with("-MISCONF"));
    assert_eq!(rig.ask("DBSIZE"), "120", "reads go on");

    let mut restarted = rig.kill_and_restart();
    assert_eq!(
        restarted.ask("DBSIZE"),
        "120",
        "the page cache still has them"
    );
    let disk = restarted
        .disk
        .after_power_cut(&mut fastrand::Rng::with_seed(0));
    assert_eq!(rig.start_on(disk).unwrap().ask("DBSIZE"), "120");
}

fn fill_disk(disk: &SimDisk) {
    let used = disk.state().used_bytes();
    disk.state().faults.capacity = Some(used);
}

fn free_disk(rig: &mut Rig) {
    rig.disk.state().faults.capacity = None;
    rig.clock.advance_ms(250);
    rig.settle();
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let mut rig = always();
    assert_eq!(rig.ask("SET soon-gone 1 PX 100"), "OK");
    fill_disk(&rig.disk);
    let mut rng = fastrand::Rng::with_seed(0);
    let pushed = (0..)
        .take_while(|_| {
            !rig.ask(&format!("RPUSH list {}", rng.u128(..)))
                .starts_with("-MISCONF")
        })
        .count()
        .to_string();
    assert_eq!(rig.info("ruvio_persistence_state"), "error");

    let mut session = rig.connect();
    let commands = [
        "MULTI",
        "FLUSHALL",
        "SELECT 1",
        "CONFIG SET max-connections 5",
        &format!("SET a {:0100}", 0),
        "EXEC",
    ];
    let replies = commands.map(|command| render(&rig.call(&mut session, words(command).borrow())));
    assert!(replies[5].starts_with("-MISCONF"), "{replies:?}");
    assert_eq!(
        (session.client.db, rig.shard.config().max_connections),
        (0, 10_000)
    );
    rig.clock.advance_ms(100);
    assert_eq!(
        (rig.ask("LLEN list"), rig.ask("GET soon-gone")),
        (pushed.clone(), "nil".into())
    );
    assert_eq!(rig.kill_and_restart().ask("LLEN list"), pushed);

    assert_eq!(rig.ask("SAVE"), "OK");
    free_disk(&mut rig);
    assert_eq!(rig.ask("SET resumed 1"), "OK");
    assert_eq!(rig.info("ruvio_persistence_state"), "ok");
    rig.check_replay();
}

#[test]
fn started_on_a_full_disk_it_serves_reads() {
    let mut rig = Rig::new(config(Durability::Everysec));
    write_keys(&mut rig, 0..20);
    // A directory of format version 1 has no reserves, and neither may a copy.
    rig.disk.remove_reserves();
    fill_disk(&rig.disk);
    for _crash_loop in 0..3 {
        rig = rig.kill_and_restart();
        assert_eq!(rig.ask("DBSIZE"), "20");
        assert!(rig.ask("SET a 1").starts_with("-MISCONF"));
        assert_eq!(rig.disk.paths(".wal").len(), 2);
    }
    free_disk(&mut rig);
    assert_eq!(rig.ask("SET a 1"), "OK");
    rig.check_replay();
}

#[test]
fn a_write_too_large_for_the_disk_starves_no_other() {
    let mut rig = with_small_segments();
    rig.disk.state().faults.capacity = Some(80_000);
    let large = format!("SET large {}", "x".repeat(50_000));
    let mut session = rig.connect();
    for round in 0..4 {
        // Each round uses up the spare segment, then asks for a huge one before the next is made.
        rig.clock.advance_ms(250);
        assert_eq!(
            send(&mut rig, &mut session, &format!("SET {round} {:03000}", 0)).unwrap(),
            "OK"
        );
        assert!(rig.ask(&large).starts_with("-MISCONF"));
    }
}

#[test]
fn a_fault_while_the_spare_is_replaced_loses_no_later_write() {
    for failing_call in 1..20 {
        let mut rig = with_small_segments();
        write_keys(&mut rig, 0..1);
        let mut session = rig.connect();
        let large = format!("SET large {:09000}", 0);
        assert_eq!(send(&mut rig, &mut session, &large), None);
        rig.end_iteration();
        let calls = rig.disk.state().calls;
        rig.disk.state().faults.fail_call = Some(calls + failing_call);
        assert!(rig.run(JobKind::Segment));
        rig.disk.state().faults.fail_call = None;

        let is_taken = |number: &u32| rig.ask(&format!("SET {number} {:01000}", 0)) == "OK";
        assert!((0..6).filter(is_taken).count() >= 3);
        let cut = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(0));
        for disk in [rig.disk.after_kill(), cut] {
            let digest = rig.start_on(disk).unwrap().digest();
            assert_eq!(digest, rig.digest(), "call {failing_call} failed");
        }
    }
}

#[test]
fn a_large_write_that_grows_while_it_waits_is_not_starved() {
    let mut rig = with_small_segments();
    assert_eq!(rig.ask(&format!("SET source {:09000}", 0)), "OK");
    let mut session = rig.connect();
    let is_done = |_| {
        let reply = send(&mut rig, &mut session, "COPY source copy");
        rig.ask("APPEND source more");
        reply.is_some()
    };
    assert!((0..3).any(is_done));
}

#[test]
fn no_write_is_acknowledged_once_the_directory_is_deleted() {
    let mut rig = always();
    write_keys(&mut rig, 0..1);
    rig.disk.remove_all("/srv/data".as_ref());
    let mut session = rig.connect();
    send(&mut rig, &mut session, "SET a 1");
    await_rescue(&mut rig);
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Lost);
    assert!(rig.ask("SET b 1").contains("has been deleted or moved"));
    assert_eq!(rig.ask("GET key:0"), r#""value:0""#);
}

#[test]
fn an_idle_server_notices_within_a_second_that_its_log_is_deleted() {
    let profiles = [
        Durability::Snapshot,
        Durability::Everysec,
        Durability::Always,
    ];
    for durability in profiles {
        let mut rig = Rig::new(config(durability));
        write_keys(&mut rig, 0..1);
        rig.disk.remove_all("/srv/data".as_ref());
        await_rescue(&mut rig);
        assert_eq!(rig.info("ruvio_persistence_state"), "error");
        assert!(rig.ask("SET a 1").starts_with("-MISCONF"));
    }
}
