//! A segment is one file of the log. It holds a label, which is written when the file is created,
//! then an opening, which is written with the first records, and then frames.

use serde::{Deserialize, Serialize};

use super::metadata::MetadataBlock;
use super::position::{FrameBoundary, LogPoint};
use super::shard_files::SegmentFile;

/// The offset of the opening. The label has a sector to itself, so no later write can tear it.
pub const OPENING_AT: u64 = 512;

/// The offset of the first frame.
pub const FRAMES_AT: u64 = OPENING_AT + 128;

/// `SegmentLabel` is the first block of a segment, which says whose file it is.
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

/// `SegmentOpening` is the second block of a segment, which links it to the segment before it. It
/// is written with the first frames, since only then is the log's position known.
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

/// `SegmentLink` holds the id and the end of a segment, by which the next segment refers to it. The
/// id is 0 if no segment came before.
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
