//! One thread of low priority runs the scrub, on whichever `DataDir` the shards are using.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::log::DataDir;
use crate::runtime::{ShardMessage, ShardSender};
use crate::snapshot::Scrub;

/// The scrub holds the directory's brief locks now and then, so it must not starve altogether.
const NICENESS: i32 = 10;
/// How often a resting scrub looks whether the directory has been replaced.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The scrub runs until this is dropped. Nothing waits for it to end, because it only reads.
pub struct ScrubThread {
    _keep_running: Sender<Infallible>,
}

impl ScrubThread {
    /// Starts the thread, which asks the shard behind `shard` for its data directory.
    pub fn spawn(shard: ShardSender) -> io::Result<Self> {
        let (keep_running, stop) = channel();
        let builder = std::thread::Builder::new().name("scrub".into());
        builder.spawn(move || run(&shard, &stop))?;
        Ok(Self {
            _keep_running: keep_running,
        })
    }
}

fn run(shard: &ShardSender, stop: &Receiver<Infallible>) {
    let this_thread = Some(rustix::thread::gettid());
    if let Err(error) = rustix::process::setpriority_process(this_thread, NICENESS) {
        tracing::debug!("cannot lower the scrub's priority: {error}");
    }
    // A strong reference would keep a replaced directory, and its lock, through a long rest.
    let mut current = Weak::<DataDir>::new();
    let mut scrub = Scrub::default();
    let mut next_step = Instant::now();
    loop {
        match current.upgrade().filter(|dir| !dir.is_retired()) {
            Some(dir) if Instant::now() >= next_step => {
                let began = Instant::now();
                let step = scrub.step(&dir);
                // A disk that is slow or busy gets at least half of its time for other work.
                next_step = Instant::now() + step.pause.max(began.elapsed());
            }
            Some(_) => {}
            None => {
                scrub = Scrub::default();
                current = ask_for_dir(shard).unwrap_or_default();
                next_step = Instant::now() + POLL_INTERVAL;
            }
        }
        let pause = next_step.saturating_duration_since(Instant::now());
        if stop.recv_timeout(pause.min(POLL_INTERVAL)) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

/// Returns `None` while the shard is loading its data again, and once it has stopped.
fn ask_for_dir(shard: &ShardSender) -> Option<Weak<DataDir>> {
    let (reply, answer) = channel();
    let task = ShardMessage::task(move |handle| {
        let dir = handle.with(|shard| shard.log().data_dir().map(Arc::downgrade));
        reply.send(dir).expect("the scrub waits for the answer");
    });
    shard.send(vec![task]).ok()?;
    answer.recv().ok()?
}
