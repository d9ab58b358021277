//! The executor runs all tasks of all simulated processes on one thread, in an order that only the
//! seed decides. Time stands still while a task can run, and then jumps to the next timer.
//!
//! Tasks may use tokio's channels and `Notify`, which need no runtime. Every `select!` must be
//! `biased`, because tokio would otherwise choose with random numbers of its own.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::ops::RangeBounds;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::clock::{Clock, TestClock};

/// Tasks that are polled this often while no time passes wake each other for ever.
const POLLS_PER_INSTANT_MAX: u64 = 100_000;

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
    static NOW_MICROS: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Executor {
    rng: fastrand::Rng,
    /// Each task by its id. The entry is `None` once the task has ended, and while it is polled.
    tasks: Vec<Option<Task>>,
    is_ready: Vec<bool>,
    ready: Vec<usize>,
    /// The task to wake, by the time and a serial number.
    timers: BTreeMap<(u64, u64), usize>,
    timers_set: u64,
    running: Option<(usize, Thread)>,
    fingerprint: u64,
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
    thread: Thread,
}

struct TaskWaker(usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        EXECUTOR.with_borrow_mut(|executor| executor.make_ready(self.0));
    }
}

impl Executor {
    fn make_ready(&mut self, id: usize) {
        if !std::mem::replace(&mut self.is_ready[id], true) {
            self.ready.push(id);
        }
    }

    fn set_timer(&mut self, at_micros: u64, id: usize) -> (u64, u64) {
        self.timers_set += 1;
        self.timers.insert((at_micros, self.timers_set), id);
        (at_micros, self.timers_set)
    }

    /// Takes out the task that runs next, and lets time pass if none is ready.
    fn next_task(&mut self) -> (usize, Task) {
        loop {
            if self.ready.is_empty() {
                let ((at_micros, _), id) = self.timers.pop_first().expect("some task has a timer");
                NOW_MICROS.set(at_micros);
                self.make_ready(id);
            }
            let id = self.ready.swap_remove(self.rng.usize(..self.ready.len()));
            self.is_ready[id] = false;
            let Some(task) = &self.tasks[id] else {
                continue;
            };
            let resumes_micros = task.thread.resumes_micros();
            if resumes_micros > now_micros() {
                // The tasks of a thread that resumes run in any order.
                let at_micros = resumes_micros + self.rng.u64(..20);
                self.set_timer(at_micros, id);
                continue;
            }
            let event = now_micros() << 20 ^ id as u64;
            self.fingerprint = (self.fingerprint ^ event).wrapping_mul(0x100_0000_01b3);
            self.running = Some((id, task.thread.clone()));
            return (id, self.tasks[id].take().expect("the task is there"));
        }
    }
}

/// Drops all tasks when a run ends, even by a panic.
struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        drop_tasks(|_| true);
    }
}

/// Dropping a task can wake others, so the executor must not be borrowed meanwhile.
fn drop_tasks(is_dropped: impl Fn(&Task) -> bool) {
    let dropped = EXECUTOR.with_borrow_mut(|executor| {
        let tasks = executor.tasks.iter_mut();
        Vec::from_iter(tasks.filter_map(|task| task.take_if(|task| is_dropped(task))))
    });
    drop(dropped);
}

/// Runs `main` to its end. Returns its output, and a hash of which task ran at which time.
pub fn run<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> (T, u64) {
    EXECUTOR.set(Executor {
        rng: fastrand::Rng::with_seed(seed),
        ..Executor::default()
    });
    NOW_MICROS.set(0);
    let _cleanup = Cleanup;
    let output = Rc::new(Cell::new(None));
    let result = output.clone();
    Thread::of_new_process("test", DriftingClock::exact())
        .spawn(async move { result.set(Some(main.await)) });
    let mut instant = (0, 0);
    loop {
        if let Some(output) = output.take() {
            return (output, EXECUTOR.with_borrow(|it| it.fingerprint));
        }
        let (id, mut task) = EXECUTOR.with_borrow_mut(Executor::next_task);
        let polls = if instant.0 == now_micros() {
            instant.1
        } else {
            0
        };
        instant = (now_micros(), polls + 1);
        assert!(
            polls < POLLS_PER_INSTANT_MAX,
            "{} spins",
            task.thread.name()
        );
        let polled = task
            .future
            .as_mut()
            .poll(&mut Context::from_waker(&task.waker));
        if polled.is_pending() && task.thread.is_alive() {
            EXECUTOR.with_borrow_mut(|executor| executor.tasks[id] = Some(task));
        }
    }
}

/// A drifting clock is one process's clock, which runs at its own rate.
#[derive(Clone, Copy)]
pub struct DriftingClock {
    start_micros: u64,
    rate_permille: u64,
    wall_offset_ms: u64,
}

impl DriftingClock {
    pub fn exact() -> Self {
        Self {
            start_micros: now_micros(),
            rate_permille: 1000,
            wall_offset_ms: 0,
        }
    }

    /// Returns a clock that is up to a tenth fast or slow, which is what the lease allows for.
    pub fn random() -> Self {
        Self {
            rate_permille: pick(&[900, 1100, 1000, random(900..=1100)]),
            wall_offset_ms: random(..3000),
            ..Self::exact()
        }
    }
}

