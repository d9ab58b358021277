//! `wal-tools compact --shards` redistributes the keys of a compacted directory over another number
//! of shards.

use std::io::ErrorKind;

use ruvio::log::layout::SLOTS;
use ruvio::log::{
    self, DataDir, IoContext, LogPoint, Manifest, Position, StorageError, VisitResult,
};
use ruvio::record::{Change, ConsumerEdit, DefinitionKind, Op, PARTITIONS, TokenEdit};
use ruvio::routing::{SHARDS_MAX, SlotRange, hash_slot, shard_for_slot};
use ruvio::snapshot::{SnapshotReader, SnapshotWriter, digest_of};
use ruvio::store::{Digest, Keyspace};

use crate::digest::ShardDigest;
use crate::error::{Error, Result};
use crate::fresh_shard::store_fresh_shard;
use crate::history::{Catalog, KeyOwners};
use crate::tools::Tools;

/// An old shard is read from the snapshot that compaction has just written.
struct OldShard {
    snapshot: SnapshotReader,
    bookkeeping: Keyspace,
}

impl Tools {
    /// Redistributes the keys over `count` shards. Each shard must consist of one snapshot. One
    /// write of the manifest switches to the result.
    pub(super) fn reshard(
        &self,
        dir: &DataDir,
        owners: &KeyOwners,
        count: usize,
    ) -> Result<Vec<ShardDigest>> {
        let before = dir.manifest();
        let mut old_shards = Vec::new();
        let mut old_digests = Vec::new();
        for (shard, files) in before.shards.iter().enumerate() {
            let log = dir.shard(shard, files);
            let listing = files.snapshots[0];
            old_digests.push(digest_of(log, listing, |key| owners.has(shard, key))?);
            let snapshot = SnapshotReader::open(log, listing)?;
            let bookkeeping = snapshot.bookkeeping()?;
            old_shards.push(OldShard {
                snapshot,
                bookkeeping,
            });
        }
        clear_shards_from(dir, old_shards.len())?;
        dir.set_up(count)?;

        let mut manifest = Manifest::clone(&before);
        for generation in &mut manifest.generations {
            generation.forks.resize(count, 0);
        }
        let last_of = |shard| {
            old_shards.get(shard).map_or(0, |old: &OldShard| {
                old.snapshot.listing.position.point.sequence
            })
        };
        let forks = Vec::from_iter((0..count).map(last_of));
        manifest.fork(forks.clone(), self.clock.now_ms(), 0);
        let time_micros = self.clock.now_micros();
        let mut writers = Vec::new();
        for (shard, fork) in forks.into_iter().enumerate() {
            // Resharding uses up one sequence number, so that no reader takes the old log to lead
            // to this snapshot.
            let point = LogPoint {
                sequence: fork + 1,
                checksum: 0,
            };
            let mut writer = SnapshotWriter::create(dir, shard, Position { point, time_micros })?;
            writer.set_bookkeeping(bookkeeping(&old_shards, shard));
            writers.push(writer);
        }
        distribute_keys(dir, &mut old_shards, owners, &mut writers)?;

        let generation = manifest.generation();
        let mut digests = Vec::new();
        manifest.shards.clear();
        for (shard, writer) in writers.into_iter().enumerate() {
            let files = store_fresh_shard(dir, shard, writer.finish()?, generation)?;
            digests.push(digest_of(
                dir.shard(shard, &files),
                files.snapshots[0],
                |_| true,
            )?);
            manifest.shards.push(files);
        }
        if digests.iter().copied().sum::<Digest>() != old_digests.into_iter().sum() {
            let cause = "the new shards do not read back as the same data";
            return Err(StorageError::damaged(&dir.root, 0, cause).into());
        }
        dir.replace(manifest.clone())?;

        for shard in 0..count {
            dir.remove_strays(shard)?;
        }
        clear_shards_from(dir, count)?;
        let slots_path = dir.root.join(SLOTS);
        unless_missing(dir.disk.remove(&slots_path)).trying_to("remove", &slots_path)?;
        for name in old_shards
            .iter()
            .skip(count)
            .flat_map(|old| old.bookkeeping.consumers().keys())
        {
            tracing::warn!(
                "the consumer '{}' has gone with its shard",
                name.escape_ascii()
            );
        }
        let chain = &Catalog::for_data_dir(manifest, 0).chains[0];
        let report = |(shard, digest): (usize, Digest)| ShardDigest {
            shard,
            point: chain.recovery_point(shard, chain.manifest.shards[shard].oldest()),
            digest: digest.to_string(),
        };
        Ok(digests.into_iter().enumerate().map(report).collect())
    }
}

