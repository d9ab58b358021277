//! Function libraries and users are definitions in shard 0's log. These tests take them through
//! restarts, power cuts, refused records and replicas.

use super::conversation::{Conversation, converse, render, words};
use super::migration::{Shards, settings};
use super::rig::{JobKind, Rig, config};
use crate::config::{Config, Durability};
use crate::record::{self, DefinitionEdit, DefinitionKind, Op, OpBuffer};
use crate::replication::apply_replicated;
use crate::shard::{Outcome, ReplyState, Session};

fn library(name: &str, function: &str, result: u32) -> String {
    format!(
        r##""#!lua name={name}\nredis.register_function('{function}', function() return {result} end)""##
    )
}

fn say(rig: &mut Rig, session: &mut Session, command: &str) -> String {
    render(&rig.call(session, words(command).borrow()))
}

fn execute(rig: &mut Rig, session: &mut Session, command: &str) -> Outcome {
    rig.execute(session, words(command).borrow())
}

fn logs_in(rig: &mut Rig, login: &str) -> bool {
    rig.ask(&format!("AUTH {login}")) == "OK"
}

/// Returns the shard after a replay of its log, and after loading a snapshot.
fn restarts(rig: &mut Rig) -> [Rig; 2] {
    let replayed = rig.kill_and_restart();
    rig.shard.request_snapshot().unwrap();
    rig.settle();
    [replayed, rig.kill_and_restart()]
}

fn restart_with(rig: &Rig, edit: impl FnOnce(&mut Config)) -> Rig {
    let mut config = rig.shard.config().clone();
    edit(&mut config);
    Rig::open(config, rig.disk.after_kill(), rig.clock.clone()).unwrap()
}

#[test]
fn functions_survive_a_restart_and_a_flush_and_deleted_ones_stay_away() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask(&format!("FUNCTION LOAD {}", library("flushed", "old", 0)));
    rig.ask("FUNCTION FLUSH");
    rig.ask(&format!("FUNCTION LOAD {}", library("a", "moving", 1)));
    rig.ask(&format!("FUNCTION LOAD {}", library("gone", "deleted", 2)));
    rig.ask(&format!(
        "FUNCTION LOAD REPLACE {}",
        library("a", "kept", 3)
    ));
    rig.ask(&format!("FUNCTION LOAD {}", library("b", "moving", 4)));
    rig.ask("FUNCTION LOAD single \"return 5\"");
    rig.ask("FUNCTION DELETE gone");
    rig.ask("FLUSHALL");
    let listed = rig.ask("FUNCTION LIST WITHCODE");
    for mut restarted in restarts(&mut rig) {
        assert_eq!(restarted.ask("FUNCTION LIST WITHCODE"), listed);
        for (function, result) in [("kept", "3"), ("moving", "4"), ("single", "5")] {
            assert_eq!(restarted.ask(&format!("FCALL {function} 0")), result);
        }
        for function in ["old", "deleted"] {
            let reply = restarted.ask(&format!("FCALL {function} 0"));
            assert_eq!(reply, "-ERR Function not found");
        }
    }
}

#[test]
fn a_transaction_sees_its_own_functions_and_stores_them_in_its_record() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        MULTI => OK
        FUNCTION LOAD f "return redis.call('INCR', 'n')" => QUEUED
        FCALL f 0 => QUEUED
        FUNCTION LOAD g "not lua" => QUEUED
        EXEC => ["f", 1, -ERR...
        "#,
    );
    assert_eq!(conversation.rig.shard.log().last_sequence(), 1);
    let mut restarted = conversation.rig.kill_and_restart();
    assert_eq!(restarted.ask("FCALL f 0"), "2");
    assert_eq!(restarted.ask("FCALL g 0"), "-ERR Function not found");
}

#[test]
fn commands_that_change_no_definition_log_nothing() {
    converse(
        r##"
        FUNCTION FLUSH => OK (not logged)
        FUNCTION DELETE none => -ERR Library not found (not logged)
        FUNCTION LOAD f "#!lua name=f" => -ERR the body of a single function cannot begin with #! (not logged)
        ACL DELUSER none => 0 (not logged)
        ACL SETUSER u +nonsense => -ERR Error in ACL SETUSER modifier... (not logged)
        "##,
    );
}

