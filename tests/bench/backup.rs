//! These tables measure an encrypted backup in MinIO: its speed, that of a restore, and what
//! following costs the server.

use std::io::{Error, Result};

use crate::contender::{Contender, Durability};
use crate::lines::{call, repeat};
use crate::load::{Load, SETS};
use crate::report::median;
use crate::rows::RANDOM_KEYS;
use crate::support::minio::{BUCKET, Minio, use_store};
use crate::support::server::{Background, Server};
use crate::tools::{build, measure, wal_tools};
use crate::usage::cpu_seconds;

pub const NAME: &str = "backup";
const DATA_BYTES: f64 = 2e9;
const VALUE_BYTES: usize = 1000;
const TURN_SECONDS: f64 = 3.0;

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    build()?;
    let store = Minio::start()?;
    print_speeds(&store, rounds, scale)?;
    print_cost(&store, rounds, scale)
}

fn tool(store: &Minio, server: &Server, args: &str) -> std::process::Command {
    let mut command = wal_tools(server.dir(), &format!("{args} --key-file key"));
    use_store(&mut command, store.address);
    command
}

fn print_speeds(store: &Minio, rounds: usize, scale: f64) -> Result<()> {
    let server = Contender::ruvio().start(Durability::Everysec)?;
    let count = (DATA_BYTES * scale) as usize / VALUE_BYTES;
    // Random hexadecimal digits compress to about half.
    let value =
        || String::from_iter((0..VALUE_BYTES / 8).map(|_| format!("{:08x}", fastrand::u32(..))));
    let mut client = server.connect()?;
    repeat(&mut client, 0..count, |index| {
        format!("SET key:{index:012} {}", value())
    })?;
    call(&mut client, "SAVE")?;
    measure(&mut wal_tools(server.dir(), "keygen key"))?;

    let megabytes = (count * VALUE_BYTES) as f64 / 1e6;
    println!("\n| {megabytes:.0} MB of values | Seconds | MB/s | Peak MiB |\n|---|--:|--:|--:|");
    let url = format!("redis://{}", server.address());
    for (name, args) in [
        (
            "Backup of the directory",
            format!("backup data s3://{BUCKET}/local-ROUND"),
        ),
        (
            "Backup over the network",
            format!("backup {url} s3://{BUCKET}/remote-ROUND"),
        ),
        ("Restore", format!("restore s3://{BUCKET}/remote-ROUND out")),
    ] {
        let run = |round: usize| {
            measure(&mut tool(
                store,
                &server,
                &args.replace("ROUND", &round.to_string()),
            ))
        };
        let (seconds, peaks): (Vec<_>, Vec<_>) = (0..rounds).map(run).collect::<Result<_>>()?;
        let seconds = median(seconds);
        let peak = peaks.into_iter().fold(0.0, f64::max);
        println!(
            "| {name} | {seconds:.1} | {:.0} | {peak:.0} |",
            megabytes / seconds
        );
    }
    Ok(())
}

/// Compares the write rate with and without `--follow`. The tool and the store may take processor
/// time from the server, so the server's own time for each write is shown too.
fn print_cost(store: &Minio, rounds: usize, scale: f64) -> Result<()> {
    println!(
        "\n| Load | Writes/s | With `--follow` | Change | Change in the server's CPU time for each write |"
    );
    println!("|---|--:|--:|--:|--:|");
    for (name, durability, pipeline) in [
        ("always", Durability::Always, 1),
        ("everysec", Durability::Everysec, 16),
    ] {
        let load = Load { pipeline, ..SETS };
        let server = Contender::ruvio().start(durability)?;
        measure(&mut wal_tools(server.dir(), "keygen key"))?;
        let requests =
            load.requests_for(server.address(), RANDOM_KEYS, TURN_SECONDS * scale.min(1.0))?;
        let args = format!(
            "backup redis://{} s3://{BUCKET}/{name} --follow",
            server.address()
        );
        let mut samples = [(Vec::new(), Vec::new()), (Vec::new(), Vec::new())];
        for turn in 0..4 * rounds {
            let index = (turn + turn / 2) % 2;
            let follower =
                (index == 1).then(|| Background::start(&mut tool(store, &server, &args)));
            let mut follower = follower.transpose()?;
            // The first report comes once the backup has caught up.
            let mut reports = follower.as_mut().map(Background::lines);
            reports.as_mut().map(Iterator::next);
            let cpu_before = cpu_seconds(&server)?;
            samples[index]
                .0
                .push(load.run(server.address(), RANDOM_KEYS, requests)?.rate);
            samples[index].1.push(cpu_seconds(&server)? - cpu_before);
            if let Some(follower) = &mut follower
                && !follower.terminate()?.success()
            {
                return Err(Error::other("the backup has failed"));
            }
        }
        let [alone, followed] =
            samples.map(|(rates, seconds)| (median(rates), seconds.iter().sum::<f64>()));
        println!(
            "| `{name} {load}` | {:.0} | {:.0} | {:+.1}% | {:+.1}% |",
            alone.0,
            followed.0,
            100.0 * (followed.0 / alone.0 - 1.0),
            100.0 * (followed.1 / alone.1 - 1.0)
        );
    }
    Ok(())
}
