//! One file of the log: a label, written ahead of its use, then an opening, then frames.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::metadata::MetadataBlock;
use super::reader::{FrameReader, highest_witness};
use super::{
    DiskFile, FileKind, FileReader, FrameBoundary, IoContext, LogPoint, NewFile, Result,
    SegmentFile, StorageDir, StorageError, StoredShard,
};

/// The label has a sector to itself, so no later write can tear it.
pub const OPENING_AT: u64 = 512;
pub const FRAMES_AT: u64 = OPENING_AT + 128;

const ZEROED_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Label {
    pub identity: [u8; 16],
    pub shard: u32,
    pub id: u64,
    pub salt: u64,
}

impl MetadataBlock for Label {
    const MAGIC: &[u8; 8] = b"RUVIOWAL";
    const NAME: &str = "segment";
}

/// Written with the first frames, since only then is it known where the log has got to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opening {
    pub salt: u64,
    pub generation: u64,
    pub previous: SegmentLink,
    /// Its records up to this one are copies, which it got before a manifest listed it.
    pub copied_to: u64,
}

impl MetadataBlock for Opening {
    const MAGIC: &[u8; 8] = b"RUVIOOPN";
    const NAME: &str = "segment opening";
}

/// Where a segment ended. The id is 0 before the first one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentLink {
    pub id: u64,
    pub seal: FrameBoundary,
}

impl SegmentLink {
    /// `None` unless the segment is sealed.
    pub fn after(listing: &SegmentFile) -> Option<Self> {
        let (id, seal) = (listing.id, listing.seal?);
        Some(Self { id, seal })
    }

    /// For a segment that has none before it.
    pub fn at(last: LogPoint) -> Self {
        let seal = FrameBoundary { end: 0, last };
        Self { id: 0, seal }
    }
}

/// What a file says about itself, as far as that is intact.
#[derive(Default)]
pub struct SegmentHeaders {
    pub label: Option<Label>,
    /// If only a damaged one.
    pub has_any_label: bool,
    pub opening: Option<Opening>,
}

impl SegmentHeaders {
    pub fn read(source: &mut FileReader) -> Result<Self> {
        let path = source.path.clone();
        let (label, opening) = source.read(0..FRAMES_AT)?.split_at(OPENING_AT as usize);
        Ok(Self {
            label: Label::decode_block(label, &path, 0).ok(),
            has_any_label: label.iter().any(|byte| *byte != 0),
            opening: Opening::decode_block(opening, &path, OPENING_AT).ok(),
        })
    }
}

/// A segment that is open for writing.
#[derive(Clone)]
pub struct WritableSegment {
    pub listing: SegmentFile,
    pub file: Arc<dyn DiskFile>,
    pub path: Arc<PathBuf>,
    /// The end of the zeros that were last written ahead of the log.
    zeroed_to: Arc<AtomicU64>,
}

impl WritableSegment {
    /// It takes new records only once the `NewFile` is in the manifest.
    pub fn create(dir: &StorageDir, shard: usize, len: u64) -> Result<(Self, NewFile)> {
        let (mut segment, new) = Self::create_growing(dir, shard)?;
        new.file.allocate(len).trying_to("allocate", &new.path)?;
        segment.listing.len = len;
        Ok((segment, new))
    }

    /// One that has no space reserved, and no limit.
    pub fn create_growing(dir: &StorageDir, shard: usize) -> Result<(Self, NewFile)> {
        let new = dir.create(shard)?;
        let (id, salt) = (new.id, dir.new_salt());
        new.write_at(
            0,
            &Label {
                identity: dir.identity,
                shard: shard as u32,
                id,
                salt,
            }
            .encode_block(),
        )?;
        let listing = SegmentFile {
            id,
            len: u64::MAX,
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

    /// Fails if a restart would not find this segment, since a write to a deleted file succeeds.
    pub fn check_in_place(&self) -> Result {
        let is_in_place = self.file.is_at(&self.path);
        if is_in_place.trying_to("find", &self.path)? {
            Ok(())
        } else {
            Err(StorageError::removed(&self.path))
        }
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
    pub source: FileReader,
}

impl Segment {
    pub fn open(log: StoredShard, listing: SegmentFile) -> Result<Self> {
        let (source, label) = Self::open_labelled(log, listing.id, listing.len)?;
        if label.salt != listing.salt {
            return Err(source.damaged(0, "it is not the segment that the manifest lists"));
        }
        Ok(Self { listing, source })
    }

    /// Opens a segment that the manifest does not list.
    pub fn open_stray(log: StoredShard, id: u64) -> Result<Self> {
        let (source, label) = Self::open_labelled(log, id, 0)?;
        let listing = SegmentFile {
            id,
            len: source.len,
            salt: label.salt,
            seal: None,
        };
        Ok(Self { listing, source })
    }

    fn open_labelled(log: StoredShard, id: u64, len: u64) -> Result<(FileReader, Label)> {
        let path = log.path(FileKind::Segment, id);
        let mut source = log
            .storage_dir
            .open(path.clone(), len.max(FRAMES_AT), log.access)?;
        let label = Label::decode_block(source.read(0..OPENING_AT)?, &path, 0)?;
        if label.identity != log.storage_dir.identity {
            return Err(source.damaged(0, "it belongs to another data directory"));
        }
        if (label.shard as usize, label.id) != (log.shard, id) {
            return Err(source.damaged(
                0,
                format!("it is segment {} of shard {}", label.id, label.shard),
            ));
        }
        Ok((source, label))
    }

    /// Checks the frames against what this segment and its seal say.
    pub fn check(&mut self) -> Result {
        let seal = self.listing.seal;
        let witnessed = match seal {
            Some(_) => 0,
            None => highest_witness(self, OPENING_AT)?,
        };
        if seal.is_none() && witnessed == 0 {
            return Ok(());
        }
        let start = FrameBoundary {
            end: FRAMES_AT,
            last: self.previous()?.seal.last,
        };
        let mut reader = FrameReader::new(self, start);
        while reader.next_batch()?.is_some() {}
        let end = reader.place;
        match seal.is_none_or(|seal| seal == end) && end.last.sequence >= witnessed {
            true => Ok(()),
            false => Err(reader.damage()),
        }
    }

    /// Where the log stood before a segment that has been used.
    pub fn previous(&mut self) -> Result<SegmentLink> {
        match self.opening()? {
            Some(opening) => Ok(opening.previous),
            None => Err(self.source.damaged(OPENING_AT, "it has no valid opening")),
        }
    }

    /// `None` if the segment has not been used, or if that write was torn or damaged.
    pub fn opening(&mut self) -> Result<Option<Opening>> {
        let opening = SegmentHeaders::read(&mut self.source)?.opening;
        Ok(opening.filter(|opening| opening.salt == self.listing.salt))
    }
}
