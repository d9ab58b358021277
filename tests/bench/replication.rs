//! This table measures replication lag, and a full resync's cost.

use std::io::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::contender::{Contender, Durability};
use crate::keyed_load::{Command, KeyedLoad};
use crate::lines::{call, repeat};
use crate::rows::{RANDOM_KEYS, VALUE_BYTES};
use crate::support::client::Reply;
use crate::support::server::{Server, poll};
use crate::usage::anonymous_bytes;

pub const NAME: &str = "replication";

pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    let time = Duration::from_secs_f64(2.0 * scale.min(1.0));
    println!("\n| One replica, `everysec` | Figure |\n|---|--:|");
    let ruvio = Contender::ruvio();
    let count = (3.0 * RANDOM_KEYS as f64 * scale).ceil() as usize;
    let keys = Vec::from_iter((0..count).map(|number| format!("key:{number:012}")));
    let primary = ruvio.start(Durability::Everysec)?;
    let value = "x".repeat(VALUE_BYTES);
    repeat(&mut primary.connect()?, 0..count, |index| {
        format!("SET {} {value}", keys[index])
    })?;
    let replica = ruvio.start(Durability::Everysec)?;
    // A replica that has data is sent a snapshot, which the primary must take first.
    call(&mut replica.connect()?, "SET old 1")?;
    let before = anonymous_bytes(&primary)?;
    let mut peak = 0.0_f64;
    follow(&replica, &primary, "YIELD", || {
        anonymous_bytes(&primary).map(|bytes| peak = peak.max(bytes))
    })?;
    let percent = 100.0 * (peak / before - 1.0);
    println!("| Growth of the primary's memory in a full resync of {count} keys | {percent:.1}% |");

    let mut load = KeyedLoad::new(&primary, Command::Set, &[&keys])?;
    let peak_rate = load.run_for(time)? / time.as_secs_f64();
    let stop = &AtomicBool::new(false);
    let lag_ms = std::thread::scope(|scope| {
        let writer = scope.spawn(move || load.run_at(peak_rate / 2.0, stop));
        let lag_ms = lag_p99_ms(&primary, &replica, 3 * time);
        stop.store(true, Relaxed);
        writer
            .join()
            .expect("the thread does not panic")
            .and(lag_ms)
    })?;
    println!(
        "| Peak of `SET c50 p16` | {:.2} million/s |",
        peak_rate / 1e6
    );
    println!(
        "| From a write's reply until the replica shows it, p99, at half of that | {lag_ms:.1} ms |"
    );
    Ok(())
}

/// Makes `replica` follow `primary`, and calls `meanwhile` repeatedly until the link is up.
pub fn follow(
    replica: &Server,
    primary: &Server,
    option: &str,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut client = replica.connect()?;
    call(
        &mut client,
        &format!("REPLICAOF 127.0.0.1 {} {option}", primary.address().port()),
    )?;
    poll("the link", || {
        meanwhile()?;
        let info = call(&mut client, "INFO replication")?;
        Ok(info
            .text()
            .is_some_and(|text| text.contains("master_link_status:up"))
            .then_some(()))
    })
}

fn lag_p99_ms(primary: &Server, replica: &Server, time: Duration) -> Result<f64> {
    let mut writer = primary.connect()?;
    let mut reader = replica.connect()?;
    let start = Instant::now();
    let mut lags = Vec::new();
    while start.elapsed() < time {
        std::thread::sleep(Duration::from_millis(1));
        let id = format!("1-{}", lags.len() + 1);
        call(&mut writer, &format!("XADD probe {id} f v"))?;
        let written = Instant::now();
        let read = format!("XREAD BLOCK 10000 STREAMS probe 1-{}", lags.len());
        if call(&mut reader, &read)? == Reply::Null {
            return Err(Error::other("the replica is ten seconds behind"));
        }
        lags.push(written.elapsed().as_secs_f64() * 1000.0);
    }
    lags.sort_by(f64::total_cmp);
    Ok(lags[lags.len() * 99 / 100])
}
