//! One thread for each kind of job. The shard never has more than a bounded amount of them out.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;

use tokio::sync::mpsc::UnboundedSender;

use super::heap::{HELPER_IDLE_TIME, purge_arenas, release_thread_heap};
use super::syncer::{Synced, Syncer};
use crate::log::{SegmentJob, SyncJob};
use crate::shard::{Done, Job};
use crate::snapshot::CheckpointJob;
use crate::store::Garbage;

/// Folding takes the processor time that serving leaves, unless a move waits for it.
const CHECKPOINT_NICENESS: i32 = 15;

pub enum JobResult {
    Synced(Synced),
    Other(Box<Done>),
}

impl JobResult {
    pub fn into_done(self, syncer: &Syncer) -> Done {
        match self {
            Self::Synced(synced) => Done::Sync(syncer.finish(synced)),
            Self::Other(done) => *done,
        }
    }
}

pub struct Workers {
    sync: Worker<SyncJob>,
    segment: Worker<SegmentJob>,
    checkpoint: Worker<CheckpointJob>,
    /// A thread that has lowered its priority may not raise it again.
    awaited_checkpoint: Worker<CheckpointJob>,
    free: Worker<FreeJob>,
}

/// Work that gives memory back, and would stall the serving thread.
enum FreeJob {
    Drop(Vec<Garbage>),
    Purge,
}

struct Worker<J>(Sender<J>, JoinHandle<()>);

impl<J: Send + 'static> Worker<J> {
    /// `run` gets each job, and the queue behind it.
    fn spawn(
        name: &str,
        results: &UnboundedSender<JobResult>,
        run: fn(J, &Receiver<J>) -> Option<JobResult>,
    ) -> io::Result<Self> {
        let ((sender, queue), results) = (channel(), results.clone());
        let thread = std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                let jobs = std::iter::from_fn(|| next_job(&queue));
                for done in jobs.filter_map(|job| run(job, &queue)) {
                    if results.send(done).is_err() {
                        return;
                    }
                }
            })?;
        Ok(Self(sender, thread))
    }

    fn start(&self, job: J) {
        self.0
            .send(job)
            .expect("a worker lives as long as its queue");
    }

    fn finish(self) {
        drop(self.0);
        self.1.join().expect("no worker panics");
    }
}

impl Workers {
    pub fn spawn(results: &UnboundedSender<JobResult>) -> io::Result<Self> {
        Ok(Self {
            sync: Worker::spawn("sync", results, |job, queue| {
                Some(JobResult::Synced(Synced::run(job, queue.try_iter())))
            })?,
            segment: Worker::spawn("segment", results, |job: SegmentJob, _| {
                Some(JobResult::Other(Done::Segment(job.run()).into()))
            })?,
            checkpoint: Worker::spawn("checkpoint", results, |job, queue| {
                let this_thread = Some(rustix::thread::gettid());
                if let Err(error) =
                    rustix::process::setpriority_process(this_thread, CHECKPOINT_NICENESS)
                {
                    tracing::debug!("cannot lower the checkpoint's priority: {error}");
                }
                take_checkpoint(job, queue)
            })?,
            awaited_checkpoint: Worker::spawn("checkpoint", results, take_checkpoint)?,
            free: Worker::spawn("free", results, |job, _| {
                match job {
                    FreeJob::Drop(garbage) => drop(garbage),
                    FreeJob::Purge => purge_arenas(),
                }
                None
            })?,
        })
    }

    pub fn start(&self, job: Job, is_moving_slots: bool) {
        match job {
            Job::Sync(job) => self.sync.start(job),
            Job::Segment(job) => self.segment.start(job),
            Job::Checkpoint(job) if is_moving_slots => self.awaited_checkpoint.start(job),
            Job::Checkpoint(job) => self.checkpoint.start(job),
            Job::Free(garbage) => self.free.start(FreeJob::Drop(garbage)),
        }
    }

    /// Has free memory returned to the operating system, after the values that wait to be freed.
    pub fn purge(&self) {
        self.free.start(FreeJob::Purge);
    }

    /// A checkpoint is not waited for: it can be cut off at any point, as by a crash.
    pub fn finish_log_jobs(self) {
        self.sync.finish();
        self.segment.finish();
    }
}

/// A thread that is left without a job gives up its free memory once, and then sleeps for good.
fn next_job<J>(queue: &Receiver<J>) -> Option<J> {
    match queue.recv_timeout(HELPER_IDLE_TIME) {
        Err(RecvTimeoutError::Timeout) => {
            release_thread_heap();
            queue.recv().ok()
        }
        received => received.ok(),
    }
}

fn take_checkpoint(job: CheckpointJob, _queue: &Receiver<CheckpointJob>) -> Option<JobResult> {
    Some(JobResult::Other(Done::Checkpoint(job.run()).into()))
}
