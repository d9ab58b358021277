//! These tests run a server on a volume that runs short of space.

use super::*;
use crate::replication::RoleFile;
use crate::resp::OwnedRequest;
use crate::tests::rig::JobKind;
use crate::tests::small_volume::*;

#[test]
fn three_times_the_data_and_the_allowance_sustain_any_load() {
    for keys in [1, 10, 100, 1000] {
        let capacity = 3 * keys * VALUE_BYTES + ALLOWANCE_BYTES;
        let mut server = Server::on_volume(capacity, 1);
        server.overwrite(0, keys, 2 * capacity);
        server.kill_and_restart();
        server.overwrite(0, keys, capacity);
        server.pass_a_second();
        assert_eq!(server.rigs[0].info("ruvio_persistence_state"), "ok");
        assert_eq!(server.ask("SAVE"), "OK");
        server.kill_and_restart();
    }
}

#[test]
fn a_volume_below_the_allowance_works_with_smaller_segments() {
    let mut server = Server::on_volume(2 * SEGMENT_BYTES, 1);
    server.overwrite(0, 3, 10 * SEGMENT_BYTES);
    server.kill_and_restart();
}

#[test]
fn an_idle_shard_gives_up_its_space_for_a_busy_one() {
    let keys = 400;
    let mut server = Server::on_volume(3 * keys * VALUE_BYTES + 2 * ALLOWANCE_BYTES, 2);
    server.overwrite(1, keys, 5 * keys * VALUE_BYTES);
    for number in 0..keys {
        assert_eq!(
            server.call(1, words(&format!("DEL {}", key(1, number)))),
            "1"
        );
    }
    server.overwrite(0, keys, 5 * keys * VALUE_BYTES);
    server.kill_and_restart();
}

#[test]
fn history_goes_before_what_a_consumer_pins_and_that_before_any_write() {
    let mut server = Server::on_volume(ALLOWANCE_BYTES + 2 * SEGMENT_BYTES, 1);
    server.overwrite(0, 5, 2 * SEGMENT_BYTES);
    assert_eq!(server.ask("SAVE"), "OK");
    server.ask("CHANGES CONSUMER CREATE forgotten");
    while server.retained_after() == 0 {
        assert_eq!(server.set(0), "OK");
    }
    assert_eq!(server.consumer_state("forgotten"), "ok");

    server.overwrite(0, 5, 2 * ALLOWANCE_BYTES);
    assert_eq!(server.consumer_state("forgotten"), "lost");
    server.kill_and_restart();
}

#[test]
fn a_record_that_cannot_fit_costs_no_consumer_its_place() {
    let mut server = Server::on_volume(2 * ALLOWANCE_BYTES, 1);
    server.ask("CHANGES CONSUMER CREATE slow");
    server.overwrite(0, 5, 2 * SEGMENT_BYTES);
    assert_eq!(server.ask("SAVE"), "OK");
    let huge = ["SET", "huge", &"x".repeat(2 * ALLOWANCE_BYTES)];
    assert!(
        server
            .call(0, huge.into_iter().collect())
            .starts_with("-MISCONF")
    );
    assert_eq!(server.set(0), "OK");
    assert_eq!(server.consumer_state("slow"), "ok");
}

#[test]
fn a_volume_that_the_data_has_filled_is_freed_by_deleting_keys() {
    let capacity = 6 * ALLOWANCE_BYTES;
    let mut server = Server::on_volume(capacity, 1);
    let keys = server.fill_with_data();
    assert!(
        keys * VALUE_BYTES > capacity * 2 / 5,
        "only {keys} keys fit"
    );
    assert_eq!(server.ask("SAVE"), "OK");
    server.kill_and_restart();

    for number in 0..keys / 4 {
        assert_eq!(server.ask(&format!("DEL {}", key(0, number))), "1");
    }
    server.pass_a_second();
    server.overwrite(0, keys / 8, capacity / 2);
    server.kill_and_restart();
}

#[test]
fn deleting_data_that_compresses_frees_the_volume_too() {
    let mut server = Server::on_volume(2 * ALLOWANCE_BYTES, 1);
    let push = |server: &mut Server, list: usize| {
        let item = std::iter::repeat_with(|| server.rng.digit(4));
        let item: String = item.take(8000).collect();
        server.ask(&format!("RPUSH list:{} {item}", list % 2))
    };
    (0..).find(|list| push(&mut server, *list).starts_with("-MISCONF"));
    assert_eq!(server.ask("DEL list:0"), "1");
    server.pass_a_second();
    for _ in 0..20 {
        assert!(!push(&mut server, 1).starts_with('-'));
    }
}

