//! These functions measure one row's figures on one fresh server.

use std::io::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::lines;
use crate::load::{Load, with_value};
use crate::rows::{Metric, RANDOM_KEYS, Row, SET};
use crate::support::client::Reply;
use crate::support::server::{Server, poll};
use crate::usage::{anonymous_bytes, cpu_seconds};

pub const RUN_SECONDS: f64 = 2.0;
/// Under `everysec`, Redis may hold a write back for two seconds.
const SETTLING_TIME: Duration = Duration::from_millis(2200);
const FILL_PIPELINE: usize = 1000;
const COLD_KEYS: usize = 10_000;

pub fn measure(row: &Row, contender: &Contender, scale: f64) -> Result<Vec<f64>> {
    let scaled = |count: usize| (count as f64 * scale).ceil() as usize;
    let count = scaled(row.fill.1);
    let seconds = RUN_SECONDS * scale;
    let mut server = contender.start(row.durability)?;
    let empty_bytes = anonymous_bytes(&server)?;
    if count > 0 {
        fill(&server, row.fill.0, count)?;
        settle(&server)?;
    }
    let figures = match &row.metric {
        Metric::Throughput(load) => throughput(&server, load, scaled(RANDOM_KEYS), seconds)?.into(),
        Metric::ReadsBesideWriters => vec![reads_beside_writers(&server, seconds)?],
        Metric::Ram => vec![(anonymous_bytes(&server)? - empty_bytes) / count as f64],
        Metric::Checkpoint => checkpoint(&server, contender, count, 2.0 * seconds)?.into(),
        Metric::Restart => vec![restart_seconds(&mut server, count)? * 1000.0],
    };
    // Killing a peer would leave the child that rewrites its log to disturb the next run.
    server.terminate()?;
    Ok(figures)
}

/// Returns the requests per second, and the nanoseconds of CPU for each request.
pub fn throughput(server: &Server, load: &Load, keys: usize, seconds: f64) -> Result<[f64; 2]> {
    let requests = load.requests_for(server.address(), keys, seconds)?;
    let cpu_before = cpu_seconds(server)?;
    let rate = load.run(server.address(), keys, requests)?.rate;
    let cpu = cpu_seconds(server)? - cpu_before;
    Ok([rate, cpu * 1e9 / requests as f64])
}

fn reads_beside_writers(server: &Server, seconds: f64) -> Result<f64> {
    fill(server, "SET cold:__rand_int__ {value}", COLD_KEYS)?;
    let load = |command, clients| Load {
        command,
        clients,
        pipeline: 1,
    };
    let writers = load(SET, 8);
    let reader = load("GET cold:__rand_int__", 1);
    let address = server.address();
    let is_done = AtomicBool::new(false);
    let writes = writers.requests_for(address, RANDOM_KEYS, seconds)?;
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                writers.run(address, RANDOM_KEYS, writes)?;
            }
            Ok(())
        });
        let rate = reader.rate(address, COLD_KEYS, seconds);
        is_done.store(true, Relaxed);
        writing.join().expect("the thread does not panic").and(rate)
    })
}

/// Returns the longest wait in microseconds, and peak memory as a percentage of steady memory.
fn checkpoint(
    server: &Server,
    contender: &Contender,
    keys: usize,
    seconds: f64,
) -> Result<[f64; 2]> {
    const WRITERS: Load = Load {
        command: SET,
        clients: 4,
        pipeline: 16,
    };
    let address = server.address();
    let requests = WRITERS.requests_for(address, keys, seconds)?;
    settle(server)?;
    let steady = anonymous_bytes(server)?;
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| WRITERS.run(address, keys, requests));
        std::thread::sleep(Duration::from_secs_f64(seconds / 20.0));
        // A checkpoint that the server has begun by itself is just as good.
        match server.connect()?.call(&[contender.checkpoint_command()])? {
            Reply::Error(text) if !text.contains("in progress") => return Err(Error::other(text)),
            _ => {}
        }
        let mut peak = steady;
        while !writing.is_finished() {
            peak = peak.max(anonymous_bytes(server)?);
            std::thread::sleep(Duration::from_millis(100));
        }
        let run = writing.join().expect("the thread does not panic")?;
        Ok([run.longest_ms * 1000.0, 100.0 * peak / steady])
    })
}

pub fn restart_seconds(server: &mut Server, keys: usize) -> Result<f64> {
    let start = Instant::now();
    server.restart()?;
    match lines::count(&mut server.connect()?, "DBSIZE")? {
        found if found == keys => Ok(start.elapsed().as_secs_f64()),
        found => Err(Error::other(format!("{found} keys of {keys} are there"))),
    }
}

/// Runs `command` once for each number, which random load cannot do. The command is not sent
/// inline, since Redis would keep an inline value in a larger allocation.
pub fn fill(server: &Server, command: &str, count: usize) -> Result<()> {
    let mut client = server.connect()?;
    let command = with_value(command);
    for first in (0..count).step_by(FILL_PIPELINE) {
        let batch = first..count.min(first + FILL_PIPELINE);
        for number in batch.clone() {
            let line = command.replace("__rand_int__", &format!("{number:012}"));
            client.send(&Vec::from_iter(line.split(' ')))?;
        }
        for _ in batch {
            if let Reply::Error(text) = client.receive()? {
                return Err(Error::other(format!("{command} gave {text}")));
            }
        }
    }
    Ok(())
}

/// Waits for the background work that a fill sets off.
pub fn settle(server: &Server) -> Result<()> {
    const BUSY: &[&str] = &[
        "aof_rewrite_in_progress:1",
        "aof_rewrite_scheduled:1",
        "rdb_bgsave_in_progress:1",
    ];
    std::thread::sleep(SETTLING_TIME);
    let mut client = server.connect()?;
    poll("background saving to end", || {
        let info = client.call(&["INFO", "persistence"])?;
        let mut lines = info.text().unwrap_or_default().lines();
        Ok(lines.all(|line| !BUSY.contains(&line)).then_some(()))
    })
}
