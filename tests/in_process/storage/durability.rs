//! These tests check what each durability profile guarantees, and which replies wait for a sync.

use super::*;
use crate::shard::ReplyState::{self, Held, Released};
use crate::tests::rig::JobKind;

fn state_after(rig: &mut Rig, command: &str) -> ReplyState {
    let mut session = rig.connect();
    send(rig, &mut session, command);
    rig.shard.reply_state(&session)
}

fn keys_after_worst_power_cut(rig: &Rig) -> u32 {
    let keys = |seed| {
        let disk = rig
            .disk
            .after_power_cut(&mut fastrand::Rng::with_seed(seed));
        rig.start_on(disk).unwrap().ask("DBSIZE").parse().unwrap()
    };
    (0..20).map(keys).min().unwrap()
}

#[test]
fn under_always_only_what_reflects_an_unsynced_write_waits() {
    let mut rig = always();
    write_keys(&mut rig, 0..1);
    assert_eq!(state_after(&mut rig, "SET hot 1"), Held);
    rig.end_iteration();
    for command in [
        "GET hot",
        "MGET key:0 hot",
        "SETNX hot 2",
        "INCRBYFLOAT hot x",
        "DBSIZE",
        "SCAN 0",
        "RUVIO DIGEST",
    ] {
        assert_eq!(state_after(&mut rig, command), Held, "{command}");
    }
    for command in ["GET key:0", "GET missing", "PING", "INFO"] {
        assert_eq!(state_after(&mut rig, command), Released, "{command}");
    }
    assert_eq!(state_after(&mut rig, "FLUSHALL"), Held);
    assert_eq!(state_after(&mut rig, "GET key:0"), Held);
}

#[test]
fn the_next_batch_fills_while_the_last_one_syncs() {
    let mut rig = always();
    let mut sessions: Vec<_> = (0..10).map(|_| rig.connect()).collect();
    for session in &mut sessions {
        send(&mut rig, session, "INCR n");
        rig.end_iteration();
    }
    for (group, released) in [(1, 1), (9, 10)] {
        let done = rig.work(JobKind::Sync, group).unwrap();
        rig.shard.complete(done);
        let is_released = |session: &&Session| rig.shard.reply_state(session) == Released;
        assert_eq!(sessions.iter().filter(is_released).count(), released);
    }
    assert_eq!(rig.info("wal_syncs"), "2");
}

#[test]
fn everysec_keeps_its_window_when_traffic_stops_and_the_clock_goes_back() {
    let mut rig = Rig::new(config(Durability::Everysec));
    assert_eq!(
        state_after(&mut rig, "SET a 1"),
        Held,
        "until the kernel has it"
    );
    write_keys(&mut rig, 0..9);
    assert_eq!(keys_after_worst_power_cut(&rig), 0);
    rig.clock.advance_ms(-3_600_000);
    rig.clock.advance_ms(999);
    rig.settle();
    assert_eq!(keys_after_worst_power_cut(&rig), 10);
}

#[test]
fn waitaof_syncs_at_once() {
    for durability in [Durability::Everysec, Durability::Snapshot] {
        let mut rig = Rig::new(config(durability));
        let mut session = rig.connect();
        let mut ask =
            |rig: &mut Rig, command| render(&rig.call(&mut session, words(command).borrow()));
        ask(&mut rig, "SET a 1");
        assert_eq!(ask(&mut rig, "WAITAOF 0 0 0"), "[0, 0]");
        assert_eq!(ask(&mut rig, "WAITAOF 1 0 0"), "[1, 0]");
        assert_eq!(keys_after_worst_power_cut(&rig), 1);
        assert_eq!(
            ask(&mut rig, "WAITAOF 1 1 50"),
            "[1, 0]",
            "there is no replica"
        );
        assert_eq!(ask(&mut rig, "WAITAOF 1 0 -1"), "-ERR timeout is negative");
    }
}

#[test]
fn memory_stores_nothing_and_says_so() {
    let mut rig = Rig::new(config(Durability::Memory));
    write_keys(&mut rig, 0..3);
    for command in ["SAVE", "BGSAVE", "WAITAOF 1 0 0", "SHUTDOWN SAVE"] {
        assert!(rig.ask(command).contains("memory"), "{command}");
    }
    assert_eq!(rig.disk.state().calls, 0);
}

#[test]
fn a_sync_that_hangs_holds_writers_and_not_readers() {
    let mut rig = Rig::new(config(Durability::Everysec));
    write_keys(&mut rig, 0..1);
    let mut session = rig.connect();
    for _ in 0..2 {
        rig.clock.advance_ms(600);
        rig.end_iteration();
    }
    assert_eq!(send(&mut rig, &mut session, "SET a 1"), None);
    assert_eq!(state_after(&mut rig, "GET key:0"), Released);
    rig.settle();
    assert_eq!(send(&mut rig, &mut session, "SET a 1").unwrap(), "OK");
}
