//! These tests cover blocking commands, and the order in which blocked clients are served.

use std::sync::Arc;

use crate::config::Durability;
use crate::shard::{ConnectionHandle, Outcome, ReplyState, Session};
use crate::tests::conversation::{converse, render, words};
use crate::tests::rig::{Rig, config};

/// A blocked client keeps its command, so that a test can retry it.
pub struct Waiting {
    pub session: Session,
    pub command: &'static str,
}

impl Waiting {
    pub fn on(rig: &mut Rig, command: &'static str) -> Self {
        let session = rig.connect();
        Self { session, command }.start(rig)
    }

    pub fn start(mut self, rig: &mut Rig) -> Self {
        assert_eq!(self.reply(rig), None);
        self
    }

    /// Retries the command, and returns its reply unless it is still blocked.
    pub fn reply(&mut self, rig: &mut Rig) -> Option<String> {
        let outcome = rig.execute(&mut self.session, words(self.command).borrow());
        (outcome == Outcome::Done).then(|| render(self.session.reply.bytes()))
    }
}

pub fn always() -> Rig {
    Rig::new(config(Durability::Always))
}

#[test]
fn what_is_there_is_taken_at_once_and_nothing_waits_in_a_transaction() {
    converse(
        r#"
        RPUSH l a b c d e f => 6
        ZADD z 1 a 2 b 3 c => 3
        BLPOP none l 0 => ["l", "a"]
        BRPOP l 0.5 => ["l", "f"]
        BLMOVE l m LEFT RIGHT 0 => "b"
        BRPOPLPUSH l m 0 => "e"
        BLMPOP 0 2 none l RIGHT COUNT 5 => ["l", ["d", "c"]]
        BZPOPMIN none z 0 => ["z", "a", "1"]
        BZPOPMAX z 0 => ["z", "c", "3"]
        BZMPOP 0 1 z MIN => ["z", [["b", "2"]]]
        BLPOP l 0.01 => nil[] (not logged)
        BLMOVE l m LEFT LEFT 0.01 => nil[]
        BZPOPMIN m 0 => -WRONGTYPE...
        BLPOP l -1 => -ERR timeout is negative
        BLPOP l soon => -ERR timeout is not a float or out of range
        BLPOP l 1e100 => -ERR timeout is out of range
        COMMAND GETKEYS BLMPOP 1 2 a b LEFT => ["a", "b"]
        COMMAND GETKEYS BLPOP a b 1 => ["a", "b"]
        MULTI => OK
        BLPOP l 0 => QUEUED
        BLMOVE l m LEFT LEFT 0 => QUEUED
        EXEC => [nil[], nil]
        LLEN l => 0
        "#,
    );
}

