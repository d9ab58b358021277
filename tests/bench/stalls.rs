//! This table shows the longest wait of a client while the server does something large.

use std::io::{Error, Result};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::contender::{Contender, Durability};
use crate::lines::{call, count, pipeline};
use crate::load::with_value;
use crate::measure::{fill, settle};
use crate::rows::MANY_KEYS;
use crate::support::client::Client;
use crate::usage::ServingThreads;

pub const NAME: &str = "stalls";
/// This is long enough for the work that a command leaves to the background.
const WATCHED_TIME: Duration = Duration::from_secs(5);
const SETS_AT_ONCE: usize = 100;

/// Each figure is the longest of very many waits, so there is one round.
pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    let million = (1e6 * scale) as usize;
    let keys = (10.0 * MANY_KEYS as f64 * scale) as usize;
    let server = Contender::ruvio().start(Durability::Everysec)?;
    let client = &mut server.connect()?;
    let waits = &mut Waits::new(ServingThreads::of(&server)?);
    println!(
        "\n| `everysec`, while | Longest wait, ms | Waits over 10 ms | Most CPU in a wait, ms |\n|---|--:|--:|--:|"
    );
    watch(client, "PING", waits)?;
    waits.print("there are only small writes");
    grow(client, keys, waits)?;
    waits.print(&format!("the table grows to {keys} keys"));

    settle(&server)?;
    let filling = Duration::from_secs_f64(10.0 * scale);
    let deadline = SystemTime::now() + filling;
    let since_epoch = deadline.duration_since(UNIX_EPOCH).unwrap_or_default();
    let expiring = format!("SET brief:__rand_int__ x PXAT {}", since_epoch.as_millis());
    fill(&server, &expiring, million)?;
    let left = deadline.duration_since(SystemTime::now());
    std::thread::sleep(left.map_err(|_| Error::other("the keys expired while being written"))?);
    while waits.time(|| count(client, "DBSIZE"))? > keys {}
    waits.print(&format!("{million} more expire together"));

    fill(&server, "SADD huge member:__rand_int__", 5 * million)?;
    settle(&server)?;
    watch(client, "DEL huge", waits)?;
    waits.print(&format!("a set of {} is deleted", 5 * million));
    watch(client, "FLUSHALL", waits)?;
    waits.print("all keys are flushed");
    Ok(())
}

/// `Waits` times requests. It also reads the serving threads' CPU time, which tells the server's
/// own work from a pause of the machine.
struct Waits {
    threads: ServingThreads,
    figures: Figures,
}

#[derive(Default)]
struct Figures {
    longest_ms: f64,
    most_cpu_ms: f64,
    long_ones: usize,
    count: usize,
}

impl Waits {
    fn new(threads: ServingThreads) -> Self {
        let figures = Figures::default();
        Self { threads, figures }
    }

    fn time<T>(&mut self, request: impl FnOnce() -> Result<T>) -> Result<T> {
        let nanos_before = self.threads.nanos()?;
        let start = Instant::now();
        let reply = request()?;
        let ms = start.elapsed().as_secs_f64() * 1000.0;
        let cpu_ms = (self.threads.nanos()? - nanos_before) / 1e6;
        let all = &mut self.figures;
        all.longest_ms = all.longest_ms.max(ms);
        all.most_cpu_ms = all.most_cpu_ms.max(cpu_ms);
        all.long_ones += usize::from(ms > 10.0);
        all.count += 1;
        Ok(reply)
    }

    /// Prints the figures as a row, and resets them.
    fn print(&mut self, name: &str) {
        let Figures {
            longest_ms,
            most_cpu_ms,
            long_ones,
            count,
        } = std::mem::take(&mut self.figures);
        println!("| {name} | {longest_ms:.1} | {long_ones} of {count} | {most_cpu_ms:.1} |");
    }
}

fn grow(client: &mut Client, keys: usize, waits: &mut Waits) -> Result<()> {
    let value = with_value("{value}");
    for first in (0..keys).step_by(SETS_AT_ONCE) {
        let numbers = first..keys.min(first + SETS_AT_ONCE);
        let sets = Vec::from_iter(numbers.map(|number| format!("SET key:{number:012} {value}")));
        waits.time(|| pipeline(client, &sets))?;
    }
    Ok(())
}

/// Times `command`, and the writes that follow it.
fn watch(client: &mut Client, command: &str, waits: &mut Waits) -> Result<()> {
    let start = Instant::now();
    waits.time(|| call(client, command))?;
    while start.elapsed() < WATCHED_TIME {
        waits.time(|| call(client, "SET key:000000000000 x"))?;
    }
    Ok(())
}
