//! These tests replay named ways in which servers have lost data, and check the right outcome.

mod checkpoints;
mod damage;
mod disk_faults;
mod disk_space;
mod durability;
pub mod format;
mod peer_messages;
mod rescue;
mod restart;
mod scrub;
mod set_aside;
mod torn_tail;

use std::ops::Range;
use std::path::PathBuf;

use super::conversation::{render, words};
use super::rig::{Rig, config};
use super::sim_disk::SimDisk;
use crate::config::{Config, Durability};
use crate::shard::{Outcome, Session};

fn always() -> Rig {
    Rig::new(config(Durability::Always))
}

/// Returns a server whose checkpoints drop all the log that they may.
fn with_small_segments() -> Rig {
    Rig::new(Config {
        wal_segment_bytes: 4096,
        cdc_retain_bytes: 0,
        ..config(Durability::Always)
    })
}

fn write_keys(rig: &mut Rig, numbers: Range<u32>) {
    for number in numbers {
        assert_eq!(rig.ask(&format!("SET key:{number} value:{number}")), "OK");
    }
}

/// Lets the shard notice that files have been removed, and then act on that.
fn await_rescue(rig: &mut Rig) {
    for ms in [600, 300] {
        rig.settle();
        rig.clock.advance_ms(ms);
    }
    rig.settle();
}

/// Runs a command and no job. Returns the reply that the command would get, if it has one yet.
fn send(rig: &mut Rig, session: &mut Session, command: &str) -> Option<String> {
    let outcome = rig.execute(session, words(command).borrow());
    let reply = (outcome == Outcome::Done).then(|| render(session.reply.bytes()));
    session.reply.clear();
    reply
}

/// Returns the segment that holds `text`, and the offset of its first occurrence.
fn find_in_log(disk: &SimDisk, text: &str) -> (PathBuf, usize) {
    let mut segments = disk
        .files()
        .into_iter()
        .filter(|(path, _)| path.extension().is_some_and(|ending| ending == "wal"));
    segments
        .find_map(|(path, bytes)| Some((path, memchr::memmem::find(&bytes, text.as_bytes())?)))
        .unwrap()
}

fn end_of_data(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1
}

/// Checks that start-up fails and leaves every file as it is. Returns the error message.
fn refusal(rig: &Rig, disk: &SimDisk) -> String {
    let before = disk.files();
    let error = rig.start_on(disk.clone()).err().expect("it started");
    assert!(disk.files() == before, "files changed: {error}");
    error.to_string()
}