#[test]
fn a_change_that_the_log_refuses_has_no_effect() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("FUNCTION LOAD f \"return 1\"");
    rig.ask("ACL SETUSER kept on >pw");
    rig.refuse_writes(true);
    for command in [
        "FUNCTION LOAD f \"return 2\"",
        "FUNCTION LOAD g \"return 2\"",
        "FUNCTION DELETE f",
        "FUNCTION FLUSH",
        "ACL SETUSER new on >pw",
        "ACL DELUSER kept",
    ] {
        assert!(rig.ask(command).starts_with("-MISCONF"), "{command}");
        assert_eq!(rig.ask("FCALL f 0"), "1", "{command}");
        assert_eq!(rig.ask("FCALL g 0"), "-ERR Function not found");
        assert!(logs_in(&mut rig, "kept pw") && !logs_in(&mut rig, "new pw"));
    }
}

#[test]
fn other_shards_use_a_definition_only_once_its_record_is_on_disk() {
    let mut shards = Shards::new(settings(Durability::Always, 2));
    let [first, second] = &mut shards.rigs[..] else {
        unreachable!()
    };
    let mut session = second.connect();
    for command in ["FUNCTION LOAD f \"return 1\"", "ACL SETUSER u on >pw"] {
        assert_eq!(execute(second, &mut session, command), Outcome::OnShardZero);
        let mut forwarded = first.connect();
        assert_eq!(execute(first, &mut forwarded, command), Outcome::Done);
        first.end_iteration();
        assert_eq!(first.shard.reply_state(&forwarded), ReplyState::Held);
        // The client's next request must not overtake its change.
        assert_eq!(execute(first, &mut forwarded, "PING"), Outcome::Stalled);
        let is_in_force = |rig: &mut Rig| {
            if command.starts_with("ACL") {
                logs_in(rig, "u pw")
            } else {
                rig.ask("FCALL f 0") == "1"
            }
        };
        assert!(!is_in_force(second));
        while first.shard.reply_state(&forwarded) == ReplyState::Held {
            assert!(first.run(JobKind::Sync));
        }
        assert!(is_in_force(second));
        assert_eq!(execute(first, &mut forwarded, "PING"), Outcome::Done);
    }
    let mut restarted = shards.kill_and_restart();
    assert_eq!(restarted.rigs[1].ask("FCALL f 0"), "1");
    assert!(logs_in(&mut restarted.rigs[1], "u pw"));
}

#[test]
fn a_shard_that_has_missed_many_changes_catches_up() {
    let mut shards = Shards::new(settings(Durability::Memory, 2));
    shards.rigs[0].ask("FUNCTION LOAD gone \"return 0\"");
    assert_eq!(shards.rigs[1].ask("FCALL gone 0"), "0");
    shards.rigs[0].ask("FUNCTION DELETE gone");
    for number in 0..1100 {
        shards.rigs[0].ask(&format!("FUNCTION LOAD f{number} \"return {number}\""));
    }
    assert_eq!(
        shards.rigs[1].ask("FCALL gone 0"),
        "-ERR Function not found"
    );
    assert_eq!(shards.rigs[1].ask("FCALL f0 0"), "0");
    assert_eq!(shards.rigs[1].ask("FCALL f1099 0"), "1099");
}

#[test]
fn a_stored_library_that_does_not_fit_the_settings_is_named_and_loads_once_they_allow_it() {
    let mut rig = Rig::new(config(Durability::Always));
    let code = r##""#!lua name=big\nlocal t = ('x'):rep(4e6) redis.register_function('f', function() return #t end)""##;
    assert_eq!(rig.ask(&format!("FUNCTION LOAD {code}")), "\"big\"");
    let mut small = restart_with(&rig, |config| config.script_max_memory_bytes = 1 << 20);
    let reply = small.ask("FCALL f 0");
    assert!(
        reply.contains("The stored library 'big' could not be loaded"),
        "{reply}"
    );
    small.ask("CONFIG SET script-max-memory-bytes 64mb");
    assert_eq!(small.ask("FCALL f 0"), "4000000");
}

