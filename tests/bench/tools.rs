//! This table measures `wal-tools` on a small log and on a log ten times as large.

use std::io::{Error, Result};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::contender::RUVIO;
use crate::load::SETS;
use crate::report::median;
use crate::rows::RANDOM_KEYS;
use crate::support::server::{Server, poll};
use crate::usage::{proc_field, stored_bytes};

pub const NAME: &str = "wal-tools";
const LOG_BYTES: [f64; 2] = [200e6, 2e9];
/// One `SET` of the load takes about this much of the log.
const RECORD_BYTES: f64 = 104.0;
const COMMANDS: &[&str] = &[
    "verify data --checksums-only",
    "verify data",
    "inspect data --stats",
    "dump data",
    "dump data --match key:000000000007",
    "dump data --base --format resp",
    "backup data out",
    "restore data out",
];

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    build()?;
    let mut heads = String::new();
    let mut cells = vec![String::new(); COMMANDS.len()];
    for log_bytes in LOG_BYTES {
        let server = write_log((log_bytes * scale / RECORD_BYTES) as usize)?;
        let megabytes = stored_bytes(&server.dir().join("data/shard-0"))? as f64 / 1e6;
        heads += &format!(" {megabytes:.0} MB of files: seconds | Peak MiB |");
        for (command, cell) in COMMANDS.iter().zip(&mut cells) {
            let runs = (0..rounds).map(|_| measure(&mut wal_tools(server.dir(), command)));
            let (seconds, peaks): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
            let peak = peaks.into_iter().fold(0.0, f64::max);
            *cell += &format!(" {:.2} | {peak:.0} |", median(seconds));
        }
    }
    println!("\n| `{NAME}` |{heads}\n|---|--:|--:|--:|--:|");
    for (command, cell) in COMMANDS.iter().zip(cells) {
        println!("| `{command}` |{cell}");
    }
    Ok(())
}

/// Cargo builds only this package's programs for a benchmark.
pub fn build() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    if cargo
        .args(["build", "--release", "--quiet"])
        .status()?
        .success()
    {
        Ok(())
    } else {
        Err(Error::other("cannot build wal-tools"))
    }
}

fn write_log(records: usize) -> Result<Server> {
    let flags = "--address 127.0.0.1:0 --durability everysec --wal-segment-bytes 16mb --cdc-retain-bytes 1000gb";
    let mut server = Server::start(RUVIO, flags.split(' '))?;
    SETS.run(server.address(), RANDOM_KEYS, records)?;
    server.terminate()?;
    Ok(server)
}

pub fn wal_tools(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(Path::new(RUVIO).with_file_name(NAME));
    command.args(args.split(' ')).current_dir(dir);
    command
}

/// Runs `wal-tools`, and returns its duration in seconds and its peak resident memory in MiB. It then
/// removes the directory `out`.
pub fn measure(command: &mut Command) -> Result<(f64, f64)> {
    let args = &format!("{:?}", command.get_args());
    let out = command
        .get_current_dir()
        .unwrap_or(".".as_ref())
        .join("out");
    let start = Instant::now();
    let mut peak_kib = 0.0;
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let status_path = format!("/proc/{}/status", child.id());
    let status = poll(args, || {
        let peak = proc_field(&status_path, "VmHWM");
        let peak = peak.and_then(|size| size.strip_suffix(" kB")?.parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        child.try_wait()
    })?;
    let seconds = start.elapsed().as_secs_f64();
    if !status.success() {
        return Err(Error::other(format!("{NAME} {args}: {status}")));
    }
    if out.exists() {
        std::fs::remove_dir_all(out)?;
    }
    Ok((seconds, peak_kib / 1024.0))
}