#[test]
fn deletions_and_checkpoints_go_on_while_another_program_keeps_the_volume_full() {
    let mut server = Server::on_volume(16 * ALLOWANCE_BYTES, 1);
    let long_key = |number: usize| {
        let mut rng = fastrand::Rng::with_seed(number as u64);
        String::from_iter(std::iter::repeat_with(|| rng.alphanumeric()).take(400))
    };
    // Deleting these takes several times the log that is allocated and reserved.
    for number in 0..2000 {
        assert_eq!(server.ask(&format!("SET {} 1", long_key(number))), "OK");
    }
    let bytes_before = server.own_bytes();
    for number in 0..2000 {
        server.fill_from_outside();
        assert_eq!(server.ask(&format!("DEL {}", long_key(number))), "1");
        match number % 700 {
            300 => assert_eq!(server.ask("SAVE"), "OK"),
            600 => server.kill_and_restart(),
            _ => {}
        }
    }
    assert_eq!(server.ask("SAVE"), "OK");
    server.pass_a_second();
    assert!(server.own_bytes() < bytes_before / 8);
    server.kill_and_restart();
}

#[test]
fn a_role_can_be_stored_while_another_program_keeps_the_volume_full() {
    let mut server = Server::on_volume(16 * ALLOWANCE_BYTES, 1);
    assert_eq!(server.set(0), "OK");
    for epoch in 1..=20 {
        server.fill_from_outside();
        let file = RoleFile {
            epoch,
            ..RoleFile::default()
        };
        let dir = server.rigs[0].shard.log().data_dir().unwrap();
        file.write(dir).unwrap();
        assert_eq!(RoleFile::read(dir).unwrap(), file);
    }
}

#[test]
fn only_writes_that_add_data_are_refused_on_a_full_volume() {
    let mut server = Server::on_volume(2 * ALLOWANCE_BYTES, 1);
    for command in [
        "RPUSH list a b c d",
        "HSET hash a 1 b 2",
        "SADD set a b",
        "ZADD zset 1 a 2 b",
        "XADD stream 1-1 a 1",
        "XADD stream 2-1 a 1",
        "XGROUP CREATE stream group 0",
        "XREADGROUP GROUP group ann STREAMS stream >",
        r#"JSON.SET json $ '{"a":[1,2],"b":1}'"#,
        "CHANGES CONSUMER CREATE reader",
    ] {
        assert!(!server.ask(command).starts_with('-'), "{command}");
    }
    server.fill_with_data();
    // This fills the rest of any segment that still takes small writes.
    while server.ask("RPUSH tail x") != server.ask("RPUSH tail x") {}
    for command in [
        "LPOP list",
        "LREM list 1 b",
        "LTRIM list 0 0",
        "HDEL hash a",
        "SREM set a",
        "ZPOPMIN zset",
        "XACK stream group 1-1",
        "XDEL stream 1-1",
        "XTRIM stream MAXLEN 0",
        "XGROUP DESTROY stream group",
        "JSON.DEL json $.b",
        "JSON.ARRPOP json $.a",
        "EXPIRE list 100",
        "CHANGES CONSUMER DELETE reader",
        r#"EVAL "return redis.call('DEL', KEYS[1])" 1 set"#,
    ] {
        let before = server.rigs[0].shard.log().last_sequence();
        assert!(!server.ask(command).starts_with('-'), "{command}");
        assert!(
            server.rigs[0].shard.log().last_sequence() > before,
            "{command}"
        );
    }
    assert_eq!(server.ask("FLUSHALL"), "OK");
    server.pass_a_second();
    server.overwrite(0, 100, ALLOWANCE_BYTES);
}

#[test]
fn a_server_that_was_stopped_gets_out_of_a_volume_that_has_filled_since() {
    let mut server = Server::on_volume(4 * ALLOWANCE_BYTES, 1);
    server.overwrite(0, 200, 200 * VALUE_BYTES);
    server.rigs[0].stop().unwrap();
    server.fill_from_outside();
    server.kill_and_restart();
    assert_eq!(server.ask("SAVE"), "OK");
    for number in 5..200 {
        assert_eq!(server.ask(&format!("DEL {}", key(0, number))), "1");
    }
    server.pass_a_second();
    server.overwrite(0, 5, ALLOWANCE_BYTES);
}