#[test]
fn users_survive_a_restart_and_deleted_ones_stay_away() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("ACL SETUSER app on >first ~app:* &news +@read \"(%W~out:* +set)\"");
    rig.ask("ACL SETUSER app >second <first -keys");
    rig.ask("ACL SETUSER gone on >pw");
    rig.ask("ACL DELUSER gone");
    rig.ask("ACL SETUSER default -flushdb");
    rig.ask("FLUSHALL");
    let listed = rig.ask("ACL LIST");
    for mut restarted in restarts(&mut rig) {
        assert_eq!(restarted.ask("ACL LIST"), listed);
        assert!(logs_in(&mut restarted, "app second"));
        assert!(!logs_in(&mut restarted, "app first") && !logs_in(&mut restarted, "gone pw"));
        assert!(restarted.ask("FLUSHDB").starts_with("-NOPERM"));
    }
}

#[test]
fn every_acknowledged_definition_survives_a_power_cut_and_no_other_is_in_force_before_it() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(config(Durability::Always));
        let mut sessions = Vec::new();
        for number in 0..rng.usize(1..8) {
            let mut session = rig.connect();
            let command = if number % 2 == 0 {
                format!("ACL SETUSER u{number} on >pw")
            } else {
                format!("FUNCTION LOAD f{number} \"return 1\"")
            };
            let is_done = execute(&mut rig, &mut session, &command) == Outcome::Done;
            sessions.push((number, is_done, session));
            rig.end_iteration();
            if rng.bool() {
                rig.run(JobKind::Sync);
            }
        }
        let in_force = rig.shard.server().users.latest();
        let mut restarted = rig.start_on(rig.disk.after_power_cut(&mut rng)).unwrap();
        for (number, is_done, session) in sessions {
            let is_acknowledged =
                is_done && rig.shard.reply_state(&session) == ReplyState::Released;
            let name = format!("u{number}");
            let was_shown = is_acknowledged || in_force.id_of(name.as_bytes()).is_some();
            let is_kept = logs_in(&mut restarted, &format!("{name} pw"))
                || restarted.ask(&format!("FCALL f{number} 0")) == "1";
            assert!(is_kept || !was_shown, "seed {seed}, number {number}");
        }
    }
}

#[test]
fn the_password_of_the_settings_is_never_stored_and_always_works_at_start_up() {
    let mut rig = Rig::new(Config {
        requirepass: Some("configured".into()),
        ..config(Durability::Always)
    });
    let mut admin = rig.connect();
    assert_eq!(say(&mut rig, &mut admin, "AUTH configured"), "OK");
    assert_eq!(
        say(&mut rig, &mut admin, "ACL SETUSER default >added"),
        "OK"
    );
    assert!(logs_in(&mut rig, "configured") && logs_in(&mut rig, "added"));
    let definitions = rig.shard.keyspace().definitions();
    let stored = definitions.get(DefinitionKind::User, b"default").unwrap();
    assert_eq!(stored.iter().filter(|byte| **byte == b'#').count(), 1);

    let mut rotated = restart_with(&rig, |config| config.requirepass = Some("rotated".into()));
    assert!(logs_in(&mut rotated, "rotated") && logs_in(&mut rotated, "added"));
    assert!(!logs_in(&mut rotated, "configured"));

    assert_eq!(
        say(&mut rig, &mut admin, "ACL SETUSER default <configured"),
        "OK"
    );
    assert!(!logs_in(&mut rig, "configured"));
    assert!(logs_in(&mut rig.kill_and_restart(), "configured"));
}

#[test]
fn a_password_that_is_set_later_protects_a_stored_default_user() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("ACL SETUSER default -flushdb");
    let mut protected = restart_with(&rig, |config| config.requirepass = Some("pw".into()));
    assert!(protected.ask("GET a").starts_with("-NOAUTH"));
    assert!(logs_in(&mut protected, "pw"));
}

