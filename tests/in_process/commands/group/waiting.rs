//! These tests cover consumers that block in `XREADGROUP`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::shard::ConnectionHandle;
use crate::tests::commands::blocking::{Waiting, always};
use crate::tests::rig::Rig;

const ANN: &str = "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >";
const BOB: &str = "XREADGROUP GROUP g bob BLOCK 0 STREAMS s >";

fn with_group() -> Rig {
    let mut rig = always();
    rig.ask("XGROUP CREATE s g $ MKSTREAM");
    rig
}

fn delivery_of(ms: u32) -> Option<String> {
    Some(format!(r#"[["s", [["{ms}-0", ["f", "v"]]]]]"#))
}

#[test]
fn what_waiters_were_given_and_have_acknowledged_outlives_a_restart() {
    let mut rig = with_group();
    for ms in 1..=1000 {
        let mut waiting = Waiting::on(&mut rig, ANN);
        rig.ask(&format!("XADD s {ms} f v"));
        assert_eq!(waiting.reply(&mut rig), delivery_of(ms));
        rig.shard.close_session(waiting.session);
        if ms % 400 != 0 {
            assert_eq!(rig.ask(&format!("XACK s g {ms}")), "1");
        }
    }
    rig.ask("XREADGROUP GROUP g ann STREAMS s 400");
    rig.check_replay();
    let mut restarted = rig.kill_and_restart();
    let describe = "XINFO STREAM s FULL";
    assert_eq!(restarted.ask(describe), rig.ask(describe));
    assert_eq!(
        restarted.ask("XPENDING s g - + 9"),
        r#"[["400-0", "ann", 0, 1], ["800-0", "ann", 0, 2]]"#
    );
    assert_eq!(restarted.ask("XREADGROUP GROUP g bob STREAMS s >"), "nil[]");
}

#[test]
fn each_group_serves_its_first_waiter_and_keeps_the_consumers_that_waited() {
    let mut rig = with_group();
    rig.ask("XGROUP CREATE s other $");
    let commands = [
        BOB,
        ANN,
        "XREADGROUP GROUP other cy BLOCK 0 STREAMS s s > >",
    ];
    let [mut bob, mut ann, mut other] = commands.map(|command| Waiting::on(&mut rig, command));
    rig.settle();
    assert_eq!(
        rig.kill_and_restart().ask("XGROUP CREATECONSUMER s g ann"),
        "0"
    );
    rig.ask("XADD s 1 f v");
    assert_eq!(ann.reply(&mut rig), None);
    assert_eq!(bob.reply(&mut rig), delivery_of(1));
    assert_eq!(other.reply(&mut rig), delivery_of(1));
    rig.ask("XGROUP SETID s g 0");
    assert_eq!(ann.reply(&mut rig), delivery_of(1));
    rig.check_replay();
}

#[test]
fn a_wait_ends_with_its_key_or_group() {
    let no_group = "-NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option";
    for (command, error) in [
        ("DEL s", no_group),
        ("RENAME s t", no_group),
        ("FLUSHALL", no_group),
        ("SWAPDB 1 0", no_group),
        ("XGROUP DESTROY s g", no_group),
        ("RENAME plain s", no_group),
        ("SET s text", "-WRONGTYPE"),
        ("SUNIONSTORE s set", "-WRONGTYPE"),
    ] {
        let mut rig = with_group();
        rig.ask("XADD plain 1 f v");
        rig.ask("SADD set m");
        let mut waiting = Waiting::on(&mut rig, ANN);
        rig.ask(command);
        assert!(
            waiting.reply(&mut rig).unwrap().starts_with(error),
            "{command}"
        );
    }
}

#[test]
fn only_the_next_waiter_is_run_and_not_if_it_has_disconnected() {
    /// This connection counts calls of `is_gone`, which the shard makes before each run. Only the
    /// first call finds a connection gone.
    struct CountingConnection(AtomicU32);
    impl ConnectionHandle for CountingConnection {
        fn is_gone(&self) -> bool {
            self.0.fetch_add(1, Relaxed) == 0
        }

        fn wake(&self) {}

        fn disconnect(&self) {}
    }
    let mut rig = with_group();
    let connection = Arc::new(CountingConnection(0.into()));
    let [_gone, mut bob, ..] = [ANN, BOB, ANN, ANN, ANN].map(|command| {
        let mut session = rig.connect();
        session.connection = Some(connection.clone());
        Waiting { session, command }.start(&mut rig)
    });
    rig.ask("XADD s 1 f v");
    assert_eq!(bob.reply(&mut rig), delivery_of(1));
    assert_eq!(rig.ask("XACK s g 1"), "1");
    assert_eq!(
        (connection.0.load(Relaxed), rig.info("blocked_clients")),
        (2, "3".into())
    );
}

#[test]
fn a_waiter_is_told_when_its_stream_expires_or_is_evicted() {
    for ending in [
        "PEXPIRE s 5",
        "CONFIG SET maxmemory 1 maxmemory-policy allkeys-lru",
    ] {
        let mut rig = with_group();
        let mut waiting = Waiting::on(&mut rig, ANN);
        rig.ask(ending);
        rig.clock.advance_ms(5);
        rig.shard.sweep_expired();
        rig.shard.evict_excess();
        rig.settle();
        assert!(
            waiting.reply(&mut rig).unwrap().starts_with("-NOGROUP"),
            "{ending}"
        );
    }
}

#[test]
fn a_reader_whose_consumer_cannot_be_logged_is_refused_and_does_not_wait() {
    let mut rig = with_group();
    rig.refuse_writes(true);
    assert_eq!(rig.ask(ANN), "-MISCONF full");
}
