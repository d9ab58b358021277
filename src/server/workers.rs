//! One thread for each kind of job. The shard never has more than a bounded amount of them out.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use tokio::sync::mpsc::UnboundedSender;

use crate::log::{SegmentJob, SyncJob};
use crate::shard::{Done, Job};
use crate::snapshot::CheckpointJob;
use crate::store::Garbage;

/// Folding takes the processor time that serving leaves.
const CHECKPOINT_NICENESS: i32 = 15;

pub struct Workers {
    sync: Worker<SyncJob>,
    segment: Worker<SegmentJob>,
    checkpoint: Worker<CheckpointJob>,
    free: Worker<Vec<Garbage>>,
}

struct Worker<J>(Sender<J>, JoinHandle<()>);

impl<J: Send + 'static> Worker<J> {
    /// `run` gets each job, and the queue behind it.
    fn spawn(
        name: &str,
        results: &UnboundedSender<Done>,
        run: fn(J, &Receiver<J>) -> Option<Done>,
    ) -> io::Result<Self> {
        let ((sender, queue), results) = (channel(), results.clone());
        let thread = std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                for done in queue.iter().filter_map(|job| run(job, &queue)) {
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
    pub fn spawn(results: &UnboundedSender<Done>) -> io::Result<Self> {
        Ok(Self {
            sync: Worker::spawn("sync", results, |mut job: SyncJob, queue| {
                queue.try_iter().for_each(|next| job.absorb(next));
                Some(Done::Sync(job.run()))
            })?,
            segment: Worker::spawn("segment", results, |job: SegmentJob, _| {
                Some(Done::Segment(job.run()))
            })?,
            checkpoint: Worker::spawn("checkpoint", results, |job: CheckpointJob, _| {
                let this_thread = Some(rustix::thread::gettid());
                if let Err(error) =
                    rustix::process::setpriority_process(this_thread, CHECKPOINT_NICENESS)
                {
                    tracing::debug!("cannot lower the checkpoint's priority: {error}");
                }
                Some(Done::Checkpoint(job.run()))
            })?,
            free: Worker::spawn("free", results, |_garbage, _| None)?,
        })
    }

    pub fn start(&self, job: Job) {
        match job {
            Job::Sync(job) => self.sync.start(job),
            Job::Segment(job) => self.segment.start(job),
            Job::Checkpoint(job) => self.checkpoint.start(job),
            Job::Free(garbage) => self.free.start(garbage),
        }
    }

    /// A checkpoint is not waited for: it can be cut off at any point, as by a crash.
    pub fn finish_log_jobs(self) {
        self.sync.finish();
        self.segment.finish();
    }
}
