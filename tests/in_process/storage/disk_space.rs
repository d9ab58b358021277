//! A volume that runs short. Sizes are a thousandth of the defaults, and values do not compress.

use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::clock::TestClock;
use crate::resp::OwnedRequest;
use crate::tests::rig::Lane;
use crate::tools::Tools;

const SEGMENT_BYTES: usize = 64 << 10;
/// The manual's 512 MiB for each shard.
const ALLOWANCE_BYTES: usize = 8 * SEGMENT_BYTES;
const VALUE_BYTES: usize = 2000;
const FILLER: &str = "/srv/filler";

/// A server on a volume of its own, whose checkpoints run only when a request waits for one.
struct Server {
    rigs: Vec<Rig>,
    rng: fastrand::Rng,
}

impl Server {
    fn on_volume(capacity: usize, shards: usize) -> Self {
        let disk = SimDisk::default();
        disk.state().faults.capacity = Some(capacity);
        let config = Config {
            shards,
            wal_segment_bytes: SEGMENT_BYTES as u64,
            cdc_retain_bytes: 4 * SEGMENT_BYTES as u64,
            ..config(Durability::Always)
        };
        Self {
            rigs: Rig::open_all(&config, &disk, &TestClock::new()).unwrap(),
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn disk(&self) -> SimDisk {
        self.rigs[0].disk.clone()
    }

    fn restart_on(&mut self, disk: SimDisk) {
        let (config, clock) = (self.rigs[0].shard.config().clone(), &self.rigs[0].clock);
        let rigs = Rig::open_all(&config, &disk, clock).unwrap();
        let digests = |rigs: &[Rig]| Vec::from_iter(rigs.iter().map(Rig::digest));
        assert_eq!(digests(&rigs), digests(&self.rigs));
        self.rigs = rigs;
    }

    fn kill_and_restart(&mut self) {
        self.restart_on(self.disk().after_kill());
    }

    fn run_jobs(&mut self, lanes: &[Lane]) {
        for rig in &mut self.rigs {
            rig.end_turn();
            while lanes.iter().any(|lane| rig.run(*lane)) {
                rig.end_turn();
            }
        }
    }

    fn pass_a_second(&mut self) {
        for _ in 0..4 {
            self.rigs[0].clock.advance_ms(250);
            self.run_jobs(&[Lane::Sync, Lane::Segment, Lane::Checkpoint]);
        }
    }

    fn call(&mut self, shard: usize, request: OwnedRequest) -> String {
        let mut session = self.rigs[shard].connect();
        for attempt in 0.. {
            let outcome = self.rigs[shard].execute(&mut session, request.borrow());
            self.run_jobs(&[Lane::Sync, Lane::Segment]);
            self.rigs[0].clock.advance_ms(5);
            if outcome == Outcome::Done {
                break;
            }
            if attempt > 10 {
                self.run_jobs(&[Lane::Checkpoint]);
            }
            assert!(attempt < 1000, "the request waits for ever");
        }
        let reply = render(session.reply.bytes());
        self.rigs[shard].shard.close_session(session);
        reply
    }

    fn ask(&mut self, command: &str) -> String {
        self.call(0, words(command))
    }

    fn set_on(&mut self, shard: usize, number: usize) -> String {
        let mut value = vec![0; VALUE_BYTES];
        self.rng.fill(&mut value);
        let key = key(shard, number);
        self.call(
            shard,
            [b"SET", key.as_bytes(), &value].into_iter().collect(),
        )
    }

    fn set(&mut self, number: usize) -> String {
        self.set_on(0, number)
    }

    /// Overwrites `keys` keys of a shard with this many bytes in all.
    fn overwrite(&mut self, shard: usize, keys: usize, bytes: usize) {
        for count in 0..bytes / VALUE_BYTES {
            let reply = self.set_on(shard, count % keys);
            assert_eq!(reply, "OK", "write {count}");
        }
    }

    /// Adds keys until one is refused, and gives their number.
    fn fill_with_data(&mut self) -> usize {
        let refused = (0..).find(|number| self.set(*number) != "OK").unwrap();
        assert!(self.set(refused).starts_with("-MISCONF"));
        assert_eq!(self.rigs[0].info("ruvio_persistence_state"), "error");
        refused
    }

    /// Another program takes every byte that is free.
    fn fill_from_outside(&self) {
        let disk = self.disk();
        let (capacity, used) = {
            let state = disk.state();
            (state.faults.capacity.unwrap(), state.used_bytes())
        };
        disk.edit(Path::new(FILLER), |bytes| {
            bytes.resize(bytes.len() + capacity - used, 0)
        });
    }

    fn own_bytes(&self) -> usize {
        let disk = self.disk();
        let filler = disk.files().get(Path::new(FILLER)).map_or(0, Vec::len);
        disk.state().used_bytes() - filler
    }

    fn retained_after(&self) -> u64 {
        let dir = self.rigs[0].shard.data_dir().unwrap();
        dir.files(0).retained_after
    }

    fn consumer_state(&mut self, name: &str) -> String {
        let list = self.ask("CHANGES CONSUMER LIST");
        let entry = list.split(&format!("\"{name}\"")).nth(1).unwrap();
        let state = entry.split("\"state\", \"").nth(1).unwrap();
        state.split('"').next().unwrap().into()
    }
}

/// The two tags lie on the two shards of a server that has two.
fn key(shard: usize, number: usize) -> String {
    format!("{{{}}}{number}", ["b", "a"][shard])
}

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
        let before = server.rigs[0].shard.last_sequence();
        assert!(!server.ask(command).starts_with('-'), "{command}");
        assert!(server.rigs[0].shard.last_sequence() > before, "{command}");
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
fn a_flush_frees_a_volume_on_which_no_other_deletion_fits() {
    let mut server = Server::on_volume(16 * ALLOWANCE_BYTES, 1);
    server.overwrite(0, 1500, 1500 * VALUE_BYTES);
    server.rigs[0].stop().unwrap();
    // Without its snapshot reserve, no checkpoint of the data can succeed.
    let reserve = Path::new("/srv/data/shard-0/snapshot.reserve");
    server.disk().remove_all(reserve);
    server.fill_from_outside();
    let tools = Tools::on(Arc::new(server.disk()), Box::new(TestClock::new()), 0);
    assert!(tools.compact(Path::new("/srv/data")).is_err());
    server.fill_from_outside();
    server.kill_and_restart();
    let mut delete = |number: &usize| {
        server.fill_from_outside();
        server.ask(&format!("DEL {}", key(0, *number))) == "1"
    };
    assert!((0..1500).find(|number| !delete(number)).is_some());

    assert_eq!(server.ask("FLUSHALL"), "OK");
    // The checkpoint that had no room before the flush is tried again after five seconds.
    (0..6).for_each(|_| server.pass_a_second());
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
    server.rigs[1].shard.host().request_snapshot().unwrap();
    server.rigs[1].end_turn();
    assert!(server.rigs[1].run(Lane::Checkpoint));
    let late = server.rigs.pop().unwrap();
    let mut session = server.rigs[0].connect();
    for number in 0..2000 {
        let mut value = vec![0; VALUE_BYTES];
        server.rng.fill(&mut value);
        let key = key(0, number);
        let request: OwnedRequest = [b"SET", key.as_bytes(), &value].into_iter().collect();
        server.rigs[0].execute(&mut session, request.borrow());
        server.run_jobs(&[Lane::Sync, Lane::Segment, Lane::Checkpoint]);
    }
    server.rigs.push(late);
    assert_eq!(server.call(1, words(&format!("DEL {}", key(1, 0)))), "1");
    let rig = &mut server.rigs[1];
    let sequence = rig.shard.host().request_snapshot().unwrap();
    rig.settle();
    assert!(rig.shard.host().has_snapshot(sequence).unwrap());
}

#[test]
fn compact_needs_no_free_space() {
    for is_stopped_cleanly in [false, true] {
        let mut server = Server::on_volume(8 * ALLOWANCE_BYTES, 1);
        server.overwrite(0, 200, 600 * VALUE_BYTES);
        assert_eq!(server.ask("SAVE"), "OK");
        server.overwrite(0, 200, 100 * VALUE_BYTES);
        if is_stopped_cleanly {
            server.rigs[0].stop().unwrap();
        }
        server.fill_from_outside();
        let disk = server.disk().after_kill();
        let tools = Tools::on(Arc::new(disk.clone()), Box::new(TestClock::new()), 0);
        tools.compact(Path::new("/srv/data")).unwrap();
        server.restart_on(disk);
        assert_eq!(server.set(0), "OK");
    }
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
        server.run_jobs(&[Lane::Sync, Lane::Segment]);
    }
    assert_eq!(server.retained_after(), 0);
    server.kill_and_restart();
}

#[test]
fn a_fold_without_room_for_a_scratch_file_gives_the_same_data() {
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
