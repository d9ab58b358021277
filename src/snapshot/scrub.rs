//! The scrub reads a running server's files again and again, so that damage is found while a good
//! copy still exists, and not when the file is needed. It changes no file.

use std::time::Duration;

use super::format::SnapshotReader;
use crate::log::{Access, DataDir, FileKind, Manifest, Result, SegmentCheck, StoredShard};

/// A step ends with the frame or chunk that takes it to this many bytes.
const STEP_BYTES: u64 = 256 << 10;
/// Opening a file counts as reading this much, so that many small files are paced too.
const OPENING_BYTES: u64 = 16 << 10;
/// A pass reads no faster than this.
const READ_BYTES_PER_SECOND: f64 = (8 << 20) as f64;
/// After a pass, the scrub rests for a second for each this many bytes that the pass has read.
const BYTES_PER_SECOND_OF_REST: f64 = (1 << 20) as f64;
const REST_MIN: Duration = Duration::from_secs(1);
const REST_MAX: Duration = Duration::from_secs(6 * 3600);

/// `Scrub` is the position of the scrub within one `DataDir`. It has no thread and no clock.
#[derive(Default)]
pub struct Scrub {
    /// The files that this pass has yet to open, as the manifest listed them when the pass began.
    remaining: Vec<ListedFile>,
    current: Option<(ListedFile, FileCheck)>,
    /// What this pass has read so far, or 0 between two passes.
    pass_bytes: u64,
    /// Whether this pass has skipped a file because of an error that is not damage.
    has_skipped: bool,
    /// Whether such an error has been logged since the last complete pass.
    has_warned: bool,
}

/// `ScrubStep` is the outcome of one step of the scrub.
pub struct ScrubStep {
    /// How long to wait before the next step.
    pub pause: Duration,
    pub ends_pass: bool,
}

#[derive(Clone, Copy)]
struct ListedFile {
    shard: usize,
    kind: FileKind,
    id: u64,
}

enum FileCheck {
    Segment(SegmentCheck),
    Snapshot {
        reader: SnapshotReader,
        next_chunk: usize,
    },
}

impl Scrub {
    /// Checks a bounded part of `dir`, and reports damage to `DataDir::note_damage`. Every step of
    /// one `Scrub` must get the same `dir`.
    pub fn step(&mut self, dir: &DataDir) -> ScrubStep {
        let bytes_before = self.pass_bytes;
        // An open file that a checkpoint has removed would keep its space.
        self.current
            .take_if(|(file, _)| !dir.lists(&dir.path(file.shard, file.kind, file.id)));
        while self.pass_bytes - bytes_before < STEP_BYTES {
            match self.advance(dir) {
                Ok(true) => {}
                Ok(false) => return self.end_pass(dir),
                Err(error) if error.is_stored_damage() => dir.note_damage(&error),
                Err(error) => {
                    self.has_skipped = true;
                    if !std::mem::replace(&mut self.has_warned, true) {
                        tracing::warn!("the scrub skips a file, and will try again: {error}");
                    }
                }
            }
        }
        let seconds = (self.pass_bytes - bytes_before) as f64 / READ_BYTES_PER_SECOND;
        ScrubStep {
            pause: Duration::from_secs_f64(seconds),
            ends_pass: false,
        }
    }

    /// Opens a file, or checks one frame or chunk. Returns false if the pass has nothing left to
    /// do. After an error, the next call goes on with the next file.
    fn advance(&mut self, dir: &DataDir) -> Result<bool> {
        if self.pass_bytes == 0 {
            self.pass_bytes = OPENING_BYTES;
            self.remaining = listed_files(&dir.manifest());
            Manifest::read(&*dir.disk, &dir.root)?;
        } else if let Some((_, check)) = &mut self.current {
            match check.check_next() {
                Ok(Some(bytes)) => self.pass_bytes += bytes.max(1),
                ended => {
                    self.current = None;
                    ended?;
                }
            }
        } else if let Some(file) = self.remaining.pop() {
            self.pass_bytes += OPENING_BYTES;
            self.current = FileCheck::open(dir, file)?.map(|check| (file, check));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn end_pass(&mut self, dir: &DataDir) -> ScrubStep {
        if !std::mem::take(&mut self.has_skipped) {
            self.has_warned = false;
            dir.count_scrub_pass();
        }
        let seconds = std::mem::take(&mut self.pass_bytes) as f64 / BYTES_PER_SECOND_OF_REST;
        ScrubStep {
            pause: Duration::from_secs_f64(seconds).clamp(REST_MIN, REST_MAX),
            ends_pass: true,
        }
    }
}

fn listed_files(manifest: &Manifest) -> Vec<ListedFile> {
    let shards = manifest.shards.iter().enumerate();
    Vec::from_iter(shards.flat_map(|(shard, files)| {
        let listed = move |(kind, id)| ListedFile { shard, kind, id };
        files.files().map(listed)
    }))
}

impl FileCheck {
    /// Returns `None` if the file is no longer listed, is still unused, or is known to be damaged.
    fn open(dir: &DataDir, ListedFile { shard, kind, id }: ListedFile) -> Result<Option<Self>> {
        if dir.check_known_damage(&dir.path(shard, kind, id)).is_err() {
            return Ok(None);
        }
        let synced = dir.synced(shard);
        let manifest = dir.manifest();
        let files = &manifest.shards[shard];
        let log = dir.shard(shard, files);
        if kind == FileKind::Segment {
            let Some(index) = files.segments.iter().position(|listing| listing.id == id) else {
                return Ok(None);
            };
            return Ok(SegmentCheck::open(log, index, synced)?.map(Self::Segment));
        }
        let Some(listing) = files.snapshots.iter().find(|listing| listing.id == id) else {
            return Ok(None);
        };
        let access = Access::Uncached;
        Ok(Some(Self::Snapshot {
            reader: SnapshotReader::open(StoredShard { access, ..log }, *listing)?,
            next_chunk: 0,
        }))
    }

    /// Checks the next frame or chunk and returns its size, or returns `None` at the end.
    fn check_next(&mut self) -> Result<Option<u64>> {
        match self {
            Self::Segment(check) => check.check_next(),
            Self::Snapshot { reader, next_chunk } => {
                *next_chunk += 1;
                reader.check_chunk(*next_chunk - 1)
            }
        }
    }
}
