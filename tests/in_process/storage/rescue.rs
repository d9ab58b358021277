//! These tests damage or delete the files of a running shard, and expect it to mend them and go on.

use std::path::Path;

use super::scrub::{dir_of, flip, pass, with_every_kind_of_file};
use super::*;
use crate::log::{Follower, FollowerKind};
use crate::record::{ClusterMigration, Op, OpBuffer, SlotEdit, TokenEdit};
use crate::routing::SlotRange;
use crate::shard::ReplyState;
use crate::tests::rig::JobKind;

/// Returns the digest of the keys, and the ops that rebuild all other state.
fn state(rig: &Rig) -> (String, Vec<u8>) {
    let mut ops = OpBuffer::default();
    for op in rig.shard.keyspace().describe_bookkeeping() {
        ops.push(&op);
    }
    (rig.digest(), ops.bytes().into())
}

/// Returns a shard with all kinds of state, most of it only in the log after its snapshot.
fn sample(durability: Durability) -> Rig {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        ..config(durability)
    });
    write_keys(&mut rig, 0..10);
    for command in [
        "SAVE",
        "SET timed 1 EX 1000",
        "HSET hash a 1 b 2",
        "HEXPIRE hash 1000 FIELDS 1 a",
        "XADD stream * a 1",
        "XGROUP CREATE stream readers 0",
        "XREADGROUP GROUP readers one STREAMS stream >",
        "MOVE key:1 7",
        "ACL SETUSER reader on nopass +get",
        "CHANGES CONSUMER CREATE mirror",
    ] {
        let reply = rig.ask(command);
        assert!(!reply.starts_with('-'), "{command}: {reply}");
    }
    raise_token_floor(&mut rig, 1 << 60);
    write_keys(&mut rig, 10..130);
    rig.clock.advance_ms(1000);
    rig.settle();
    rig
}

fn raise_token_floor(rig: &mut Rig, floor: u64) {
    let op = Op::of_shard(b"", TokenEdit::RaiseFloor(floor));
    rig.shard.commit_deferrable(&[op]);
}

/// Runs the scrub, and lets the shard see what it has found.
fn find_damage(rig: &mut Rig) {
    pass(&dir_of(rig));
    rig.clock.advance_ms(600);
}

/// Runs the shard until it has taken the first step of saving its memory.
fn begin_rescue(rig: &mut Rig) {
    find_damage(rig);
    for _ in 0..10 {
        rig.end_iteration();
        if rig.run(JobKind::Rescue) {
            return;
        }
        while rig.run(JobKind::Sync) | rig.run(JobKind::Segment) {}
    }
    panic!("no rescue has begun");
}

/// Checks that the files are intact and hold what memory does, also after further writes.
fn check_mended(rig: &mut Rig) {
    rig.settle();
    let after_cut = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(1));
    assert_eq!(state(&rig.start_on(after_cut).unwrap()), state(rig));
    write_keys(rig, 1000..1100);
    pass(&dir_of(rig));
    assert_eq!(rig.info("damaged_files"), "0");
    assert_eq!(rig.info("ruvio_persistence_state"), "ok");
    rig.check_replay();
}

fn is_set_aside(path: &Path) -> bool {
    path.to_str().unwrap().contains("set-aside")
}

#[test]
fn any_file_that_is_damaged_or_deleted_is_mended() {
    for durability in [Durability::Always, Durability::Everysec] {
        let files = sample(durability).disk.files();
        assert!(files.len() >= 5);
        for (path, is_deleted) in files.keys().flat_map(|path| [(path, false), (path, true)]) {
            let mut rig = sample(durability);
            let before = state(&rig);
            if is_deleted {
                rig.disk.remove_all(path);
            } else {
                rig.disk.edit(path, |bytes| bytes[20] ^= 1);
            }
            find_damage(&mut rig);
            await_rescue(&mut rig);
            assert_eq!(rig.info("damaged_files_found"), "1", "{path:?}");
            assert_eq!(state(&rig), before);
            check_mended(&mut rig);
        }
    }
}

#[test]
fn a_checkpoint_that_finds_damage_saves_memory_and_keeps_the_file() {
    let mut rig = sample(Durability::Always);
    let segment = flip(&rig.disk, "value:70");
    assert_eq!(rig.ask("SAVE"), "OK");
    let (kept, _) = find_in_log(&rig.disk, "value:71");
    assert!(is_set_aside(&kept) && kept.file_name() == segment.file_name());
    check_mended(&mut rig);
}

