//! The longest that a client waits while the server does something large.

use std::io::Result;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::contender::{Contender, Durability};
use crate::lines::{call, count, pipeline};
use crate::load::with_value;
use crate::measure::{fill, settle};
use crate::rows::MANY_KEYS;
use crate::support::client::Client;

pub const NAME: &str = "stalls";
/// Long enough for the work that a command leaves to the background.
const WATCHED_TIME: Duration = Duration::from_secs(5);
const SETS_AT_ONCE: usize = 100;

/// Each figure is the longest of very many waits, so there is one round.
pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    let million = (1e6 * scale) as usize;
    let keys = (10.0 * MANY_KEYS as f64 * scale) as usize;
    let server = Contender::ruvio().start(Durability::Everysec)?;
    let client = &mut server.connect()?;
    println!("\n| `everysec`, while | Longest wait, ms | Waits over 10 ms |\n|---|--:|--:|");
    watch(client, "PING")?.print("nothing happens");
    grow(client, keys)?.print(&format!("the table grows to {keys} keys"));

    let filling = Duration::from_secs_f64(10.0 * scale);
    let deadline = SystemTime::now() + filling;
    let since_epoch = deadline.duration_since(UNIX_EPOCH).unwrap_or_default();
    let expiring = format!("SET brief:__rand_int__ x PXAT {}", since_epoch.as_millis());
    fill(&server, &expiring, million)?;
    std::thread::sleep((deadline.duration_since(SystemTime::now())).unwrap_or_default());
    let mut waits = Waits::default();
    while waits.time(|| count(client, "DBSIZE"))? > keys {}
    waits.print(&format!("{million} more expire together"));

    fill(&server, "SADD huge member:__rand_int__", 5 * million)?;
    settle(&server)?;
    watch(client, "DEL huge")?.print(&format!("a set of {} is deleted", 5 * million));
    watch(client, "FLUSHALL")?.print("all keys are flushed");
    Ok(())
}

#[derive(Default)]
struct Waits {
    longest: Duration,
    long_ones: usize,
    count: usize,
}

impl Waits {
    fn time<T>(&mut self, request: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let reply = request();
        let wait = start.elapsed();
        self.longest = self.longest.max(wait);
        self.long_ones += usize::from(wait > Duration::from_millis(10));
        self.count += 1;
        reply
    }

    fn print(&self, name: &str) {
        let (ms, long_ones) = (self.longest.as_secs_f64() * 1000.0, self.long_ones);
        println!("| {name} | {ms:.1} | {long_ones} of {} |", self.count);
    }
}

fn grow(client: &mut Client, keys: usize) -> Result<Waits> {
    let (mut waits, value) = (Waits::default(), with_value("{value}"));
    for first in (0..keys).step_by(SETS_AT_ONCE) {
        let numbers = first..keys.min(first + SETS_AT_ONCE);
        let sets = Vec::from_iter(numbers.map(|number| format!("SET key:{number:012} {value}")));
        waits.time(|| pipeline(client, &sets))?;
    }
    Ok(waits)
}

/// Of `command`, and of the writes that follow it.
fn watch(client: &mut Client, command: &str) -> Result<Waits> {
    let (mut waits, start) = (Waits::default(), Instant::now());
    waits.time(|| call(client, command))?;
    while start.elapsed() < WATCHED_TIME {
        waits.time(|| call(client, "SET key:000000000000 x"))?;
    }
    Ok(waits)
}