#[test]
fn a_setting_ends_a_lock_out_and_keeps_the_other_users() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("ACL SETUSER app on >pw");
    rig.ask("ACL SETUSER default off");
    assert!(rig.kill_and_restart().ask("PING").starts_with("-NOAUTH"));
    let mut opened = restart_with(&rig, |config| config.ignore_stored_default_user = true);
    assert!(logs_in(&mut opened, "app pw"));
    assert_eq!(opened.ask("ACL SETUSER default on"), "OK");
    let mut repaired = restart_with(&opened, |config| config.ignore_stored_default_user = false);
    assert_eq!(repaired.ask("PING"), "PONG");
}

#[test]
fn a_server_with_an_acl_file_neither_reads_nor_writes_stored_users() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("ACL SETUSER stored on >pw");
    let mut with_file = restart_with(&rig, |config| config.aclfile = Some("users.acl".into()));
    assert!(!logs_in(&mut with_file, "stored pw"));
    assert_eq!(with_file.ask("ACL SETUSER local on >pw"), "OK");
    assert!(logs_in(&mut with_file, "local pw"));
    assert_eq!(with_file.shard.log().last_sequence(), 1);
}

#[test]
fn a_user_who_deletes_itself_gets_the_reply() {
    let mut rig = Rig::new(config(Durability::Always));
    rig.ask("ACL SETUSER me on >pw +@all");
    let mut session = rig.connect();
    say(&mut rig, &mut session, "AUTH me pw");
    assert_eq!(say(&mut rig, &mut session, "ACL DELUSER me"), "1");
    let id = session.client.id;
    assert!(session.client.closing && rig.shard.server().registry_of(id).get(id).is_some());
}

/// Gives a shard one record of a primary, which sets a definition.
fn replicate(replica: &mut Rig, kind: DefinitionKind, name: &str, body: &str) {
    let mut ops = OpBuffer::default();
    let body = body.as_bytes();
    ops.push(&Op::of_shard(
        name.as_bytes(),
        DefinitionEdit::Set { kind, body },
    ));
    let record = record::Record {
        sequence: replica.shard.log().last_sequence() + 1,
        time_micros: 1,
        follows_clock_break: false,
        ops: ops.bytes(),
    };
    assert!(apply_replicated(&mut replica.shard, &record).is_ok());
    replica.settle();
}

#[test]
fn a_replica_on_the_network_is_not_opened_by_its_primary_and_denies_rules_that_it_cannot_read() {
    let mut replica = Rig::new(Config {
        address: "0.0.0.0:6379".parse().unwrap(),
        requirepass: Some("pw".into()),
        ..config(Durability::Always)
    });
    replicate(
        &mut replica,
        DefinitionKind::User,
        "default",
        "on nopass ~* +@all",
    );
    assert!(replica.ask("GET a").starts_with("-NOAUTH"));
    replicate(&mut replica, DefinitionKind::User, "app", "on nopass +get");
    assert!(logs_in(&mut replica, "app any"));
    replicate(
        &mut replica,
        DefinitionKind::User,
        "app",
        "on nopass +@all -later",
    );
    assert!(!logs_in(&mut replica, "app any"));
}

#[test]
fn the_ops_on_definitions_keep_their_bytes() {
    let mut ops = OpBuffer::default();
    let set = DefinitionEdit::Set {
        kind: DefinitionKind::User,
        body: b"on",
    };
    ops.push(&Op::of_shard(b"u", set));
    let delete = DefinitionEdit::Delete(DefinitionKind::ClusterMap);
    ops.push(&Op::of_shard(b"g", delete));
    let expected = [
        &[10, 0, 0, 1, b'u', 14, 0, 1, 2, b'o', b'n'][..],
        &[7, 0, 0, 1, b'g', 14, 1, 2],
    ];
    assert_eq!(ops.bytes(), expected.concat());
}