#[test]
fn damaged_history_is_dropped_only_as_far_as_needed() {
    let mut rig = with_every_kind_of_file();
    for numbers in [130..260, 260..390] {
        write_keys(&mut rig, numbers);
        assert_eq!(rig.ask("SAVE"), "OK");
    }
    let before = dir_of(&rig).files(0);
    flip(&rig.disk, "value:11");
    find_damage(&mut rig);
    rig.settle();
    let after = dir_of(&rig).files(0);
    assert!(after.retained_after > 0 && before.snapshots.ends_with(&after.snapshots));
    check_mended(&mut rig);
}

#[test]
fn a_damaged_snapshot_that_the_log_can_replace_costs_no_history() {
    let mut rig = sample(Durability::Always);
    let snapshot = &rig.disk.paths(".snap")[0];
    rig.disk.edit(snapshot, |bytes| bytes[20] ^= 1);
    find_damage(&mut rig);
    check_mended(&mut rig);
    assert_eq!(dir_of(&rig).files(0).retained_after, 0);
}

#[test]
fn a_crash_or_a_fault_at_any_step_loses_nothing_more() {
    let mut outcomes = [0, 0];
    for call in 1.. {
        let mut rig = always();
        write_keys(&mut rig, 0..5);
        let before = state(&rig);
        let (segment, offset) = find_in_log(&rig.disk, "value:3");
        flip(&rig.disk, "value:3");
        find_damage(&mut rig);
        let calls = rig.disk.state().calls;
        rig.disk.state().faults.fail_from_call = Some(calls + call);
        rig.settle();
        if !rig.disk.state().is_dead() {
            break;
        }
        for seed in 0..4 {
            let disk = rig
                .disk
                .after_power_cut(&mut fastrand::Rng::with_seed(seed));
            let restarted = rig.start_on(disk.after_kill());
            outcomes[usize::from(restarted.is_ok())] += 1;
            // A refusal must be for the one bad bit alone.
            let restarted = restarted.unwrap_or_else(|_| {
                disk.edit(&segment, |bytes| bytes[offset] ^= 1);
                rig.start_on(disk).unwrap()
            });
            assert_eq!(state(&restarted), before, "call {call}");
        }
        rig.disk.state().faults.fail_from_call = None;
        rig.clock.advance_ms(5000);
        rig.settle();
        if rig.info("damaged_files") == "0" {
            assert_eq!(state(&rig.kill_and_restart()), before, "call {call}");
        } else {
            assert!(dir_of(&rig).is_in_doubt());
            for command in ["SAVE", "SET a 1"] {
                assert!(rig.ask(command).starts_with("-MISCONF"), "call {call}");
            }
        }
    }
    assert!(outcomes[0] > 20 && outcomes[1] > 4, "{outcomes:?}");
}