impl Clock for DriftingClock {
    fn now_micros(&self) -> u64 {
        (TestClock::START_MS + self.wall_offset_ms) * 1000
            + self.start_micros
            + self.elapsed_micros()
    }

    fn elapsed_micros(&self) -> u64 {
        (now_micros() - self.start_micros) * self.rate_permille / 1000
    }

    fn coarse_micros(&self) -> u64 {
        self.elapsed_micros()
    }
}

struct Process {
    name: String,
    clock: DriftingClock,
    is_alive: Cell<bool>,
    resumes_micros: Cell<u64>,
}

/// A thread is a set of tasks that pause together. It ends with its process.
#[derive(Clone)]
pub struct Thread {
    process: Rc<Process>,
    resumes_micros: Rc<Cell<u64>>,
}

impl Thread {
    pub fn of_new_process(name: &str, clock: DriftingClock) -> Self {
        Self {
            process: Rc::new(Process {
                name: name.into(),
                clock,
                is_alive: true.into(),
                resumes_micros: 0.into(),
            }),
            resumes_micros: Rc::default(),
        }
    }

    /// Returns the thread of the task that is running.
    pub fn current() -> Self {
        EXECUTOR.with_borrow(|executor| executor.running.clone().expect("a task is running").1)
    }

    /// Returns another thread of the same process.
    pub fn sibling(&self) -> Self {
        Self {
            process: self.process.clone(),
            resumes_micros: Rc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.process.name
    }

    pub fn clock(&self) -> DriftingClock {
        self.process.clock
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        if !self.is_alive() {
            return;
        }
        EXECUTOR.with_borrow_mut(|executor| {
            let id = executor.tasks.len();
            executor.tasks.push(Some(Task {
                future: Box::pin(future),
                waker: Arc::new(TaskWaker(id)).into(),
                thread: self.clone(),
            }));
            executor.is_ready.push(false);
            executor.make_ready(id);
        });
    }

    pub fn is_alive(&self) -> bool {
        self.process.is_alive.get()
    }

    fn resumes_micros(&self) -> u64 {
        self.resumes_micros
            .get()
            .max(self.process.resumes_micros.get())
    }

    pub fn is_paused(&self) -> bool {
        self.resumes_micros() > now_micros()
    }

    pub fn pause(&self, ms: u64) {
        extend(&self.resumes_micros, ms);
    }

    pub fn pause_process(&self, ms: u64) {
        extend(&self.process.resumes_micros, ms);
    }

    /// Drops all tasks of the process. A task that kills its own process runs on to its next wait.
    pub fn kill_process(&self) {
        self.process.is_alive.set(false);
        drop_tasks(|task| !task.thread.is_alive());
    }
}

/// Returns the true time, which no process can read.
pub fn now_micros() -> u64 {
    NOW_MICROS.get()
}

/// Makes `until_micros` at least `ms` from now.
pub fn extend(until_micros: &Cell<u64>, ms: u64) {
    until_micros.set(until_micros.get().max(now_micros() + ms * 1000));
}

pub fn random(range: impl RangeBounds<u64>) -> u64 {
    EXECUTOR.with_borrow_mut(|executor| executor.rng.u64(range))
}

pub fn random_index(len: usize) -> usize {
    random(..len as u64) as usize
}

pub fn one_in(count: u64) -> bool {
    random(..count) == 0
}

pub fn pick<T: Clone>(items: &[T]) -> T {
    items[random_index(items.len())].clone()
}

/// A timer is cancelled when it is dropped, so that no task is woken for nothing.
struct Timer((u64, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        EXECUTOR.with_borrow_mut(|executor| executor.timers.remove(&self.0));
    }
}

/// Sleeps until this true time.
pub fn sleep_until(at_micros: u64) -> impl Future<Output = ()> {
    let mut timer = None;
    poll_fn(move |_| {
        if now_micros() >= at_micros {
            return Poll::Ready(());
        }
        timer.get_or_insert_with(|| {
            EXECUTOR.with_borrow_mut(|executor| {
                let (id, _) = executor.running.as_ref().expect("a task is running");
                Timer(executor.set_timer(at_micros, *id))
            })
        });
        Poll::Pending
    })
}

/// Sleeps until a time that may be put off meanwhile.
pub async fn sleep_past(until_micros: &Cell<u64>) {
    while now_micros() < until_micros.get() {
        sleep_until(until_micros.get()).await;
    }
}

pub fn sleep_micros(micros: u64) -> impl Future<Output = ()> {
    sleep_until(now_micros() + micros)
}

/// Sleeps for this long on the clock of the task's process.
pub fn sleep_ms(ms: u64) -> impl Future<Output = ()> {
    let rate_permille = Thread::current().clock().rate_permille;
    sleep_micros((ms * 1_000_000).div_ceil(rate_permille))
}

/// Runs `work` for at most this long on the clock of the task's process.
pub async fn timeout<T>(ms: u64, work: impl Future<Output = T>) -> io::Result<T> {
    let (mut work, mut timer) = (pin!(work), pin!(sleep_ms(ms)));
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => timer
            .as_mut()
            .poll(context)
            .map(|()| Err(io::ErrorKind::TimedOut.into())),
    })
    .await
}
