//! `Segment` opens a segment file for reading, and checks that it is the one that is listed.

use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::Result;
use crate::log::file_reader::FileReader;
use crate::log::format::file_kind::FileKind;
use crate::log::format::metadata::MetadataBlock;
use crate::log::format::segment::{
    FRAMES_AT, OPENING_AT, SegmentLabel, SegmentLink, SegmentOpening,
};
use crate::log::format::shard_files::SegmentFile;

/// `SegmentHeaders` holds a segment file's label and opening, as far as they are intact.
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

/// `Segment` is a segment that is open for reading.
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
