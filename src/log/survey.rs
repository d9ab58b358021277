//! Checks a shard's whole log, and tells a torn tail from corruption. It changes nothing.

use std::ops::Range;

use super::frame::{HEADER_BYTES, Header, MAGIC, MAGIC_AT};
use super::reader::FrameReader;
use super::segment::{Link, OPENING_AT};
use super::{Access, DataDir, FileKind, Mark, Result, Seal, Segment, ShardFiles, StorageError};

/// The intact frames of one segment.
pub struct Run {
    pub segment: Segment,
    pub previous: Link,
    pub end: Seal,
}

/// Bytes after the intact frames that are not zeros.
pub struct Junk {
    pub segment: Segment,
    pub range: Range<u64>,
}

pub struct Survey {
    pub files: ShardFiles,
    /// The log: each run goes on where the one before it ended.
    pub runs: Vec<Run>,
    pub junk: Vec<Junk>,
    pub last: Mark,
    /// The highest record that anything says was synced.
    pub witnessed: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Ending {
    /// A clean stop, a kill, or a power cut that took whole writes.
    Clean,
    /// A write was under way. Intact frames may lie beyond it, since unsynced pages reach the disk
    /// in any order, but nobody was promised those.
    Torn,
    /// A record that was once on disk cannot be read, whether junk or zeros are in its place.
    Corrupt,
}

fn judge(last_intact: u64, witnessed: u64, has_junk: bool) -> Ending {
    match (witnessed > last_intact, has_junk) {
        (true, _) => Ending::Corrupt,
        (false, true) => Ending::Torn,
        (false, false) => Ending::Clean,
    }
}

impl Survey {
    pub fn take(dir: &DataDir, shard: usize, access: Access) -> Result<Self> {
        let files = dir.files(shard);
        let mut survey = Self {
            witnessed: files.synced,
            files,
            runs: Vec::new(),
            junk: Vec::new(),
            last: Mark::default(),
        };
        // What to blame if the log turns out to end too early.
        let mut fault = StorageError::damaged(&dir.manifest_path(), 0, "it lists no segment");
        for (index, listing) in survey.files.segments.clone().into_iter().enumerate() {
            let mut segment = Segment::open(dir, shard, listing, access)?;
            let opening = segment.opening()?;
            let expected = survey.runs.last().map(|run| Link {
                id: run.segment.listing.id,
                seal: run.end,
            });
            let previous = opening.map(|opening| opening.previous).filter(|previous| {
                index == survey.runs.len() && expected.is_none_or(|expected| expected == *previous)
            });
            let Some(previous) = previous else {
                let unlinked = segment
                    .source
                    .damaged(OPENING_AT, "it does not open where the log before it ends");
                if listing.seal.is_some() {
                    return Err(unlinked);
                }
                let is_first_junk = survey.junk.is_empty();
                let has_junk = survey.search_tail(&mut segment, OPENING_AT)?;
                if index == 0 || (has_junk && is_first_junk && opening.is_none()) {
                    fault = unlinked;
                }
                continue;
            };
            let mut reader = FrameReader::new(&mut segment, previous.seal.last);
            while reader.next_batch()?.is_some() {}
            let end = reader.place;
            survey.witnessed = survey.witnessed.max(reader.witness);
            fault = reader.damage();
            match listing.seal {
                Some(seal) if seal != end => return Err(fault),
                Some(_) => {}
                None => _ = survey.search_tail(&mut segment, end.end)?,
            }
            survey.last = end.last;
            survey.runs.push(Run {
                segment,
                previous,
                end,
            });
        }
        let (intact, witnessed) = (survey.last.sequence, survey.witnessed);
        match judge(intact, witnessed, !survey.junk.is_empty()) {
            Ending::Clean => {}
            Ending::Torn => tracing::warn!("the log has a torn tail after record {intact}"),
            Ending::Corrupt => {
                if let StorageError::Damaged { cause, .. } = &mut fault {
                    *cause += &format!(", and the log was synced up to record {witnessed}");
                }
                return Err(fault);
            }
        }
        survey.check_strays(dir, shard, access)?;
        Ok(survey)
    }

    /// Notes the junk and the witnesses from `start` on, and says whether there is any junk.
    fn search_tail(&mut self, segment: &mut Segment, start: u64) -> Result<bool> {
        let Some(range) = find_junk(segment, start)? else {
            return Ok(false);
        };
        self.witnessed = self.witnessed.max(highest_witness(segment, start)?);
        self.junk.push(Junk {
            segment: segment.clone(),
            range,
        });
        Ok(true)
    }

    /// An unlisted segment is about to be removed, so make sure that it is only a leftover.
    fn check_strays(&self, dir: &DataDir, shard: usize, access: Access) -> Result {
        for (_, id) in dir
            .strays(shard)?
            .into_iter()
            .filter(|(kind, _)| *kind == FileKind::Segment)
        {
            let mut segment = Segment::open_stray(dir, shard, id, access)?;
            if highest_witness(&mut segment, OPENING_AT)? > self.last.sequence {
                let cause = format!(
                    "it is older than the log: it does not list {}",
                    segment.source.path.display()
                );
                return Err(StorageError::damaged(&dir.manifest_path(), 0, cause));
            }
        }
        Ok(())
    }
}

fn find_junk(segment: &mut Segment, start: u64) -> Result<Option<Range<u64>>> {
    let source = &mut segment.source;
    let mut tail = source.read(start..source.written_len.max(start))?;
    while let Some(rest) = tail.strip_suffix(&[0; 512]) {
        tail = rest;
    }
    let last = tail.iter().rposition(|byte| *byte != 0);
    Ok(last.map(|last| start..start + last as u64 + 1))
}

/// Finds frame headers at any offset. A valid one was written, so its witness is true, whatever
/// has become of its body.
fn highest_witness(segment: &mut Segment, start: u64) -> Result<u64> {
    let (salt, source) = (segment.listing.salt, &mut segment.source);
    // A header may end in zeros that lie in a hole.
    let end = (source.written_len + HEADER_BYTES as u64).clamp(start, source.len);
    let tail = source.read(start..end)?;
    let starts = memchr::memmem::find_iter(tail, &MAGIC).filter_map(|at| at.checked_sub(MAGIC_AT));
    let headers = starts.filter_map(|at| Header::decode(&tail[at..], salt, start + at as u64));
    Ok(headers.map(|header| header.witness).max().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_witness_past_the_damage_makes_it_corruption() {
        for (witnessed, has_junk, ending) in [
            (9, false, Ending::Clean),
            (10, false, Ending::Clean),
            (9, true, Ending::Torn),
            (10, true, Ending::Torn),
            (11, false, Ending::Corrupt),
            (11, true, Ending::Corrupt),
        ] {
            assert_eq!(judge(10, witnessed, has_junk), ending);
        }
    }
}
