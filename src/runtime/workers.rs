//! Each shard has one worker thread for each kind of job. The shard bounds how many jobs it has in
//! flight, so the queues need no limit.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;

use tokio::sync::mpsc::UnboundedSender;

use super::heap::{WORKER_IDLE_TIME, purge_arenas, release_thread_heap};
use super::sync_scheduler::{SyncResult, SyncScheduler};
use crate::log::{SegmentJob, SyncJob};
use crate::shard::{Job, JobResult};
use crate::snapshot::{CheckpointJob, RescueJob};
use crate::store::Garbage;

/// A checkpoint yields to serving, unless a migration waits for it. It must not starve, because
/// writers can come to wait for it, and a thread cannot raise its priority again. This value leaves
/// it a quarter of a core that another program keeps busy.
const CHECKPOINT_NICENESS: i32 = 5;

/// What a worker thread sends back for a finished job.
pub enum WorkerResult {
    Sync(SyncResult),
    Other(Box<JobResult>),
}

impl WorkerResult {
    pub fn into_job_result(self, sync_scheduler: &SyncScheduler) -> JobResult {
        match self {
            Self::Sync(result) => JobResult::Sync(sync_scheduler.finish(result)),
            Self::Other(done) => *done,
        }
    }
}

/// The worker threads of one shard.
pub struct Workers {
    sync: Worker<SyncJob>,
    segment: Worker<FileJob>,
    checkpoint: Worker<CheckpointJob>,
    /// Takes checkpoints at normal priority, during a migration. It is a separate thread because a
    /// thread that has lowered its priority may not raise it again.
    awaited_checkpoint: Worker<CheckpointJob>,
    free: Worker<FreeJob>,
}

/// Work on the log's files, for which a stop must wait.
enum FileJob {
    Segment(SegmentJob),
    Rescue(RescueJob),
}

/// Work that frees memory, and would stall the shard's thread.
enum FreeJob {
    Drop(Vec<Garbage>),
    Purge,
}

struct Worker<J> {
    jobs: Sender<J>,
    thread: JoinHandle<()>,
}

impl<J: Send + 'static> Worker<J> {
    /// `run` gets each job, and the queue behind it.
    fn spawn(
        name: &str,
        results: &UnboundedSender<WorkerResult>,
        run: fn(J, &Receiver<J>) -> Option<WorkerResult>,
    ) -> io::Result<Self> {
        let (sender, queue) = channel();
        let results = results.clone();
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
        Ok(Self {
            jobs: sender,
            thread,
        })
    }

    fn start(&self, job: J) {
        self.jobs
            .send(job)
            .expect("a worker lives as long as its queue");
    }

    fn finish(self) {
        drop(self.jobs);
        self.thread.join().expect("no worker panics");
    }
}

impl Workers {
    pub fn spawn(results: &UnboundedSender<WorkerResult>) -> io::Result<Self> {
        Ok(Self {
            sync: Worker::spawn("sync", results, |job, queue| {
                Some(WorkerResult::Sync(SyncResult::run(job, queue.try_iter())))
            })?,
            segment: Worker::spawn("segment", results, |job, _| {
                let done = match job {
                    FileJob::Segment(job) => JobResult::Segment(job.run()),
                    FileJob::Rescue(job) => JobResult::Rescue(job.run()),
                };
                Some(WorkerResult::Other(done.into()))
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

    pub fn start(&self, job: Job, is_migrating: bool) {
        match job {
            Job::Sync(job) => self.sync.start(job),
            Job::Segment(job) => self.segment.start(FileJob::Segment(job)),
            Job::Rescue(job) => self.segment.start(FileJob::Rescue(job)),
            Job::Checkpoint(job) if is_migrating => self.awaited_checkpoint.start(job),
            Job::Checkpoint(job) => self.checkpoint.start(job),
            Job::Free(garbage) => self.free.start(FreeJob::Drop(garbage)),
        }
    }

    /// Queues a purge of free memory, behind the values that wait to be freed.
    pub fn purge(&self) {
        self.free.start(FreeJob::Purge);
    }

    /// Waits for the sync, segment and rescue jobs. A checkpoint is not waited for, because it can
    /// be cut off at any point, as by a crash.
    pub fn finish_log_jobs(self) {
        self.sync.finish();
        self.segment.finish();
    }
}

/// Waits for a job. A thread that stays idle releases its free memory once, and then waits without
/// a timeout.
fn next_job<J>(queue: &Receiver<J>) -> Option<J> {
    match queue.recv_timeout(WORKER_IDLE_TIME) {
        Err(RecvTimeoutError::Timeout) => {
            release_thread_heap();
            queue.recv().ok()
        }
        received => received.ok(),
    }
}

fn take_checkpoint(job: CheckpointJob, _queue: &Receiver<CheckpointJob>) -> Option<WorkerResult> {
    Some(WorkerResult::Other(JobResult::Checkpoint(job.run()).into()))
}
