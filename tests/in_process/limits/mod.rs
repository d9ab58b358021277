//! These tests check the limits that the manual states: each limit works, and one more is refused.
//!
//! A limit that belongs to one family of commands may have its test with that family instead.

mod commands;
mod definitions;
mod patterns;
mod requests;
mod scripts;
mod work;

use super::conversation::render;
use super::rig::{Rig, config};
use crate::config::{Config, Durability};
use crate::resp::OwnedRequest;
use crate::shard::Session;

/// Returns whether to run the tests that take gigabytes or many seconds.
fn wants_large() -> bool {
    std::env::var_os("RUVIO_LARGE_LIMITS").is_some()
}

/// A client is one connection to a shard with the default limits. Unlike a `Conversation`, it runs
/// each command only once.
struct Client {
    rig: Rig,
    session: Session,
}

impl Client {
    fn new() -> Self {
        Self::with_config(config(Durability::Memory))
    }

    fn with_config(config: Config) -> Self {
        let mut rig = Rig::new(config);
        let session = rig.connect();
        Self { rig, session }
    }

    /// Returns the reply as it would go on the wire.
    fn call(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
        let request = OwnedRequest::from_iter(words);
        self.rig.call(&mut self.session, request.borrow())
    }

    /// Returns the reply in script notation.
    fn ask(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
        render(&self.call(words))
    }

    /// Sends a command whose words are separated by single spaces.
    fn run(&mut self, command: &str) -> String {
        self.ask(command.split(' '))
    }

    fn eval(&mut self, script: &str) -> String {
        self.ask(["EVAL", script, "0"])
    }
}

#[track_caller]
fn assert_starts(reply: impl AsRef<[u8]>, start: &str) {
    let reply = reply.as_ref();
    let shown = reply[..reply.len().min(300)].escape_ascii();
    assert!(reply.starts_with(start.as_bytes()), "{shown}");
}
