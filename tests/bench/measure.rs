//! One figure, from one fresh server.

use std::io::{Error, Result};
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::rows::{Metric, RANDOM_KEYS, Row, VALUE_BYTES};
use crate::support::client::Reply;
use crate::support::server::{Server, poll};

const RUN_SECONDS: f64 = 2.0;
const FILL_PIPELINE: usize = 1000;
/// Under `everysec`, Redis may hold a write back for two seconds.
const SETTLING_TIME: Duration = Duration::from_millis(2200);

pub fn measure(row: &Row, contender: &Contender, scale: f64) -> Result<f64> {
    let scaled = |count: usize| (count as f64 * scale).ceil() as usize;
    let keys = scaled(row.keys);
    let mut server = contender.start(row.durability)?;
    if keys > 0 {
        fill(&server, keys)?;
        settle(&server)?;
    }
    let figure = match &row.metric {
        Metric::Throughput(load) => {
            load.rate(server.address(), scaled(RANDOM_KEYS), RUN_SECONDS * scale)?
        }
        Metric::Restart => {
            let start = Instant::now();
            server.restart()?;
            check_key_count(&server, keys)?;
            start.elapsed().as_secs_f64() * 1000.0
        }
        Metric::Ram => anonymous_bytes(&server)? / keys as f64,
    };
    // Killing a peer would leave the child that rewrites its log to disturb the next run.
    server.terminate()?;
    Ok(figure)
}

/// Writes each key exactly once, which random load cannot do.
fn fill(server: &Server, keys: usize) -> Result<()> {
    let (mut client, value) = (server.connect()?, "x".repeat(VALUE_BYTES));
    for first in (0..keys).step_by(FILL_PIPELINE) {
        let batch = first..keys.min(first + FILL_PIPELINE);
        for number in batch.clone() {
            client.send(&["SET", &format!("key:{number:012}"), &value])?;
        }
        for _ in batch {
            expect("SET", client.receive()?, Reply::ok())?;
        }
    }
    check_key_count(server, keys)
}

/// Waits for the background work that a fill sets off.
fn settle(server: &Server) -> Result<()> {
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

fn check_key_count(server: &Server, keys: usize) -> Result<()> {
    let count = server.connect()?.call(&["DBSIZE"])?;
    expect("DBSIZE", count, Reply::Integer(keys as i64))
}

fn expect(command: &str, reply: Reply, expected: Reply) -> Result<()> {
    if reply == expected {
        return Ok(());
    }
    let text = format!("{command} gave {reply:?} instead of {expected:?}");
    Err(Error::other(text))
}

pub fn anonymous_bytes(server: &Server) -> Result<f64> {
    let path = format!("/proc/{}/smaps_rollup", server.pid());
    let kib = crate::proc_field(&path, "Pss_Anon")
        .and_then(|size| size.strip_suffix(" kB")?.parse::<f64>().ok())
        .ok_or_else(|| Error::other(format!("cannot read Pss_Anon from {path}")))?;
    Ok(kib * 1024.0)
}
