//! These fuzz targets cover the files on disk. An input that starts with an even byte damages the
//! files of a stopped server. After an odd byte, the input becomes a file's content, with valid
//! checksums.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::{small_config, with_sample};
use crate::clock::TestClock;
use crate::log::{DataDir, FileKind, LogCopy, LogPoint, Position, SegmentLink, ShardFiles};
use crate::record::{self, Record, partition_of};
use crate::snapshot::SnapshotWriter;
use crate::tests::rig::Rig;
use crate::tests::sim_disk::SimDisk;

/// The files and the digest of a cleanly stopped server, with log before and after its snapshot.
static STOPPED: LazyLock<(BTreeMap<PathBuf, Vec<u8>>, String)> = LazyLock::new(|| {
    let mut rig = with_sample();
    for command in ["SAVE", "RPUSH list later", "DEL hash"] {
        rig.ask(command);
    }
    (rig.stop().unwrap().files(), rig.digest())
});

/// Returns the stopped server's disk, after `edit` has changed each file whose name has `ending`.
fn stopped_disk(ending: &str, mut edit: impl FnMut(&mut Vec<u8>)) -> SimDisk {
    let disk = SimDisk::default();
    for (path, bytes) in &STOPPED.0 {
        disk.edit(path, |file| {
            file.clone_from(bytes);
            if path.to_str().unwrap().ends_with(ending) {
                edit(file);
            }
        });
    }
    disk
}

/// Applies `patches`, in which each three bytes are an offset and a value. A value of 255 truncates
/// the file at the offset.
fn patch(file: &mut Vec<u8>, patches: &[u8]) {
    for [low, high, value] in patches.as_chunks().0 {
        match (usize::from(u16::from_le_bytes([*low, *high])), *value) {
            (offset, 255) => file.truncate(offset),
            (offset, value) => {
                if let Some(byte) = file.get_mut(offset) {
                    *byte = value;
                }
            }
        }
    }
}

/// An extra reader of the data directory runs before the server, and must not panic either.
pub type ExtraReader = fn(&SimDisk, &Path);

fn start(disk: SimDisk, reader: ExtraReader) -> Option<Rig> {
    reader(&disk, &small_config().data_dir);
    Rig::open(small_config(), disk, TestClock::new()).ok()
}

/// Damages files, and checks that the server either refuses to start or has all the data.
fn damage(ending: &str, patches: &[u8], reader: ExtraReader) {
    if let Some(rig) = start(stopped_disk(ending, |file| patch(file, patches)), reader) {
        assert_eq!(rig.digest(), STOPPED.1, "damage is served");
    }
}

/// Builds a data directory from the files that `write` makes. If a server starts on the directory,
/// its data must survive a replay.
fn forge(reader: ExtraReader, write: impl FnOnce(&DataDir) -> ShardFiles) {
    let disk = SimDisk::default();
    let dir = DataDir::open(
        Arc::new(disk.clone()),
        Path::new(&small_config().data_dir),
        1,
        1,
        1,
    )
    .unwrap();
    let files = write(&dir);
    dir.update(0, None, |listed| *listed = files).unwrap();
    drop(dir);
    if let Some(mut rig) = start(disk, reader) {
        rig.check_replay();
    }
}

/// Fuzzes the log's segments.
pub fn log(input: &[u8], reader: ExtraReader) {
    match input {
        [mode, patches @ ..] if mode % 2 == 0 => damage(".wal", patches, reader),
        [_, ops @ ..] => forge(reader, |dir| {
            let mut copy = LogCopy::new(dir, 0, 1, SegmentLink::at(LogPoint::default()));
            copy.push(&Record {
                sequence: 1,
                time_micros: 1,
                follows_clock_break: false,
                ops,
            })
            .unwrap();
            ShardFiles {
                synced: 1,
                segments: copy.finish().unwrap(),
                ..ShardFiles::default()
            }
        }),
        [] => {}
    }
}

/// Fuzzes the snapshot.
pub fn snapshot(input: &[u8], reader: ExtraReader) {
    match input {
        [mode, patches @ ..] if mode % 2 == 0 => damage(".snap", patches, reader),
        [_, ops @ ..] => forge(reader, |dir| {
            let point = LogPoint {
                sequence: 1,
                checksum: 0,
            };
            let mut writer = SnapshotWriter::create(
                dir,
                0,
                Position {
                    point,
                    time_micros: 1,
                },
            )
            .unwrap();
            let ops = record::ops(ops).map_while(Result::ok);
            let (bookkeeping, mut keyed): (Vec<_>, Vec<_>) = ops.partition(|op| {
                op.envelope()
                    .is_ok_and(|envelope| envelope.key.is_empty() || envelope.is_bookkeeping())
            });
            writer.set_bookkeeping(bookkeeping.iter().filter_map(|op| op.decode().ok()));
            let partition = |op: &record::RawOp| {
                op.envelope()
                    .map_or(0, |envelope| partition_of(envelope.key))
            };
            keyed.sort_by_key(partition);
            for op in keyed {
                writer
                    .begin_partition(partition(&op))
                    .and_then(|()| writer.push_raw(op))
                    .unwrap();
            }
            let (listing, new) = writer.finish().unwrap();
            dir.store(0, FileKind::Snapshot, new).unwrap();
            LogCopy::empty_after(dir, 0, 1, Some(listing)).unwrap()
        }),
        [] => {}
    }
}

/// Fuzzes the manifest.
pub fn manifest(input: &[u8], reader: ExtraReader) {
    const HEAD_BYTES: usize = 16;
    match input {
        [mode, patches @ ..] if mode % 2 == 0 => damage("MANIFEST", patches, reader),
        [_, body @ ..] => {
            start(
                stopped_disk("MANIFEST", |file| {
                    file.truncate(HEAD_BYTES - 4);
                    file.extend((body.len() as u32).to_le_bytes().iter().chain(body));
                    file.extend(crc32fast::hash(file).to_le_bytes());
                }),
                reader,
            );
        }
        [] => {}
    }
}

pub(super) fn manifest_body() -> &'static [u8] {
    let (_, bytes) = STOPPED
        .0
        .iter()
        .find(|(path, _)| path.ends_with("MANIFEST"))
        .unwrap();
    &bytes[16..bytes.len() - 4]
}
