//! These tests check that data, deadlines and times are right after a restart.

use super::*;
use crate::clock::TestClock;
use crate::resp::OwnedRequest;

#[test]
fn data_outlives_any_change_of_profile() {
    let profiles = [
        Durability::Snapshot,
        Durability::Always,
        Durability::Memory,
        Durability::Everysec,
        Durability::Snapshot,
    ];
    let mut disk = SimDisk::default();
    let mut stored = 0;
    for durability in profiles {
        let mut rig = Rig::open(config(durability), disk, TestClock::new()).unwrap();
        if durability != Durability::Memory {
            assert_eq!(rig.ask("DBSIZE"), stored.to_string());
            stored += 10;
        }
        write_keys(&mut rig, stored - 10..stored - 5);
        rig.ask("SAVE");
        write_keys(&mut rig, stored - 5..stored);
        disk = rig.stop().unwrap();
    }
}

#[test]
fn deadlines_pass_during_downtime_and_replay_uses_no_clock() {
    let mut rig = always();
    for command in [
        "SET a 1 PX 2000",
        "SET b 1 PX 2000",
        "INCR b",
        "PERSIST b",
        "HSET h gone 1 kept 2",
        "HEXPIRE h 2 FIELDS 1 gone",
    ] {
        assert!(!rig.ask(command).starts_with('-'));
    }
    rig.clock.advance_ms(5000);
    let mut rig = rig.kill_and_restart();
    let replies = ["GET a", "GET b", "TTL b", "HGETALL h"].map(|command| rig.ask(command));
    assert_eq!(replies, ["nil", r#""2""#, "-1", r#"["kept", "2"]"#]);
    rig.check_replay();
}

#[test]
fn float_increments_come_back_with_the_same_bytes_and_deadline() {
    let mut rig = always();
    for command in [
        "HSET h f 1.5",
        "HEXPIRE h 600 FIELDS 1 f",
        "HINCRBYFLOAT h f 0.1",
        "SET s 1.5 EX 600",
        "INCRBYFLOAT s 0.1",
    ] {
        assert!(!rig.ask(command).starts_with('-'));
    }
    let mut rig = rig.kill_and_restart();
    let replies =
        ["HGET h f", "HTTL h FIELDS 1 f", "GET s", "TTL s"].map(|command| rig.ask(command));
    assert_eq!(replies, [r#""1.6""#, "[600]", r#""1.6""#, "600"]);
}

#[test]
fn the_sweep_reclaims_keys_and_fields_in_bounded_steps() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4 << 20,
        ..config(Durability::Everysec)
    });
    for number in 0..6000 {
        rig.ask(&format!(
            "SET key:{number} v PX {}",
            if number < 10 { 9000 } else { 100 }
        ));
        rig.ask(&format!("HSET hash {number} v"));
        rig.ask(&format!(
            "HPEXPIRE hash {} FIELDS 1 {number}",
            if number < 10 { 9000 } else { 100 }
        ));
    }
    rig.clock.advance_ms(100);
    assert!(rig.shard.sweep_expired(), "there is more");
    assert!((3000..6000).contains(&rig.ask("DBSIZE").parse().unwrap()));
    for _tick in 0..30 {
        rig.shard.sweep_expired();
    }
    assert_eq!(
        (rig.ask("DBSIZE"), rig.info("expired_keys_active")),
        ("11".into(), "5990".into())
    );
    rig.clock.advance_ms(-100);
    assert_eq!(
        rig.ask("HLEN hash"),
        "10",
        "the fields are gone, not just hidden"
    );
    rig.check_replay();
}

#[test]
fn record_times_follow_the_clock_back() {
    let mut rig = always();
    write_keys(&mut rig, 0..1);
    rig.clock.advance_ms(-60_000);
    let mut rig = rig.kill_and_restart();
    write_keys(&mut rig, 1..2);
    assert_eq!(rig.ask("SAVE"), "OK");
    // After a restart this is the time of the snapshot's last record.
    assert_eq!(rig.kill_and_restart().ask("LASTSAVE"), "1799999940");
    // A save that lies in the future gives way to the start.
    rig.clock.advance_ms(-40_000);
    assert_eq!(rig.kill_and_restart().ask("LASTSAVE"), "1799999900");
}

#[test]
fn a_large_expiry_is_split_into_records() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4 << 20,
        ..config(Durability::Everysec)
    });
    let mut session = rig.connect();
    rig.ask("HSET hash kept 1");
    for letter in ["a", "b", "c"] {
        let field = &letter.repeat(3 << 20);
        for words in [
            &["HSET", "hash", field, "v"][..],
            &["HEXPIRE", "hash", "1", "FIELDS", "1", field],
        ] {
            let request: OwnedRequest = words.iter().collect();
            rig.call(&mut session, request.borrow());
        }
    }
    rig.clock.advance_ms(1000);
    let before = rig.shard.log().last_sequence();
    assert_eq!(rig.ask("HSET hash new 2"), "1");
    assert_eq!(rig.shard.log().last_sequence(), before + 4);
    assert_eq!(rig.kill_and_restart().digest(), rig.digest());
}
