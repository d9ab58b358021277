//! A binary search finds a record's frame without reading the log up to it.

use super::frames::find_header;
use super::segment::Segment;
use crate::log::directory::storage_dir::StoredShard;
use crate::log::error::{Result, StorageError};
use crate::log::format::frame::{FrameKind, HEADER_BYTES};
use crate::log::format::position::FrameBoundary;
use crate::log::format::segment::FRAMES_AT;

/// Within this distance, reading on is quicker than another probe.
const CLOSE_ENOUGH_BYTES: u64 = 128 << 10;

/// Returns a frame boundary shortly before the record after `sequence`, and the salt of its
/// segment. That record must be synced.
pub fn boundary_before(log: StoredShard, sequence: u64) -> Result<(u64, FrameBoundary)> {
    let mut found = None;
    for listing in log.files.segments_after(sequence) {
        let mut segment = Segment::open(log, *listing)?;
        match segment.opening()?.map(|opening| opening.previous.seal.last) {
            Some(last) if last.sequence <= sequence => found = Some((segment, last)),
            // The first segment must have an opening, and this reports that it has none.
            None if found.is_none() => {
                segment.previous()?;
            }
            _ => break,
        }
        if listing.seal.is_some() {
            break;
        }
    }
    let Some((mut segment, last)) = found else {
        let cause = format!("it lists no segment that goes on from record {sequence}");
        return Err(StorageError::damaged(
            &log.storage_dir.listing_path,
            0,
            cause,
        ));
    };
    let end = FRAMES_AT;
    let boundary = bisect(&mut segment, FrameBoundary { end, last }, sequence)?;
    Ok((segment.listing.salt, boundary))
}

/// Returns a late boundary that is not past record `sequence`. A header is valid only at its own
/// offset, so a probe can begin anywhere.
fn bisect(segment: &mut Segment, mut best: FrameBoundary, sequence: u64) -> Result<FrameBoundary> {
    let sealed_end = segment.listing.seal.map(|seal| seal.end);
    let mut low = best.end;
    let mut high = sealed_end.unwrap_or(segment.file.written_len);
    while low + CLOSE_ENOUGH_BYTES < high {
        let middle = low.midpoint(high);
        match find_header(segment, middle..high)? {
            Some((offset, header)) if header.point.sequence <= sequence => {
                low = offset + HEADER_BYTES as u64 + u64::from(header.body_len);
                if header.kind == FrameKind::Records {
                    let last = header.point;
                    best = FrameBoundary { end: low, last };
                }
            }
            _ => high = middle,
        }
    }
    Ok(best)
}