/// Returns the ops for a new shard's consumers, token floor and definitions. A shard keeps its consumers, which
/// are then told to resync. Any key can end up on any shard, so every shard gets the highest floor
/// of fencing tokens.
fn bookkeeping(old_shards: &[OldShard], shard: usize) -> impl Iterator<Item = Op<'_>> {
    let floors = old_shards.iter().map(|old| old.bookkeeping.token_floor());
    let floor = floors.max().filter(|floor| *floor > 0);
    let consumers = old_shards
        .get(shard)
        .into_iter()
        .flat_map(|old| old.bookkeeping.consumers());
    // The definitions belong to the whole server, and stay on shard 0. A cluster's map does not fit
    // another number of shards.
    let is_map = |op: &Op| matches!(op.change, Change::Definition(edit) if edit.kind() == DefinitionKind::ClusterMap);
    let definitions = old_shards
        .first()
        .filter(|_| shard == 0)
        .into_iter()
        .flat_map(|old| old.bookkeeping.definitions().describe());
    consumers
        .map(|(name, position)| Op::of_shard(name, ConsumerEdit::Set(*position)))
        .chain(floor.map(|floor| Op::of_shard(b"", TokenEdit::RaiseFloor(floor))))
        .chain(definitions.filter(move |op| !is_map(op)))
}

fn distribute_keys(
    dir: &DataDir,
    old_shards: &mut [OldShard],
    owners: &KeyOwners,
    writers: &mut [SnapshotWriter],
) -> Result {
    let count = writers.len();
    for partition in 0..PARTITIONS {
        for writer in writers.iter_mut() {
            writer.begin_partition(partition)?;
        }
        for (shard, old) in old_shards.iter_mut().enumerate() {
            let importing = old.bookkeeping.importing_slots();
            old.snapshot
                .read_partition(partition, |op| -> VisitResult<Error> {
                    let envelope = match op.envelope() {
                        Ok(envelope) => envelope,
                        Err(error) => return Ok(Err(error.to_string())),
                    };
                    let db = envelope.db;
                    let key = envelope.key;
                    if db != 0 && count > 1 {
                        let reason = format!(
                            "has keys in database {db}, and several shards have only database 0. \
                         It is compacted, and otherwise as it was"
                        );
                        return Err(Error::refusing(&dir.root, reason));
                    }
                    if owners.has(shard, key)
                        && importing.is_none_or(|slots: SlotRange| !slots.has_key(key))
                    {
                        writers[shard_for_slot(hash_slot(key), count)].push_raw(op)?;
                    }
                    Ok(Ok(()))
                })?;
        }
    }
    Ok(())
}

/// Removes the directories of shards that the manifest does not have, if any are there.
fn clear_shards_from(dir: &DataDir, first: usize) -> log::Result {
    let names = dir.disk.list(&dir.root).trying_to("list", &dir.root)?;
    let is_there = |shard: &usize| {
        names
            .iter()
            .any(|name| dir.shard_dir(*shard).ends_with(name))
    };
    for shard in (first..SHARDS_MAX).filter(is_there) {
        for file in dir.list(shard)? {
            dir.remove_unneeded(shard, file);
        }
        let path = dir.shard_dir(shard);
        if let Err(error) = dir.disk.remove_dir(&path).trying_to("remove", &path) {
            tracing::warn!("{error}");
        }
    }
    Ok(())
}

fn unless_missing(removed: std::io::Result<()>) -> std::io::Result<()> {
    removed.or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    })
}
