//! These tests check what replication does to a data directory, on the simulated disk. The links
//! are tested in `tests/process`.

use std::sync::Arc;

use super::rig::{Rig, config};
use super::sim_disk::SimDisk;
use crate::clock::{Clock, TestClock};
use crate::cluster::{MemberId, Role};
use crate::config::{Config, Durability};
use crate::log::metadata::MetadataBlock;
use crate::log::{self, DataDir, Generation, Lineage};
use crate::net::frame::decode_frame;
use crate::record::{self, codec};
use crate::replication::wire::ToReplica;
use crate::replication::{
    FullResync, LogSender, RoleFile, SnapshotSender, apply_replicated, poll_log_end, rewind,
};

fn started(seed: u64) -> Rig {
    let disk = SimDisk::default();
    let wal_segment_bytes = 4096;
    // The directory's identity is derived from the disk's call count.
    disk.state().calls = seed;
    let config = Config {
        wal_segment_bytes,
        ..config(Durability::Always)
    };
    Rig::open(config, disk, TestClock::new()).unwrap()
}

/// Writes `count` records, with a snapshot after every fortieth. Returns the digest at each
/// sequence number, from 0 on.
fn write(rig: &mut Rig, count: usize) -> Vec<String> {
    let mut digests = vec![rig.digest()];
    for number in 1..=count {
        rig.ask(&format!("RPUSH list:{} {number:060}", number % 7));
        digests.push(rig.digest());
        if number % 40 == 0 {
            rig.ask("SAVE");
        }
    }
    digests
}

fn open(rig: &Rig, disk: &SimDisk) -> Arc<DataDir> {
    let root = &rig.shard.config().data_dir;
    Arc::new(DataDir::open(Arc::new(disk.clone()), root, 1, 7, rig.clock.now_ms()).unwrap())
}

fn body(frame: &[u8]) -> Vec<u8> {
    decode_frame(&mut frame.into(), usize::MAX)
        .unwrap()
        .unwrap()
        .into()
}

/// Interrupts `change` at every disk call. A server must then find either the old data or the new,
/// each with its own history. It must find the new data if `change` reported success.
fn interrupt(
    rig: &mut Rig,
    (digest, lineage): (&str, &Lineage),
    change: impl Fn(Arc<DataDir>) -> log::Result,
) -> SimDisk {
    let old = (
        rig.digest(),
        rig.shard.log().data_dir().unwrap().manifest().lineage(),
    );
    let stopped = rig.stop().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for call in 1.. {
        let disk = stopped.after_kill();
        let dir = open(rig, &disk);
        let last_call = disk.state().calls + call;
        disk.state().faults.fail_from_call = Some(last_call);
        let is_done = change(dir).is_ok();
        for after in [disk.after_kill(), disk.after_power_cut(&mut rng)] {
            let mut after = rig.start_on(after).unwrap();
            let found = (
                after.digest(),
                after.shard.log().data_dir().unwrap().manifest().lineage(),
            );
            let is_new = (&*found.0, &found.1) == (digest, lineage);
            assert!(is_new || (!is_done && found == old), "call {call}");
            after.ask("SET more 1");
            if is_done {
                after.check_replay();
            }
        }
        if is_done {
            return disk.after_kill();
        }
    }
    unreachable!()
}

#[test]
fn a_rewind_leaves_the_old_log_or_the_cut_one() {
    let mut rig = started(0);
    write(&mut rig, 100);
    let files = rig.shard.log().data_dir().unwrap().files(0);
    let first_end = files.segments[0].seal.unwrap().last.sequence;
    for fork in [0, 1, first_end, first_end + 1, 40, 41, 99] {
        let mut rig = started(0);
        let digests = write(&mut rig, 100);
        let mut lineage = rig.shard.log().data_dir().unwrap().manifest().lineage();
        lineage.fork(vec![fork], 0, 0);
        let change = |dir: Arc<DataDir>| rewind(&dir, &lineage, &[fork], 5);
        interrupt(&mut rig, (&digests[fork as usize], &lineage), change);
    }
}

