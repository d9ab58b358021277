//! A control command uses these methods to emit ops, publish messages, wait for the log and talk
//! to other servers.

use serde::Serialize;

use super::clients::Wait;
use super::exec::check_can_be_shown;
use super::state::Control;
use crate::cluster::LINK_VERSION;
use crate::commands::{Args, CommandError, Result};
use crate::config::{Durability, Endpoint};
use crate::log::metadata::FORMAT_VERSION;
use crate::pubsub::Message;
use crate::record::Op;

impl Control<'_> {
    /// Emits an op, as a data command would. The command must have the flag `WRITE`.
    pub fn emit(&mut self, op: &Op) {
        self.shard.exec.pending.ops.push(op);
        // The command may have pinned the log for a new consumer, and its commit can still fail.
        self.shard.db.renew_pins_at_next_commit();
    }

    /// Closes the connection once the command's reply is sent. Until then a change to the users does
    /// not disconnect it.
    pub fn close_after_reply(&mut self) {
        self.client.closing = true;
        let registry = self.shard.server().registry_of(self.client.id);
        registry.update(self.client.id, |info| info.is_closing = true);
    }

    /// Publishes a message, once the command or its transaction has succeeded.
    pub fn publish(&mut self, message: Message) {
        self.shard.exec.pending.messages.push(message);
    }

    /// Requests a snapshot, and returns whether it has been published. If not, the command must
    /// return without a reply, and is run again later.
    pub fn await_snapshot(&mut self) -> Result<bool> {
        let sequence = match self.client.waiting.take() {
            Some(Wait::Snapshot(sequence)) => sequence,
            _ => self.shard.request_snapshot()?,
        };
        let is_published = self.shard.log().has_snapshot(sequence)?;
        self.client.waiting = (!is_published).then_some(Wait::Snapshot(sequence));
        Ok(is_published)
    }

    /// Returns the record that the command passed when it first ran, once that is synced and, in a
    /// managed group, committed. On `None` the command must return without a reply, and is run
    /// again later.
    pub fn await_sync(&mut self, sequence: u64) -> Result<Option<u64>> {
        let sequence = match self.client.waiting.take() {
            Some(Wait::Sync(sequence)) => sequence,
            _ => sequence,
        };
        check_can_be_shown(self.shard, sequence)?;
        let is_synced =
            self.shard.db.log_mut().poll_sync(sequence)? && self.shard.log().is_committed(sequence);
        self.client.waiting = (!is_synced).then_some(Wait::Sync(sequence));
        Ok(is_synced.then_some(sequence))
    }

    /// Fails under `memory`, where there is no log to send to another server.
    pub fn require_log(&self) -> Result {
        match self.shard.config().durability {
            Durability::Memory => Err(CommandError::fixed(
                "ERR replication needs a write-ahead log, and durability is memory",
            )),
            _ => Ok(()),
        }
    }

    /// Takes the two versions with which `caller`, another server, opens a link, and checks them.
    pub fn check_link_versions(&self, args: &mut Args, caller: &str) -> Result {
        let link = args.i64()?;
        let format = args.i64()?;
        if link != i64::from(LINK_VERSION) || format != i64::from(FORMAT_VERSION) {
            return Err(CommandError::new(format!(
                "ERR the {caller} has link version {link} and format version {format}, and this \
                 server {LINK_VERSION} and {FORMAT_VERSION}. Run the same release on both"
            )));
        }
        Ok(())
    }

    /// Returns the port of another server of the group that matches the client's port here.
    pub fn peer_address(&self, server: &Endpoint) -> Endpoint {
        if self.client.is_on_server_port {
            server.clone()
        } else {
            server.for_shard(self.shard.index(), self.shard.config().shards)
        }
    }

    /// Replies with JSON, as the commands for coordinators do.
    pub fn reply_json(&mut self, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("all its keys are text");
        self.reply.bulk(json);
    }
}
