//! One file of the log: a label, written ahead of its use, then an opening, then frames.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::sealed::Sealed;
use super::{Access, Context, DataDir, File, FileKind, NewFile, Result, Seal, SegmentFile, Source};

/// The label has a sector to itself, so no later write can tear it.
pub const OPENING_AT: u64 = 512;
pub const FRAMES_AT: u64 = OPENING_AT + 128;

const ZEROED_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Serialize, Deserialize)]
struct Label {
    identity: [u8; 16],
    shard: u32,
    id: u64,
    salt: u64,
}

impl Sealed for Label {
    const MAGIC: &[u8; 8] = b"RUVIOWAL";
    const NAME: &str = "segment";
}

/// Written with the first frames, since only then is it known where the log has got to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opening {
    pub salt: u64,
    pub generation: u64,
    pub previous: Link,
}

impl Sealed for Opening {
    const MAGIC: &[u8; 8] = b"RUVIOOPN";
    const NAME: &str = "segment opening";
}

/// Where a segment ended. The id is 0 before the first one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub id: u64,
    pub seal: Seal,
}

/// A segment that is open for writing.
#[derive(Clone)]
pub struct WritableSegment {
    pub listing: SegmentFile,
    pub file: Arc<dyn File>,
    pub path: Arc<PathBuf>,
    /// The end of the zeros that were last written ahead of the log.
    zeroed_to: Arc<AtomicU64>,
}

impl WritableSegment {
    /// It takes new records only once the `NewFile` is in the manifest.
    pub fn create(dir: &DataDir, shard: usize, len: u64) -> Result<(Self, NewFile)> {
        let new = dir.create(shard)?;
        let (id, salt) = (new.id, dir.new_salt());
        new.file.allocate(len).trying_to("allocate", &new.path)?;
        new.write_at(
            0,
            &Label {
                identity: dir.identity,
                shard: shard as u32,
                id,
                salt,
            }
            .seal(),
        )?;
        let listing = SegmentFile {
            id,
            len,
            salt,
            seal: None,
        };
        let path = Arc::new(dir.path(shard, FileKind::Segment, id));
        Ok((
            Self {
                listing,
                file: new.file.clone(),
                path,
                zeroed_to: Arc::default(),
            },
            new,
        ))
    }

    /// Writes zeros over the allocated space after `end`, the end of the log, unless that is done.
    /// The first write to a block makes its sync wait for the file system's journal too, which
    /// takes as long again. This pays that price once for many small syncs.
    pub fn zero_ahead(&self, end: u64) -> Result {
        if end < self.zeroed_to.load(Ordering::Relaxed) {
            return Ok(());
        }
        let to = (end + ZEROED_AHEAD_BYTES)
            .next_multiple_of(4096)
            .min(self.listing.len);
        self.zeroed_to.store(to, Ordering::Relaxed);
        self.file
            .write_at(end, &vec![0; (to - end) as usize])
            .trying_to("write", &self.path)
    }
}

/// A segment that is open for reading.
#[derive(Clone)]
pub struct Segment {
    pub listing: SegmentFile,
    pub source: Source,
}

impl Segment {
    pub fn open(dir: &DataDir, shard: usize, listing: SegmentFile, access: Access) -> Result<Self> {
        let (source, label) = Self::open_labelled(dir, shard, listing.id, listing.len, access)?;
        if label.salt != listing.salt {
            return Err(source.damaged(0, "it is not the segment that the manifest lists"));
        }
        Ok(Self { listing, source })
    }

    /// Opens a segment that the manifest does not list.
    pub fn open_stray(dir: &DataDir, shard: usize, id: u64, access: Access) -> Result<Self> {
        let (source, label) = Self::open_labelled(dir, shard, id, 0, access)?;
        let listing = SegmentFile {
            id,
            len: source.len,
            salt: label.salt,
            seal: None,
        };
        Ok(Self { listing, source })
    }

    fn open_labelled(
        dir: &DataDir,
        shard: usize,
        id: u64,
        len: u64,
        access: Access,
    ) -> Result<(Source, Label)> {
        let path = dir.path(shard, FileKind::Segment, id);
        let mut source = Source::open(&*dir.disk, path.clone(), len.max(FRAMES_AT), access)?;
        let label = Label::unseal(source.read(0..OPENING_AT)?, &path, 0)?;
        if label.identity != dir.identity {
            return Err(source.damaged(0, "it belongs to another data directory"));
        }
        if (label.shard as usize, label.id) != (shard, id) {
            return Err(source.damaged(
                0,
                format!("it is segment {} of shard {}", label.id, label.shard),
            ));
        }
        Ok((source, label))
    }

    /// `None` if the segment has not been used, or if that write was torn or damaged.
    pub fn opening(&mut self) -> Result<Option<Opening>> {
        let path = self.source.path.clone();
        let opening = Opening::unseal(self.source.read(OPENING_AT..FRAMES_AT)?, &path, OPENING_AT);
        Ok(opening
            .ok()
            .filter(|opening| opening.salt == self.listing.salt))
    }
}
