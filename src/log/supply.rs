//! Keeps a segment ready ahead of the log, so that a full disk shows before anything is applied.

use std::sync::Arc;

use super::segment::{FRAMES_AT, WritableSegment};
use super::writer::Writer;
use super::{DataDir, FileKind, Progress, Result, Resume, StorageError};

const RETRY_MS: u64 = 250;

enum Stock {
    /// The log has not been writable since recovery.
    Recovered(Box<Resume>),
    /// The segment after the one being written.
    Spare(Option<WritableSegment>),
}

pub struct Supply {
    dir: Arc<DataDir>,
    shard: usize,
    segment_bytes: u64,
    /// `None` while a job has it.
    stock: Option<Stock>,
    /// The length of segment that a waiting record needs.
    wanted_len: u64,
    /// Why the last job failed, and when.
    failure: Option<(StorageError, u64)>,
}

impl Supply {
    /// Also gives the writer for the first segment, unless the disk is full.
    pub fn open(
        dir: Arc<DataDir>,
        shard: usize,
        segment_bytes: u64,
        mut resume: Resume,
    ) -> Result<(Self, Option<Writer>)> {
        dir.remove_strays(shard)?;
        let (writer, stock, failure) = match resume.carry_out(&dir, shard, segment_bytes) {
            Ok(writer) => (Some(writer), Stock::Spare(None), None),
            Err(error) if error.is_disk_full() => {
                resume.sync_in_place(&dir)?;
                tracing::error!("{error}; writes are refused until there is room");
                (None, Stock::Recovered(Box::new(resume)), Some((error, 0)))
            }
            Err(error) => return Err(error),
        };
        Ok((
            Self {
                dir,
                shard,
                segment_bytes,
                stock: Some(stock),
                wanted_len: 0,
                failure,
            },
            writer,
        ))
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        &self.dir
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    pub fn has_job_out(&self) -> bool {
        self.stock.is_none()
    }

    pub fn failure(&self) -> Option<&StorageError> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// The spare segment, if it has `room`. If not, the next job makes one that has.
    pub fn take(&mut self, room: u64) -> Option<WritableSegment> {
        let len = FRAMES_AT + room;
        let taken = match &mut self.stock {
            Some(Stock::Spare(spare)) => spare.take_if(|spare| spare.listing.len >= len),
            _ => None,
        };
        self.wanted_len = if taken.is_some() {
            0
        } else {
            self.wanted_len.max(len)
        };
        taken
    }

    pub fn job(&mut self, now_ms: u64, progress: impl FnOnce() -> Progress) -> Option<SegmentJob> {
        if self
            .failure
            .as_ref()
            .is_some_and(|(_, at)| now_ms < at + RETRY_MS)
        {
            return None;
        }
        if let Some(Stock::Spare(Some(spare))) = &self.stock
            && spare.listing.len >= self.wanted_len
        {
            self.failure = None;
            return None;
        }
        Some(SegmentJob {
            stock: self.stock.take()?,
            dir: self.dir.clone(),
            shard: self.shard,
            usual_len: self.segment_bytes,
            wanted_len: self.wanted_len,
            progress: progress(),
        })
    }

    /// Gives what the manifest now records, and the first writer if the job has made that.
    pub fn finish(&mut self, done: SegmentDone, now_ms: u64) -> Option<(Progress, Option<Writer>)> {
        (self.stock, self.wanted_len) = (Some(done.job.stock), 0);
        let was_failing = self.failure.take().is_some();
        match done.result {
            Ok(writer) => {
                if was_failing {
                    tracing::info!("the log has room again");
                }
                Some((done.job.progress, writer.map(|writer| *writer)))
            }
            Err(error) => {
                if !was_failing {
                    tracing::error!(
                        "{error}; writes that do not fit are refused until there is room"
                    );
                }
                self.failure = Some((error, now_ms));
                None
            }
        }
    }

    /// Records how far the log has got, and gives the spare's space back.
    pub fn close(self, progress: &Progress) -> Result {
        let Some(Stock::Spare(spare)) = self.stock else {
            return Ok(());
        };
        let spare = spare.map(|spare| spare.listing.id);
        self.dir.update(self.shard, None, |files| {
            files.note(progress);
            files.is_closed = true;
            files.segments.retain(|segment| Some(segment.id) != spare);
        })
    }
}

/// Gets the log a segment to write to. A failure loses nothing, so it is tried again later.
pub struct SegmentJob {
    dir: Arc<DataDir>,
    shard: usize,
    usual_len: u64,
    wanted_len: u64,
    progress: Progress,
    stock: Stock,
}

pub struct SegmentDone {
    job: SegmentJob,
    result: Result<Option<Box<Writer>>>,
}

impl SegmentJob {
    pub fn run(mut self) -> SegmentDone {
        SegmentDone {
            result: self.restock(),
            job: self,
        }
    }

    fn restock(&mut self) -> Result<Option<Box<Writer>>> {
        if let Stock::Recovered(resume) = &mut self.stock {
            let writer = resume.carry_out(&self.dir, self.shard, self.usual_len)?;
            self.stock = Stock::Spare(None);
            return Ok(Some(Box::new(writer)));
        }
        // The usual one first, so that a huge record for which there is no room starves no other.
        // A waiting command is run again, and its record may have grown by then.
        for (len, surplus) in [(self.usual_len, 0), (self.wanted_len, self.wanted_len / 4)] {
            let replaced = match &self.stock {
                Stock::Spare(Some(spare)) if spare.listing.len >= len => continue,
                Stock::Spare(Some(spare)) => Some(spare.listing.id),
                _ => None,
            };
            let (segment, new) = WritableSegment::create(&self.dir, self.shard, len + surplus)?;
            let listed = self
                .dir
                .update(self.shard, Some((FileKind::Segment, new)), |files| {
                    files.note(&self.progress);
                    files.segments.retain(|listed| Some(listed.id) != replaced);
                    files.segments.push(segment.listing);
                });
            if self.dir.is_in_doubt() {
                // Recovery may find either manifest, and neither spare is in both.
                self.stock = Stock::Spare(None);
            }
            listed?;
            self.stock = Stock::Spare(Some(segment));
        }
        Ok(None)
    }
}
