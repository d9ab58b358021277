//! Before its `EXEC`, a session collects queued commands and watched keys.

use crate::commands::{Command, CommandError, Flags, Result, Scope, common_slot, scanned_slot};
use crate::config::size_in_words;
use crate::resp::{OwnedRequest, Request};
use crate::routing::hash_slot;

/// A key as one connection saw it at `WATCH`.
pub struct WatchedKey {
    /// The shard that counts the key's writes.
    pub shard: usize,
    /// The memory for this key and for those that the connection has watched before it.
    pub total_bytes: usize,
    pub db: u8,
    pub key: Box<[u8]>,
    pub counts: WatchCounts,
    /// If the key existed, the time at which it or one of its fields would next expire.
    pub next_expiry: Option<u64>,
}

/// How often a key had been written, and its database flushed or swapped, when it was watched.
#[derive(Clone, Copy)]
pub struct WatchCounts {
    pub writes: u64,
    pub flushes: u64,
    pub swaps: u64,
}

/// The commands between `MULTI` and `EXEC`.
#[derive(Default)]
pub struct QueuedCommands {
    commands: Vec<(&'static Command, OwnedRequest)>,
    bytes: usize,
    is_aborted: bool,
}

impl QueuedCommands {
    pub fn push(
        &mut self,
        command: &'static Command,
        request: Request,
        bytes_max: usize,
    ) -> Result {
        if command.flags.contains(Flags::NO_MULTI) {
            return Err(CommandError::fixed(
                "ERR Command not allowed inside a transaction",
            ));
        }
        if !self.is_aborted {
            let request: OwnedRequest = request.words().collect();
            self.bytes += request.memory_bytes();
            if self.bytes > bytes_max {
                let limit = size_in_words(bytes_max);
                let text =
                    format!("ERR the transaction is larger than {limit} (max-request-bytes)");
                return Err(CommandError::new(text));
            }
            self.commands.push((command, request));
        }
        Ok(())
    }

    /// Returns the number of commands, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.commands.len(), self.bytes)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'static Command, Request<'_>)> {
        self.commands
            .iter()
            .map(|(command, request)| (*command, request.borrow()))
    }

    pub fn any(&self, test: impl Fn(&Command) -> bool) -> bool {
        self.commands.iter().any(|(command, _)| test(command))
    }

    pub fn has_flag(&self, flag: Flags) -> bool {
        self.any(|command| command.flags.contains(flag))
    }

    /// Drops the commands, and makes `EXEC` fail.
    pub fn abort(&mut self) {
        *self = Self {
            is_aborted: true,
            ..Self::default()
        };
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    /// Returns the slot of all named and watched keys. An aborted transaction needs no slot.
    pub fn slot(&self, watched: &[WatchedKey]) -> Result<Option<u16>> {
        if self.is_aborted {
            return Ok(None);
        }
        let named = self.iter().flat_map(|(command, request)| {
            let scanned = (command.scope == Scope::SlotOption).then(|| scanned_slot(request));
            let slots = command.keys.of(request).map(hash_slot);
            slots.chain(scanned.flatten())
        });
        common_slot(named.chain(watched.iter().map(|watched| hash_slot(&watched.key))))
    }
}