#[test]
fn a_full_resync_leaves_the_old_data_or_the_new() {
    let mut primary = started(1000);
    let digests = write(&mut primary, 90);
    let source = primary.shard.log().data_dir().unwrap();
    let lineage = source.manifest().lineage();
    for (at_least, sequence) in [(1, 80), (0, 0)] {
        let mut replica = started(0);
        write(&mut replica, 50);
        let disk = interrupt(&mut replica, (&digests[sequence], &lineage), |dir| {
            let mut resync = FullResync::new(dir, lineage.clone());
            let mut sender = SnapshotSender::open(source, 0, at_least)?;
            while let Some(frame) = sender.step()? {
                let body = body(&frame);
                let ToReplica::SnapshotPiece(piece) = codec::decode(&body).unwrap() else {
                    panic!("it is no piece");
                };
                resync.add(piece)?;
            }
            resync.end_snapshot()?;
            resync.install(true, 5)
        });

        let mut replica = replica.start_on(disk).unwrap();
        let mut sender = LogSender::after(source.clone(), 0, sequence as u64);
        assert!(
            sender
                .starts_at(
                    replica
                        .shard
                        .db
                        .log_mut()
                        .poll_synced_end()
                        .unwrap()
                        .unwrap()
                )
                .unwrap()
        );
        let body = body(&sender.step(90, Default::default()).unwrap());
        let ToReplica::Records { records, .. } = codec::decode(&body).unwrap() else {
            panic!("they are no records");
        };
        for record in record::records(records) {
            replica.settle();
            assert!(apply_replicated(&mut replica.shard, &record.unwrap()).is_ok());
        }
        replica.check_replay();
        assert_eq!(replica.digest(), digests[90]);
        let end = replica
            .shard
            .db
            .log_mut()
            .poll_synced_end()
            .unwrap()
            .unwrap();
        assert!(
            LogSender::after(source.clone(), 0, 90)
                .starts_at(end)
                .unwrap()
        );
    }
}

#[test]
fn a_damaged_snapshot_is_not_installed() {
    let rig = started(0);
    let dir = rig.shard.log().data_dir().unwrap();
    let files = rig.disk.files();
    let mut resync = FullResync::new(dir.clone(), dir.manifest().lineage());
    resync.add(b"RUVIOSNP, and then nonsense").unwrap();
    assert!(resync.end_snapshot().is_err());
    assert!(rig.disk.files() == files);
}

#[test]
fn the_role_file_keeps_its_bytes_and_that_of_version_1_is_read() {
    let lineage = Lineage {
        identity: [7; 16],
        generations: vec![Generation {
            number: 9,
            forks: vec![8],
        }],
    };
    let mut file = RoleFile {
        role: Some(Role::Replica("h:1".parse().ok())),
        epoch: 5,
        assigned: Some(lineage),
        complete_at: vec![6],
        is_managed: true,
        member: Some(MemberId(4)),
        has_peers: true,
    };
    let version_1 = [
        &b"\x01\x02\x01\x03h:1\x05\x01"[..],
        &[7; 16],
        &[1, 9, 1, 8, 1, 6, 1],
    ]
    .concat();
    let bytes = file.encode_block();
    assert_eq!(&bytes[..8], b"RUVIOROL");
    assert_eq!(
        bytes[16..bytes.len() - 4],
        [&version_1[..], &[1, 4, 1]].concat()
    );
    file.member = None;
    file.has_peers = false;
    assert_eq!(RoleFile::decode_body(1, &version_1), Ok(file));
}

#[test]
fn a_record_that_does_not_fit_leaves_nothing_of_itself_to_be_read() {
    use crate::record::{Op, OpBuffer, Record, SetEdit};
    let mut rig = Rig::new(config(Durability::Everysec));
    let mut ops = OpBuffer::default();
    ops.push(&Op::of_shard(b"missing", SetEdit::Remove(vec![b"a"])));
    let record = Record {
        sequence: 1,
        time_micros: 1,
        follows_clock_break: false,
        ops: ops.bytes(),
    };
    assert!(apply_replicated(&mut rig.shard, &record).is_err());
    assert!(rig.ask("SRANDMEMBER missing").starts_with("-LOADING"));
    assert!(poll_log_end(&mut rig.shard).is_err());
    assert_eq!(rig.kill_and_restart().ask("DBSIZE"), "0");
}