#[test]
fn writers_wait_and_readers_go_on_while_memory_is_saved_in_steps() {
    let mut rig = always();
    let fill = "for i = 1, 3000 do redis.call('SET', KEYS[1] .. i, ('v'):rep(2000)) end";
    rig.ask("CONFIG SET script-undeclared-keys yes");
    assert_eq!(rig.ask(&format!("EVAL \"{fill}\" 1 bulk")), "nil");
    rig.ask("SET brief 1 PX 100");
    write_keys(&mut rig, 0..10);
    let last = rig.shard.log().last_sequence();
    let mut follower = Follower::after(dir_of(&rig), 0, 0, FollowerKind::Replica);
    follower.read(last, u64::MAX >> 1, |_| Ok(Ok(()))).unwrap();
    flip(&rig.disk, "value:3");
    begin_rescue(&mut rig);
    let [mut reader, mut writer] = [rig.connect(), rig.connect()];
    let mut steps = 0;
    while send(&mut rig, &mut writer, "SET late 1").is_none() {
        let read = send(&mut rig, &mut reader, "MGET key:3 brief");
        assert_eq!(read.as_deref(), Some(r#"["value:3", nil]"#));
        assert_eq!(rig.shard.reply_state(&reader), ReplyState::Released);
        rig.end_iteration();
        assert!(rig.run(JobKind::Rescue));
        steps += 1;
    }
    assert!(steps >= 10, "{steps}");
    assert_eq!(dir_of(&rig).files(0).retained_after, last);
    check_mended(&mut rig);
    follower.read(last + 1, 1 << 20, |_| Ok(Ok(()))).unwrap();
    assert_eq!(follower.sequence(), last + 1);
}

#[test]
fn records_that_cannot_wait_are_saved_with_the_data_that_they_have_changed() {
    let mut rig = sample(Durability::Always);
    flip(&rig.disk, "value:70");
    begin_rescue(&mut rig);
    let last = rig.shard.log().last_sequence();
    let slots: SlotRange = "0-8000".parse().unwrap();
    let release = SlotEdit::Release(ClusterMigration { id: 1, slots });
    rig.shard.commit_deferrable(&[Op::of_shard(b"", release)]);
    rig.end_iteration();
    assert!(rig.run(JobKind::Rescue));
    raise_token_floor(&mut rig, 1 << 61);
    rig.settle();
    assert_eq!(rig.shard.log().synced_sequence(), last + 2);
    rig.shard.db.delete_departed_keys();
    check_mended(&mut rig);
}

#[test]
fn a_write_to_a_deleted_segment_is_acknowledged_only_once_memory_is_saved() {
    let mut rig = sample(Durability::Always);
    rig.disk.remove_all("/srv/data/shard-0".as_ref());
    let mut session = rig.connect();
    send(&mut rig, &mut session, "SET a 1");
    rig.end_iteration();
    assert!(rig.run(JobKind::Sync));
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Held);
    await_rescue(&mut rig);
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Released);
    check_mended(&mut rig);
}

#[test]
fn a_deleted_data_directory_is_made_again_only_by_save() {
    let mut rig = sample(Durability::Everysec);
    let role = Path::new("/srv/data/ROLE");
    let stored = dir_of(&rig).replace_file("ROLE", "ROLE.tmp", b"role");
    stored.unwrap();
    rig.disk.remove_all("/srv/data".as_ref());
    for _ in 0..2 {
        rig.clock.advance_ms(6000);
        await_rescue(&mut rig);
        assert!(rig.ask("SET a 1").contains("send SAVE"));
        assert!(rig.disk.files().is_empty());
    }
    assert_eq!(rig.ask("SAVE"), "OK");
    assert_eq!(rig.disk.files()[role], b"role");
    check_mended(&mut rig);
}

#[test]
fn a_consumer_with_no_lag_needs_none_of_the_dropped_log() {
    let mut rig = sample(Durability::Always);
    rig.ask("CHANGES CONSUMER CREATE current FROM NOW");
    flip(&rig.disk, "value:70");
    assert_eq!(rig.ask("SAVE"), "OK");
    let list = rig.kill_and_restart().ask("CHANGES CONSUMER LIST");
    let (current, mirror) = list.split_once("mirror").unwrap();
    assert!(
        !current.contains("lost") && mirror.contains("lost"),
        "{list}"
    );
}

#[test]
fn a_stop_finishes_saving_memory() {
    let mut rig = sample(Durability::Everysec);
    flip(&rig.disk, "value:70");
    rig.ask("SET unsynced 1");
    pass(&dir_of(&rig));
    let before = state(&rig);
    let stopped = rig.stop().unwrap();
    assert_eq!(state(&rig.start_on(stopped).unwrap()), before);
}

#[test]
fn memory_is_saved_on_a_full_volume() {
    let mut rig = sample(Durability::Always);
    let used = rig.disk.state().used_bytes();
    rig.disk.state().faults.capacity = Some(used);
    flip(&rig.disk, "value:70");
    find_damage(&mut rig);
    rig.settle();
    assert_eq!(rig.info("damaged_files"), "0");
    assert!(!rig.disk.files().keys().any(|path| is_set_aside(path)));
    assert_eq!(state(&rig.kill_and_restart()), state(&rig));
}

#[test]
fn a_failed_sync_stays_final() {
    let mut rig = sample(Durability::Always);
    rig.disk.state().faults.fail_sync_of = Some("");
    let mut session = rig.connect();
    send(&mut rig, &mut session, "SET a 1");
    rig.settle();
    flip(&rig.disk, "value:70");
    find_damage(&mut rig);
    assert!(rig.ask("SAVE").starts_with("-MISCONF"));
    assert!(rig.ask("SET b 1").starts_with("-MISCONF"));
    assert_eq!(rig.info("damaged_files"), "1");
}
