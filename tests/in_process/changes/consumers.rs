//! These tests cover named consumers and the log that is retained for them.

use super::*;
use crate::tests::rig::JobKind;

#[test]
fn consumers_are_created_moved_listed_and_deleted() {
    converse(
        r#"
        CHANGES CONSUMER LIST => []
        SET a 1 => OK
        CHANGES CONSUMER CREATE mirror => "1800000000000:0:1"
        CHANGES CONSUMER CREATE mirror FROM 0:0 => -ERR change consumer already exists (not logged)
        CHANGES CONSUMER CREATE "a b" => -ERR a change consumer's name is...
        CHANGES CONSUMER CREATE other FROM 0:9 => -ERR change cursor is ahead of this server
        CHANGES CONSUMER CREATE other FROM SNAPSHOT => -ERR invalid change cursor
        CHANGES CONSUMER MAKE other => -ERR unknown subcommand 'MAKE'. Try CHANGES CONSUMER HELP.
        CHANGES CONSUMER LIST => [["name", "mirror", "cursor", "1800000000000:0:1", "lag_records", 0, "lag_bytes", 0, "state", "ok"]]
        SET b 1 => OK
        FLUSHALL => OK
        CHANGES CONSUMER LIST => [["name", "mirror", "cursor", "1800000000000:0:1", "lag_records", 2, ...
        CHANGES ACK mirror 0:3 => OK
        CHANGES ACK mirror 0:2 => OK (not logged)
        CHANGES ACK mirror 0:9 => -ERR change cursor is ahead of this server
        CHANGES ACK nobody 0:3 => -ERR no such change consumer 'nobody'
        CHANGES CONSUMER LIST => [["name", "mirror", "cursor", "1800000000000:0:3", "lag_records", 1, ...
        CHANGES ACK mirror 0:5 => OK
        # Passing only acknowledgements is no news, or an idle log would grow for ever.
        CHANGES ACK mirror 0:6 => OK (not logged)
        WATCH mirror => OK
        2> CHANGES CONSUMER DELETE mirror => 1
        MULTI => OK
        CHANGES CONSUMER DELETE mirror => QUEUED
        EXEC => [0]
        "#,
    );
}

#[test]
fn a_consumer_that_is_away_resumes_with_nothing_missed() {
    let mut rig = rig_keeping(8192, 1 << 20);
    write(&mut rig, 0..10);
    assert_eq!(ask(&mut rig, "CHANGES CONSUMER CREATE away"), "\"G:0:10\"");
    for round in 0..4 {
        write(&mut rig, 10 + round * 500..510 + round * 500);
        rig = rig.kill_and_restart();
    }
    assert!(rig.info("cdc_max_lag_bytes").parse::<u64>().unwrap() > 10 * 8192);
    let line = rig.info("cdc_consumer0");
    assert!(
        line.starts_with("name=away,cursor=") && line.ends_with(",state=ok"),
        "{line}"
    );
    assert_eq!(
        values(&feed(&mut rig, "CONSUMER away VALUES")),
        Vec::from_iter(10..2010)
    );

    let held = rig.disk.state().used_bytes();
    assert_eq!(ask(&mut rig, "CHANGES ACK away 0:2011"), "OK");
    assert_eq!(rig.info("cdc_max_lag_records"), "0");
    write(&mut rig, 0..50);
    assert!(rig.disk.state().used_bytes() < held / 3);
}

#[test]
fn a_consumer_past_the_limit_is_lost_and_the_disk_does_not_fill() {
    let mut rig = rig_keeping(4096, 40_000);
    ask(&mut rig, "CHANGES CONSUMER CREATE away");
    for round in 0..60 {
        write(&mut rig, round * 50..(round + 1) * 50);
        assert!(rig.disk.stored_bytes() < 70_000);
        let is_lost = ask(&mut rig, "CHANGES CONSUMER LIST").contains("lost");
        assert!(is_lost || round < 20);
        let messages = feed(&mut rig, "CONSUMER away VALUES");
        if is_lost {
            assert!(round > 8 && messages[1].starts_with("[resync"), "{round}");
        } else {
            assert_eq!(values(&messages), Vec::from_iter(0..(round + 1) * 50));
        }
    }
    assert_eq!(rig.info("cdc_lost_consumers"), "1");
    let refusal = ask(&mut rig, "CHANGES CONSUMER CREATE late FROM 0:5");
    assert_eq!(refusal, "-ERR change cursor is older than the retained log");
    assert_eq!(ask(&mut rig, "CHANGES ACK away 0:3001"), "OK");
    assert_eq!(rig.info("cdc_lost_consumers"), "0");
}

#[test]
fn an_acknowledgement_lost_in_a_power_cut_has_released_no_log() {
    let mut rig = Rig::new(Config {
        durability: Durability::Everysec,
        ..rig_keeping(0, 1 << 20).shard.config().clone()
    });
    ask(&mut rig, "CHANGES CONSUMER CREATE slow");
    write(&mut rig, 0..310);
    let mut session = rig.connect();
    rig.execute(&mut session, words("BGSAVE").borrow());
    while {
        rig.end_iteration();
        rig.run(JobKind::Sync)
    } {}
    rig.execute(&mut session, words("CHANGES ACK slow 0:311").borrow());
    assert!(rig.run(JobKind::Checkpoint));
    let mut restarted = rig.kill_and_restart();
    assert_eq!(
        values(&feed(&mut restarted, "CONSUMER slow VALUES")),
        Vec::from_iter(0..310)
    );
}

#[test]
fn an_acknowledgement_in_a_refused_transaction_is_rolled_back() {
    let mut rig = always();
    ask(&mut rig, "CHANGES CONSUMER CREATE c");
    write(&mut rig, 0..3);
    let before = rig.ask("CHANGES CONSUMER LIST");
    let mut session = rig.connect();
    rig.refuse_writes(true);
    for command in [
        "MULTI",
        "CHANGES ACK c 0:4",
        "CHANGES CONSUMER DELETE c",
        "EXEC",
    ] {
        rig.call(&mut session, words(command).borrow());
    }
    assert_eq!(rig.ask("CHANGES CONSUMER LIST"), before);
}

#[test]
fn large_writes_before_a_consumer_do_not_count_against_it() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 1 << 20,
        ..rig_keeping(0, 10_000).shard.config().clone()
    });
    rig.ask(&format!("SET large {}", "x".repeat(60_000)));
    ask(&mut rig, "CHANGES CONSUMER CREATE c");
    write(&mut rig, 0..3);
    assert_eq!(values(&feed(&mut rig, "CONSUMER c VALUES")), [0, 1, 2]);
}

#[test]
fn no_consumer_is_made_in_log_that_a_running_checkpoint_has_given_up() {
    let mut rig = always();
    write(&mut rig, 0..10);
    rig.shard.log().data_dir().unwrap().pins(0).trim(|_| 5);
    let refusal = ask(&mut rig, "CHANGES CONSUMER CREATE c FROM 0:4");
    assert_eq!(refusal, "-ERR change cursor is older than the retained log");
    assert_eq!(
        ask(&mut rig, "CHANGES CONSUMER CREATE c FROM 0:5"),
        "\"G:0:5\""
    );
}

#[test]
fn a_consumer_whose_record_was_refused_holds_no_log() {
    let mut rig = rig_keeping(8192, 1 << 20);
    write(&mut rig, 0..10);
    rig.refuse_writes(true);
    assert!(ask(&mut rig, "CHANGES CONSUMER CREATE refused").starts_with("-MISCONF"));
    rig.refuse_writes(false);
    write(&mut rig, 0..2000);
    rig.ask("SAVE");
    assert!(rig.disk.stored_bytes() < 10 * 8192);
}
