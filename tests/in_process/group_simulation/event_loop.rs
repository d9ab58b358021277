//! The event loop of a shard's thread stands in for `runtime`, and does the same things in the same
//! order within each iteration.

use std::rc::Rc;

use tokio::sync::mpsc;

use super::executor::{one_in, random, sleep_micros, sleep_ms, sleep_past};
use super::migration_link;
use super::server::{Handle, Server};
use super::world::Event;
use crate::shard::{Job, JobResult};

/// A crash in the middle of a log's job is rare, since these jobs are many.
const CRASH_ODDS: u64 = 3000;
const CHECKPOINT_CRASH_ODDS: u64 = 50;

type Message = Box<dyn FnOnce(&EventLoop)>;

/// The event loop has the shard's handle, and the channels to the other threads.
#[derive(Clone)]
struct EventLoop {
    handle: Handle,
    /// The channel to each shard's thread.
    shards: Rc<[mpsc::UnboundedSender<Message>]>,
    syncs: mpsc::UnboundedSender<Job>,
}

/// Starts the event loop of each shard.
pub fn start_all(server: &Rc<Server>) {
    let channels = server.shards.iter().map(|_| mpsc::unbounded_channel());
    let (senders, receivers): (Vec<_>, Vec<_>) = channels.unzip();
    let shards = Rc::<[_]>::from(senders);
    for (index, messages) in receivers.into_iter().enumerate() {
        let (syncs, sync_jobs) = mpsc::unbounded_channel();
        let event_loop = EventLoop {
            handle: Handle {
                server: server.clone(),
                index,
            },
            shards: shards.clone(),
            syncs,
        };
        let thread = &server.shards[index].thread;
        thread.spawn(event_loop.clone().end_iterations());
        thread.spawn(event_loop.clone().receive_messages(messages));
        thread.spawn(event_loop.clone().tick());
        server.workers.spawn(event_loop.run_syncs(sync_jobs));
    }
}

impl EventLoop {
    fn post(&self, to: usize, message: impl FnOnce(&EventLoop) + 'static) {
        // This fails only once the process has ended.
        _ = self.shards[to].send(Box::new(message));
    }

    async fn receive_messages(self, mut messages: mpsc::UnboundedReceiver<Message>) {
        while let Some(message) = messages.recv().await {
            message(&self);
        }
    }

    async fn end_iterations(self) {
        let handle = &self.handle;
        let mut announced = 0;
        loop {
            handle.end_of_iteration.notified().await;
            let last = handle.with(|shard| shard.log().last_sequence());
            if std::mem::replace(&mut announced, last) != last
                && handle.with(|shard| shard.role.takes_writes())
            {
                handle.appended.notify_waiters();
                sleep_micros(10).await;
            }
            if self.end_iteration() {
                handle.progress.notify_waiters();
            }
            if handle.migrator.borrow().is_busy() {
                sleep_micros(200).await;
            }
        }
    }

    async fn tick(self) {
        let handle = &self.handle;
        loop {
            handle.with(|shard| shard.sweep_expired());
            self.end_iteration();
            handle.progress.notify_waiters();
            sleep_ms(handle.server.world().scenario.tick_ms).await;
        }
    }

    fn end_iteration(&self) -> bool {
        self.step_migration();
        let shard = &mut *self.handle.shard.borrow_mut();
        let has_progressed = shard.end_iteration(|job| match job {
            Job::Sync(_) => _ = self.syncs.send(job),
            Job::Free(_) => {}
            job => {
                let event_loop = self.clone();
                let run = async move { event_loop.run_job(job).await };
                self.handle.server.workers.spawn(run);
            }
        });
        shard.flush_relay(|to, message| {
            self.post(to, |EventLoop { handle, .. }| {
                handle.with(|shard| shard.receive(message));
                handle.request_end_of_iteration();
            });
        });
        has_progressed
    }

    async fn run_syncs(self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        while let Some(job) = jobs.recv().await {
            sleep_past(&self.handle.syncs_resume_micros).await;
            self.run_job(job).await;
        }
    }

    async fn run_job(&self, job: Job) {
        let server = &self.handle.server;
        let result = match job {
            Job::Sync(job) => JobResult::Sync(server.on_disk(CRASH_ODDS, || job.run()).await),
            Job::Segment(job) => JobResult::Segment(server.on_disk(CRASH_ODDS, || job.run()).await),
            Job::Checkpoint(job) => {
                server.world().count(Event::Checkpoint);
                sleep_ms(random(..if one_in(10) { 500 } else { 20 })).await;
                JobResult::Checkpoint(server.on_disk(CHECKPOINT_CRASH_ODDS, || job.run()).await)
            }
            Job::Rescue(job) => JobResult::Rescue(server.on_disk(CRASH_ODDS, || job.run()).await),
            Job::Free(_) => return,
        };
        self.post(self.handle.index, |event_loop| {
            event_loop.handle.with(|shard| shard.complete(result));
            event_loop.end_iteration();
            event_loop.handle.progress.notify_waiters();
        });
    }

    /// Does what `MigrationDriver::step` does.
    fn step_migration(&self) {
        let handle = &self.handle;
        let effects = handle.with(|shard| handle.migrator.borrow_mut().step(shard));
        assert!(
            effects.to_shards.is_empty(),
            "no migration in a cluster is local"
        );
        if let Some(request) = effects.dial {
            migration_link::dial(handle, request);
        }
        let mut links = handle.migration_links.borrow_mut();
        for (link, message) in effects.to_links {
            if let Some(sender) = links.get(&link) {
                // This fails only if the link has ended, and the migrator is told of that anyway.
                _ = sender.send(message);
            }
        }
        if !links.is_empty() {
            links.retain(|link, _| handle.migrator.borrow().uses_link(*link));
        }
        for job in effects.jobs {
            let result = handle.blocking(CRASH_ODDS, || job.run());
            let handle = handle.clone();
            self.handle.thread.spawn(async move {
                let result = result.await;
                handle.with(|shard| handle.migrator.borrow_mut().complete(shard, result));
                handle.request_end_of_iteration();
            });
        }
        if effects.has_more {
            handle.request_end_of_iteration();
        }
    }
}