#[test]
fn reserves_that_are_deleted_under_the_server_are_made_again() {
    let mut server = Server::on_volume(ALLOWANCE_BYTES, 1);
    server.overwrite(0, 5, SEGMENT_BYTES / 2);
    server.disk().remove_reserves();
    assert_eq!(server.ask("SAVE"), "OK");
    server.disk().remove_reserves();
    server.pass_a_second();
    server.fill_from_outside();
    assert_eq!(server.ask("FLUSHALL"), "OK");
    assert_eq!(server.ask("SAVE"), "OK");
}

#[test]
fn one_shard_does_not_take_the_space_that_the_checkpoint_of_another_has_freed() {
    let mut server = Server::on_volume(8 * ALLOWANCE_BYTES, 2);
    server.overwrite(1, 400, 800 * VALUE_BYTES);
    // The second shard's checkpoint ends, and its next segment job is slow to come.
    server.rigs[1].shard.request_snapshot().unwrap();
    server.rigs[1].end_iteration();
    assert!(server.rigs[1].run(JobKind::Checkpoint));
    let late = server.rigs.pop().unwrap();
    let mut session = server.rigs[0].connect();
    for number in 0..2000 {
        let mut value = vec![0; VALUE_BYTES];
        server.rng.fill(&mut value);
        let key = key(0, number);
        let request: OwnedRequest = [b"SET", key.as_bytes(), &value].into_iter().collect();
        server.rigs[0].execute(&mut session, request.borrow());
        server.run_jobs(&[JobKind::Sync, JobKind::Segment, JobKind::Checkpoint]);
    }
    server.rigs.push(late);
    assert_eq!(server.call(1, words(&format!("DEL {}", key(1, 0)))), "1");
    let rig = &mut server.rigs[1];
    let sequence = rig.shard.request_snapshot().unwrap();
    rig.settle();
    assert!(rig.shard.log().has_snapshot(sequence).unwrap());
}

#[test]
fn history_stays_while_the_newest_snapshot_is_damaged() {
    let mut server = Server::on_volume(4 * ALLOWANCE_BYTES, 1);
    server.overwrite(0, 50, 2 * SEGMENT_BYTES);
    assert_eq!(server.ask("SAVE"), "OK");
    let disk = server.disk();
    disk.edit(&disk.paths(".snap")[0], |bytes| bytes[100] ^= 1);
    server.fill_from_outside();
    // No checkpoint runs here, so the log stays the only good copy.
    let mut session = server.rigs[0].connect();
    let command = format!("SET more {:02000}", 0);
    while send(&mut server.rigs[0], &mut session, &command).is_some_and(|reply| reply == "OK") {
        server.run_jobs(&[JobKind::Sync, JobKind::Segment]);
    }
    assert_eq!(server.retained_after(), 0);
    server.kill_and_restart();
}

#[test]
fn compaction_without_room_for_a_scratch_file_gives_the_same_data() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 16 << 20,
        ..config(Durability::Everysec)
    });
    let mut session = rig.connect();
    let mut append = |rig: &mut Rig, key: &str, byte: u8| {
        let request: OwnedRequest = [b"SET", key.as_bytes(), &vec![byte; 1 << 20]]
            .into_iter()
            .collect();
        rig.call(&mut session, request.borrow());
    };
    write_keys(&mut rig, 0..300);
    assert_eq!(rig.ask("SAVE"), "OK");
    // One key is more than a pass can hold in memory, and the others need two passes.
    for round in 0..18 {
        append(&mut rig, "hot", round);
        append(&mut rig, &format!("key:{round}"), round);
        rig.ask(&format!("RPUSH list {round}"));
        rig.ask(&format!("SWAPDB 0 {}", round % 3));
    }
    let used = rig.disk.state().used_bytes();
    rig.disk.state().faults.capacity = Some(used);
    assert_eq!(rig.ask("SAVE"), "OK");
    let mut loaded = rig.kill_and_restart();
    assert_eq!(loaded.info("recovered_wal_records"), "0");
    assert_eq!(loaded.digest(), rig.digest());
}
