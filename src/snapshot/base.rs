//! The snapshot that a follower starts from, read a piece at a time.

use super::{SnapshotReader, position_of, with_newest_intact};
use crate::log::{DataDir, FileKind, Follower, Result, SnapshotFile, Verdict};
use crate::record::RawOp;

/// Its file stays readable although a checkpoint removes it.
pub struct Base {
    snapshot: SnapshotReader,
    next_chunk: usize,
}

impl Base {
    /// Takes the newest snapshot that is not known to be damaged, and moves the follower to the log after it. `None` if that
    /// is the whole log.
    pub fn open(follower: &mut Follower) -> Result<Option<Self>> {
        loop {
            let (dir, shard) = (follower.dir(), follower.shard());
            let manifest = dir.manifest();
            let log = dir.shard(shard, &manifest.shards[shard]);
            let opened = with_newest_intact(log.files, u64::MAX, |base| {
                let open = |base: SnapshotFile| {
                    dir.check_known_damage(&log.path(FileKind::Snapshot, base.id))?;
                    SnapshotReader::open(log, base)
                };
                let snapshot = base.map(open).transpose()?;
                Ok((position_of(base).mark.sequence, snapshot))
            });
            let ((sequence, snapshot), _) = match opened {
                // A checkpoint has removed it meanwhile.
                Err(error) if !dir.manifest().lists(shard, error.path()) => continue,
                opened => opened?,
            };
            follower.move_to(sequence);
            let next_chunk = 0;
            return Ok(snapshot.map(|snapshot| Self {
                snapshot,
                next_chunk,
            }));
        }
    }

    /// Visits some more of the keys' ops, and says whether there were any left.
    pub fn read(&mut self, dir: &DataDir, visit: impl FnMut(RawOp) -> Verdict) -> Result<bool> {
        let Some(chunk) = self.snapshot.chunk(self.next_chunk) else {
            return Ok(false);
        };
        self.next_chunk += 1;
        let read = self.snapshot.read_chunk(chunk, visit);
        read.inspect_err(|error| dir.note_damage(error))
            .map(|()| true)
    }
}
