//! The slow log keeps the latest slow commands of all shards, for `SLOWLOG`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use super::client::Client;
use crate::commands::Command;
use crate::resp::Request;
use crate::resp::excerpt;

const WORDS_MAX: usize = 32;
const WORD_BYTES_MAX: usize = 128;

/// The latest slow commands. Each method takes `len_max`, since the setting can change.
#[derive(Default)]
pub struct SlowLog(Mutex<SlowCommands>);

#[derive(Default)]
struct SlowCommands {
    newest_first: VecDeque<SlowCommand>,
    next_id: u64,
}

/// One entry of the slow log.
#[derive(Clone)]
pub struct SlowCommand {
    pub id: u64,
    pub unix_seconds: u64,
    pub micros: u64,
    /// The request, shortened and without passwords.
    pub words: Vec<Vec<u8>>,
    pub address: SocketAddr,
    pub client_name: String,
}

impl SlowCommand {
    pub fn new(
        client: &Client,
        command: &Command,
        request: Request,
        unix_seconds: u64,
        micros: u64,
    ) -> Self {
        let shorten = |word: &[u8]| match word.len().saturating_sub(WORD_BYTES_MAX) {
            0 => word.to_vec(),
            more => [
                &word[..WORD_BYTES_MAX],
                format!("... ({more} more bytes)").as_bytes(),
            ]
            .concat(),
        };
        let shown = command.shown_words(request).take(WORDS_MAX);
        let mut words: Vec<_> = shown.map(shorten).collect();
        if request.len() > WORDS_MAX {
            words[WORDS_MAX - 1] =
                format!("... ({} more arguments)", request.len() - WORDS_MAX + 1).into();
        }
        Self {
            id: 0,
            unix_seconds,
            micros,
            words,
            address: client.address,
            client_name: excerpt(client.labels.name.as_bytes()).into(),
        }
    }
}

impl SlowLog {
    fn lock(&self, len_max: usize) -> MutexGuard<'_, SlowCommands> {
        let mut commands = self.0.lock().expect("no holder panics");
        commands.newest_first.truncate(len_max);
        commands
    }

    /// Adds a command under the next id.
    pub fn add(&self, command: SlowCommand, len_max: usize) {
        let mut commands = self.lock(len_max);
        let id = commands.next_id;
        commands.next_id += 1;
        let command = SlowCommand { id, ..command };
        commands.newest_first.push_front(command);
    }

    pub fn newest(&self, count: usize, len_max: usize) -> Vec<SlowCommand> {
        let commands = self.lock(len_max);
        commands.newest_first.iter().take(count).cloned().collect()
    }

    pub fn count(&self, len_max: usize) -> usize {
        self.lock(len_max).newest_first.len()
    }

    pub fn clear(&self) {
        self.lock(0).newest_first.clear();
    }
}
