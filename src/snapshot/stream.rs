//! `SnapshotStream` reads the snapshot that a follower starts from, one chunk at a time.

use super::base::{position_of, with_newest_intact};
use super::format::SnapshotReader;
use crate::log::{DataDir, FileKind, Follower, Result, SnapshotFile, VisitResult};
use crate::record::RawOp;
use crate::routing::SlotRange;

/// `SnapshotStream` is an open snapshot that is being sent to a reader. Its file stays readable
/// even if a checkpoint removes it.
pub struct SnapshotStream {
    snapshot: SnapshotReader,
    next_chunk: usize,
    /// The slots whose keys were still being imported when the snapshot was taken. They are
    /// skipped.
    hidden: Option<SlotRange>,
}

impl SnapshotStream {
    /// Opens the newest snapshot that is not known to be damaged, and moves the follower to the log
    /// after it. Returns `None` if there is no such snapshot, and the follower reads the whole log.
    pub fn open(follower: &mut Follower) -> Result<Option<Self>> {
        loop {
            let dir = follower.dir();
            let shard = follower.shard();
            let manifest = dir.manifest();
            let log = dir.shard(shard, &manifest.shards[shard]);
            let opened = with_newest_intact(log.files, u64::MAX, |base| {
                let open = |base: SnapshotFile| {
                    dir.check_known_damage(&log.path(FileKind::Snapshot, base.id))?;
                    let snapshot = SnapshotReader::open(log, base)?;
                    Ok(Self {
                        hidden: snapshot.bookkeeping()?.importing_slots(),
                        snapshot,
                        next_chunk: 0,
                    })
                };
                let opened = base.map(open).transpose();
                let snapshot = opened.inspect_err(|error| dir.note_damage(error))?;
                Ok((position_of(base).point.sequence, snapshot))
            });
            let ((sequence, snapshot), _) = match opened {
                // A checkpoint has removed the snapshot meanwhile.
                Err(error) if !dir.manifest().lists(shard, error.path()) => continue,
                opened => opened?,
            };
            follower.move_to(sequence);
            return Ok(snapshot);
        }
    }

    /// Visits the ops of the next chunk, and returns whether there was a chunk left.
    pub fn read(
        &mut self,
        dir: &DataDir,
        mut visit: impl FnMut(RawOp) -> VisitResult,
    ) -> Result<bool> {
        let Some(chunk) = self.snapshot.chunk(self.next_chunk) else {
            return Ok(false);
        };
        self.next_chunk += 1;
        let is_hidden = |op: RawOp, slots: SlotRange| {
            op.envelope()
                .is_ok_and(|envelope| slots.has_key(envelope.key))
        };
        let read = self.snapshot.read_chunk(chunk, |op| match self.hidden {
            Some(slots) if is_hidden(op, slots) => Ok(Ok(())),
            _ => visit(op),
        });
        read.inspect_err(|error| dir.note_damage(error))
            .map(|()| true)
    }
}
