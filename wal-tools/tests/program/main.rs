//! These tests run the real programs, on the real disk.

mod backup;
mod bad_input;
mod consumers;
mod damage;
mod definitions;
mod deploy;
mod dump;
mod dump_damage;
mod dump_ranges;
mod encryption;
mod export;
mod import;
mod network;
mod object_store;
mod off_site;
mod replica;
mod rescue;
mod seeding;
mod shards;
mod signals;
mod store;
#[path = "../../../tests/support/mod.rs"]
mod support;
mod upkeep;

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use support::client::{Client, Reply};
use support::server::{Background, Server, poll};

const WAL_TOOLS: &str = env!("CARGO_BIN_EXE_wal-tools");
const SERVER: &str = env!("CARGO_BIN_EXE_ruvio-for-tests");
const NO_RETENTION: &str = "--wal-segment-bytes 16kb --cdc-retain-bytes 0";

/// Starts a server whose data directory is `data`, in `Server::dir`.
fn start(flags: &str) -> Result<Server> {
    let flags = format!("--address 127.0.0.1:0 --durability everysec {flags}");
    Server::start(SERVER, flags.split_whitespace())
}

fn ask(client: &mut Client, command: &str) -> Result<Reply> {
    match client.call(&Vec::from_iter(command.split(' ')))? {
        Reply::Error(text) => Err(Error::other(format!("{command}: {text}"))),
        reply => Ok(reply),
    }
}

/// Writes one record for each number. A missing or repeated record changes the digest.
fn write(client: &mut Client, numbers: Range<u32>) -> Result<()> {
    let push = |number| format!("RPUSH list:{} item:{number}", number % 7);
    numbers
        .map(push)
        .try_for_each(|command| ask(client, &command).map(drop))
}

fn digest(client: &mut Client) -> Result<String> {
    Ok(ask(client, "RUVIO DIGEST")?.text().unwrap().into())
}

/// Returns the digest that a server finds in `dir`.
fn served(dir: &Path) -> Result<String> {
    let mut server = start("--wal-segment-bytes 16kb")?;
    server
        .args
        .extend(["--data-dir".into(), dir.to_str().unwrap().into()]);
    server.restart()?;
    digest(&mut server.connect()?)
}

#[derive(Debug)]
struct Outcome {
    status: i32,
    out: String,
    errors: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// The arguments are split at spaces, and a `~` in one stands for a space.
fn command(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(WAL_TOOLS);
    command.current_dir(dir).env("TZ", "CET-1");
    command.args(args.split(' ').map(|arg| arg.replace('~', " ")));
    command
}

fn run(dir: &Path, args: &str) -> Outcome {
    Outcome::of(&mut command(dir, args))
}

/// Returns the output of a command that must succeed.
#[track_caller]
fn text(dir: &Path, args: &str) -> String {
    let outcome = run(dir, args);
    assert_eq!(outcome.status, 0, "{args}: {outcome:?}");
    outcome.out
}

#[track_caller]
fn json_lines(dir: &Path, args: &str) -> Vec<Value> {
    let out = text(dir, &format!("{args} --json"));
    out.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn json(dir: &Path, args: &str) -> Value {
    let [report] = json_lines(dir, args).try_into().unwrap();
    report
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(files(&path));
            all.insert(path, Vec::new());
        } else {
            all.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    all
}
