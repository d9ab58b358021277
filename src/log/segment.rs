//! A segment is one file of the log. It holds a label, which is written when the file is created,
//! then an opening, which is written with the first records, and then frames.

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

/// The offset of the opening. The label has a sector to itself, so no later write can tear it.
pub const OPENING_AT: u64 = 512;
/// The offset of the first frame.
pub const FRAMES_AT: u64 = OPENING_AT + 128;

/// `zero_ahead` writes this many zeros at a time.
const ZEROED_AHEAD_BYTES: u64 = 512 << 10;

const BLOCK_BYTES: u64 = 4096;

/// The first block of a segment, which says whose file it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentLabel {
    pub identity: [u8; 16],
    pub shard: u32,
    pub id: u64,
    pub salt: u64,
}

impl MetadataBlock for SegmentLabel {
    const MAGIC: &[u8; 8] = b"RUVIOWAL";
    const NAME: &str = "segment";
}

/// The second block of a segment, which links it to the segment before it. It is written with the
/// first frames, since only then is the log's position known.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentOpening {
    pub salt: u64,
    pub generation: u64,
    pub previous: SegmentLink,
    /// The segment's records up to this one are copies, written before a manifest listed the
    /// segment.
    pub copied_to: u64,
}

impl MetadataBlock for SegmentOpening {
    const MAGIC: &[u8; 8] = b"RUVIOOPN";
    const NAME: &str = "segment opening";
}

/// The id and the end of a segment, by which the next segment refers to it. The id is 0 if no
/// segment came before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentLink {
    pub id: u64,
    pub seal: FrameBoundary,
}

impl SegmentLink {
    /// Returns the link to a listed segment, or `None` unless that segment is sealed.
    pub fn after(listing: &SegmentFile) -> Option<Self> {
        Some(Self {
            id: listing.id,
            seal: listing.seal?,
        })
    }

    /// Returns the link for a segment that starts at `last` and has no segment before it.
    pub fn at(last: LogPoint) -> Self {
        let seal = FrameBoundary { end: 0, last };
        Self { id: 0, seal }
    }
}

/// A segment file's label and opening, as far as they are intact.
#[derive(Default)]
pub struct SegmentHeaders {
    pub label: Option<SegmentLabel>,
    /// Whether a label was written, even if it is damaged.
    pub has_any_label: bool,
    pub opening: Option<SegmentOpening>,
}

impl SegmentHeaders {
    pub fn read(file: &mut FileReader) -> Result<Self> {
        let path = file.path.clone();
        let (label, opening) = file.read(0..FRAMES_AT)?.split_at(OPENING_AT as usize);
        Ok(Self {
            label: SegmentLabel::decode_block(label, &path, 0).ok(),
            has_any_label: label.iter().any(|byte| *byte != 0),
            opening: SegmentOpening::decode_block(opening, &path, OPENING_AT).ok(),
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
    /// Creates a segment with `len` bytes allocated. It may take new records only once the manifest
    /// lists the `NewFile`.
    pub fn create(dir: &StorageDir, shard: usize, len: u64) -> Result<(Self, NewFile)> {
        let (mut segment, new) = Self::create_growing(dir, shard)?;
        new.file.allocate(len).trying_to("allocate", &new.path)?;
        segment.listing.len = len;
        Ok((segment, new))
    }

    /// Creates a segment that has no space allocated, and no limit on its length.
    pub fn create_growing(dir: &StorageDir, shard: usize) -> Result<(Self, NewFile)> {
        let new = dir.create(shard)?;
        let id = new.id;
        let salt = dir.new_salt();
        new.write_at(
            0,
            &SegmentLabel {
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

    /// Writes zeros over some of the allocated space after `end`, the end of the log, unless that
    /// is already done.
    ///
    /// The first write to a block makes its sync wait for the file system's journal too, which
    /// doubles the time. Writing zeros ahead pays that price once for many small syncs.
    pub fn zero_ahead(&self, end: u64) -> Result {
        if end < self.zeroed_to.load(Ordering::Relaxed) {
            return Ok(());
        }
        let to = (end + ZEROED_AHEAD_BYTES)
            .next_multiple_of(BLOCK_BYTES)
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
    pub file: FileReader,
}

impl Segment {
    pub fn open(log: StoredShard, listing: SegmentFile) -> Result<Self> {
        let (file, label) = Self::open_labelled(log, listing.id, listing.len)?;
        if label.salt != listing.salt {
            return Err(file.damaged(0, "it is not the segment that the manifest lists"));
        }
        Ok(Self { listing, file })
    }

    /// Opens a segment that the manifest does not list.
    pub fn open_stray(log: StoredShard, id: u64) -> Result<Self> {
        let (file, label) = Self::open_labelled(log, id, 0)?;
        let listing = SegmentFile {
            id,
            len: file.len,
            salt: label.salt,
            seal: None,
        };
        Ok(Self { listing, file })
    }

    fn open_labelled(log: StoredShard, id: u64, len: u64) -> Result<(FileReader, SegmentLabel)> {
        let path = log.path(FileKind::Segment, id);
        let mut file = log
            .storage_dir
            .open(path.clone(), len.max(FRAMES_AT), log.access)?;
        let label = SegmentLabel::decode_block(file.read(0..OPENING_AT)?, &path, 0)?;
        if label.identity != log.storage_dir.identity {
            return Err(file.damaged(0, "it belongs to another data directory"));
        }
        if (label.shard as usize, label.id) != (log.shard, id) {
            return Err(file.damaged(
                0,
                format!("it is segment {} of shard {}", label.id, label.shard),
            ));
        }
        Ok((file, label))
    }

    /// Checks that the frames reach the seal, or in an unsealed segment the highest witness.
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
        let end = reader.boundary;
        if seal.is_none_or(|seal| seal == end) && end.last.sequence >= witnessed {
            Ok(())
        } else {
            Err(reader.damage())
        }
    }

    /// Returns the link to the segment before this one. It fails if this segment has no valid
    /// opening.
    pub fn previous(&mut self) -> Result<SegmentLink> {
        match self.opening()? {
            Some(opening) => Ok(opening.previous),
            None => Err(self.file.damaged(OPENING_AT, "it has no valid opening")),
        }
    }

    /// Returns the opening, or `None` if the segment is unused or its opening is torn or damaged.
    pub fn opening(&mut self) -> Result<Option<SegmentOpening>> {
        let opening = SegmentHeaders::read(&mut self.file)?.opening;
        Ok(opening.filter(|opening| opening.salt == self.listing.salt))
    }
}