#[test]
fn waiters_are_served_in_order_before_any_other_command_and_only_once_it_is_synced() {
    let mut rig = always();
    let commands = ["BRPOP high default low 0", "BLPOP low low 0", "BLPOP low 0"];
    let [mut first, mut second, mut third] = commands.map(|command| Waiting::on(&mut rig, command));
    assert_eq!(rig.info("blocked_clients"), "3");
    let mut writer = rig.connect();
    for command in ["RPUSH low x y", "LPOP low"] {
        rig.execute(&mut writer, words(command).borrow());
    }
    assert_eq!(writer.reply.bytes(), b":2\r\n$-1\r\n");
    assert_eq!(third.reply(&mut rig), None);
    assert_eq!(second.reply(&mut rig).unwrap(), r#"["low", "x"]"#);
    assert_eq!(first.reply(&mut rig).unwrap(), r#"["low", "y"]"#);
    assert_eq!(rig.shard.reply_state(&first.session), ReplyState::Held);
    assert_eq!(rig.info("blocked_clients"), "1");
    rig.check_replay();
}

#[test]
fn only_a_committed_value_of_the_right_type_ends_a_wait() {
    let mut rig = always();
    let mut list = Waiting::on(&mut rig, "BLPOP k 0");
    let mut zset = Waiting::on(&mut rig, "BZPOPMIN k 0");
    let mut writer = rig.connect();
    for command in [
        "MULTI",
        "RPUSH k x",
        "DEL k",
        "EXEC",
        "SET k text",
        "DEL k",
        "ZADD k 1 m",
    ] {
        rig.call(&mut writer, words(command).borrow());
    }
    assert_eq!(zset.reply(&mut rig).unwrap(), r#"["k", "m", "1"]"#);
    assert_eq!(list.reply(&mut rig), None);
    for command in ["SELECT 1", "RPUSH k swapped", "SWAPDB 0 1"] {
        assert_eq!(list.reply(&mut rig), None);
        rig.call(&mut writer, words(command).borrow());
    }
    assert_eq!(list.reply(&mut rig).unwrap(), r#"["k", "swapped"]"#);
}

#[test]
fn a_moved_item_serves_the_next_waiter_and_a_wrong_target_takes_nothing() {
    let mut rig = always();
    rig.ask("SET text x");
    let commands = ["BLPOP b 0", "BRPOPLPUSH a text 0", "BLMOVE a b LEFT LEFT 0"];
    let [mut last, mut wrong, mut mover] = commands.map(|command| Waiting::on(&mut rig, command));
    rig.ask("RPUSH a job");
    assert!(wrong.reply(&mut rig).unwrap().starts_with("-WRONGTYPE"));
    assert_eq!(mover.reply(&mut rig).unwrap(), r#""job""#);
    assert_eq!(last.reply(&mut rig).unwrap(), r#"["b", "job"]"#);
    rig.check_replay();
}

#[test]
fn nothing_is_handed_to_a_client_that_has_gone() {
    struct ClosedConnection;
    impl ConnectionHandle for ClosedConnection {
        fn is_gone(&self) -> bool {
            true
        }

        fn wake(&self) {}

        fn disconnect(&self) {}
    }
    let mut rig = always();
    let closed = Waiting::on(&mut rig, "BLPOP k 0");
    rig.shard.close_session(closed.session);
    let mut session = rig.connect();
    let command = "BLPOP k 0";
    session.connection = Some(Arc::new(ClosedConnection));
    let _unnoticed = Waiting { session, command }.start(&mut rig);
    rig.ask("RPUSH k job");
    assert_eq!(
        (rig.ask("LLEN k"), rig.info("blocked_clients")),
        ("1".into(), "0".into())
    );
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_it_is_unblocked() {
    let mut rig = always();
    let mut timed = Waiting::on(&mut rig, "BLPOP k 1.5");
    rig.clock.advance_ms(1500);
    assert_eq!(timed.reply(&mut rig), None);
    rig.clock.advance_ms(1);
    assert_eq!(timed.reply(&mut rig).unwrap(), "nil[]");
    for (how, reply) in [
        ("", "nil[]"),
        ("ERROR", "-UNBLOCKED client unblocked via CLIENT UNBLOCK"),
    ] {
        let mut waiting = Waiting::on(&mut rig, "BLPOP k 0");
        let unblock = format!("CLIENT UNBLOCK {} {how}", waiting.session.client.id);
        assert_eq!([rig.ask(&unblock), rig.ask(&unblock)], ["1", "0"]);
        assert_eq!(waiting.reply(&mut rig).unwrap(), reply);
    }
    assert_eq!([rig.ask("RPUSH k x"), rig.ask("LLEN k")], ["1", "1"]);
}

#[test]
fn a_waiter_under_backpressure_keeps_its_place_in_the_queue() {
    let mut rig = always();
    let mut mover = Waiting::on(&mut rig, "BLMOVE jobs taken LEFT LEFT 0");
    let mut other = rig.connect();
    let job = "x".repeat(9000);
    // The blocked command's write needs a new segment, and the spare segment has just been taken.
    rig.ask(&format!("SET filler {job}"));
    let push = words(&format!("RPUSH jobs {job}"));
    assert_eq!(rig.execute(&mut other, push.borrow()), Outcome::Done);
    assert_eq!(mover.reply(&mut rig), None);
    assert_eq!(
        rig.execute(&mut other, words("LPOP jobs").borrow()),
        Outcome::Stalled
    );
    rig.settle();
    assert_eq!(mover.reply(&mut rig).unwrap(), format!("\"{job}\""));
}
