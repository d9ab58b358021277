//! Deals the keys of a compacted directory to another number of shards.

use std::io::ErrorKind;

use super::catalog::Catalog;
use super::compact::store_afresh;
use super::owners::Owners;
use super::{Error, Result, ShardDigest, Tools};
use ruvio::log::layout::SLOTS;
use ruvio::log::{
    self, DataDir, IoContext, LogPoint, Manifest, Position, StorageError, VisitResult,
};
use ruvio::record::{ConsumerEdit, Op, PARTITIONS, TokenEdit};
use ruvio::routing::{SHARDS_MAX, SlotRange, hash_slot, shard_for_slot};
use ruvio::snapshot::{SnapshotReader, SnapshotWriter, digest_of};
use ruvio::store::{Digest, Keyspace};

/// A shard as it was.
struct Old {
    snapshot: SnapshotReader,
    bookkeeping: Keyspace,
}

impl Tools {
    /// Each shard must be one snapshot. One write of the manifest switches to the result.
    pub(super) fn reshard(
        &self,
        dir: &DataDir,
        owners: &Owners,
        count: usize,
    ) -> Result<Vec<ShardDigest>> {
        let before = dir.manifest();
        let (mut olds, mut old_digests) = (Vec::new(), Vec::new());
        for (shard, files) in before.shards.iter().enumerate() {
            let (log, listing) = (dir.shard(shard, files), files.snapshots[0]);
            old_digests.push(digest_of(log, listing, |key| owners.has(shard, key))?);
            let snapshot = SnapshotReader::open(log, listing)?;
            let bookkeeping = snapshot.bookkeeping()?;
            olds.push(Old {
                snapshot,
                bookkeeping,
            });
        }
        clear_shards_from(dir, olds.len())?;
        dir.set_up(count)?;

        let mut manifest = Manifest::clone(&before);
        for generation in &mut manifest.generations {
            generation.forks.resize(count, 0);
        }
        let last_of = |shard| {
            olds.get(shard)
                .map_or(0, |old: &Old| old.snapshot.listing.position.point.sequence)
        };
        let forks = Vec::from_iter((0..count).map(last_of));
        manifest.fork(forks.clone(), self.clock.now_ms(), 0);
        let time_micros = self.clock.now_micros();
        let mut writers = Vec::new();
        for (shard, fork) in forks.into_iter().enumerate() {
            // One number stands for the new deal, so that nothing takes the old log to lead here.
            let point = LogPoint {
                sequence: fork + 1,
                checksum: 0,
            };
            let mut writer = SnapshotWriter::create(dir, shard, Position { point, time_micros })?;
            writer.set_bookkeeping(bookkeeping(&olds, shard));
            writers.push(writer);
        }
        deal(dir, &mut olds, owners, &mut writers)?;

        let (generation, mut digests) = (manifest.generation(), Vec::new());
        manifest.shards.clear();
        for (shard, writer) in writers.into_iter().enumerate() {
            let files = store_afresh(dir, shard, writer.finish()?, generation)?;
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

        (0..count).try_for_each(|shard| dir.remove_strays(shard))?;
        clear_shards_from(dir, count)?;
        let slots_path = dir.root.join(SLOTS);
        unless_missing(dir.disk.remove(&slots_path)).trying_to("remove", &slots_path)?;
        for name in (olds.iter().skip(count)).flat_map(|old| old.bookkeeping.consumers().keys()) {
            tracing::warn!(
                "the consumer '{}' has gone with its shard",
                name.escape_ascii()
            );
        }
        let span = &Catalog::of_data(manifest, 0).spans[0];
        let report = |(shard, digest): (usize, Digest)| ShardDigest {
            shard,
            place: span.place(shard, span.manifest.shards[shard].oldest()),
            digest: digest.to_string(),
        };
        Ok(digests.into_iter().enumerate().map(report).collect())
    }
}

/// A shard keeps its consumers, who are then told to resync. Any key can end up anywhere, so all
/// get the highest floor for tokens.
fn bookkeeping(olds: &[Old], shard: usize) -> impl Iterator<Item = Op<'_>> {
    let floors = olds.iter().map(|old| old.bookkeeping.token_floor());
    let floor = floors.max().filter(|floor| *floor > 0);
    let consumers = (olds.get(shard).into_iter()).flat_map(|old| old.bookkeeping.consumers());
    consumers
        .map(|(name, position)| Op::of_shard(name, ConsumerEdit::Set(*position)))
        .chain(floor.map(|floor| Op::of_shard(b"", TokenEdit::RaiseFloor(floor))))
}

fn deal(
    dir: &DataDir,
    olds: &mut [Old],
    owners: &Owners,
    writers: &mut [SnapshotWriter],
) -> Result {
    let count = writers.len();
    for partition in 0..PARTITIONS {
        (writers.iter_mut()).try_for_each(|writer| writer.begin_partition(partition))?;
        for (shard, old) in olds.iter_mut().enumerate() {
            let arriving = old.bookkeeping.importing_slots();
            old.snapshot
                .read_partition(partition, |op| -> VisitResult<Error> {
                    let envelope = match op.envelope() {
                        Ok(envelope) => envelope,
                        Err(error) => return Ok(Err(error.to_string())),
                    };
                    let (db, key) = (envelope.db, envelope.key);
                    if db != 0 && count > 1 {
                        let reason = format!(
                            "has keys in database {db}, and several shards have only database 0. \
                         It is compacted, and otherwise as it was"
                        );
                        return Err(Error::refusing(&dir.root, reason));
                    }
                    if owners.has(shard, key)
                        && arriving.is_none_or(|it: SlotRange| !it.has_key(key))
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
