//! This is a replica's end of one shard's link, as a synchronous state machine. It hands the
//! primary's records to the shard, which applies and logs them, and confirms them once they are synced.

use std::io::{Error, Result};

use super::apply::apply_replicated;
use crate::cluster::Role;
use crate::net::link::{FrameBody, unexpected_message};
use crate::record;
use crate::replication::wire::{ToPrimary, ToReplica, heartbeat_interval_ms};
use crate::shard::{Shard, WriteError};

/// After applying this many bytes, the receiver yields so that clients' reads can run.
const OP_BYTES_PER_ITERATION: usize = 64 << 10;

/// How far `Receiver::apply` has got with a frame. The driver must then end the shard's iteration.
#[derive(PartialEq)]
pub enum ReceiverStep {
    /// The frame is done. `has_committed` says whether it has moved the commit point.
    Done { has_committed: bool },
    /// The frame must be passed again, after other tasks have run.
    Yielded,
    /// The frame must be passed again, once the shard has made progress.
    Blocked,
}

/// The state of a link on which the request for the log has been accepted.
pub struct Receiver {
    /// The role, the epoch and the number of reloads with which the link began.
    role: Role,
    epoch: u64,
    reloads: u32,
    /// How many records of the current frame have been applied.
    applied: usize,
    /// The last lease probe, until it has been sent back.
    probe_ms: Option<u64>,
    confirmed: Option<u64>,
    next_heartbeat_ms: u64,
}

impl Receiver {
    pub fn new(shard: &mut Shard) -> Self {
        shard.note_primary_message(None);
        Self {
            role: shard.role.state().role.clone(),
            epoch: shard.role.state().epoch(),
            reloads: shard.reloads(),
            applied: 0,
            probe_ms: None,
            confirmed: None,
            next_heartbeat_ms: 0,
        }
    }

    /// This is the fence: a shard whose role has changed takes and confirms nothing more.
    fn check_unchanged(&self, shard: &Shard) -> Result<()> {
        let state = shard.role.state();
        if state.primary().is_none()
            || (&state.role, state.epoch(), shard.reloads())
                != (&self.role, self.epoch, self.reloads)
        {
            return Err(Error::other("this server's role has changed"));
        }
        Ok(())
    }

    /// Applies the records in a frame. After an error the link must be closed.
    pub fn apply(&mut self, shard: &mut Shard, frame: &FrameBody) -> Result<ReceiverStep> {
        self.check_unchanged(shard)?;
        let (records, status) = match frame.decode()? {
            ToReplica::Records { records, status } => (records, status),
            ToReplica::Refused(reason) => return Err(Error::other(reason)),
            ToReplica::Diverged => return Err(Error::other("its records are not this server's")),
            _ => return Err(unexpected_message()),
        };
        self.probe_ms = self.probe_ms.max(status.probe_ms);
        if let Some(closed_timestamp) = status.closed_timestamp {
            shard.role.closed_timestamps.note(closed_timestamp);
        }
        let step = match self.apply_records(shard, records)? {
            Some(unfinished) => unfinished,
            None => {
                self.applied = 0;
                let has_committed = shard.note_primary_message(status.committed);
                ReceiverStep::Done { has_committed }
            }
        };
        shard.db.log_mut().sync_now();
        Ok(step)
    }

    fn apply_records(&mut self, shard: &mut Shard, records: &[u8]) -> Result<Option<ReceiverStep>> {
        let mut bytes = 0;
        for record in record::records(records).skip(self.applied) {
            if bytes >= OP_BYTES_PER_ITERATION {
                return Ok(Some(ReceiverStep::Yielded));
            }
            let record = record.map_err(|error| Error::other(format!("it has sent {error}")))?;
            match apply_replicated(shard, &record) {
                Ok(()) => {}
                Err(WriteError::Backpressure) => return Ok(Some(ReceiverStep::Blocked)),
                Err(WriteError::Refused(error)) => return Err(Error::other(error)),
            }
            self.applied += 1;
            bytes += record.ops.len();
        }
        Ok(None)
    }

    /// Returns an acknowledgement to send, if one is due. The driver calls this after `apply`, and
    /// whenever the shard has made progress.
    pub fn poll_ack(&mut self, shard: &mut Shard) -> Result<Option<ToPrimary>> {
        self.check_unchanged(shard)?;
        let sequence = shard.log().synced_sequence();
        let now_ms = shard.context.elapsed_ms();
        // A probe that has come with records goes back with their confirmation.
        let is_probe_due = self.probe_ms.is_some() && sequence == shard.log().last_sequence();
        if self.confirmed == Some(sequence) && !is_probe_due && now_ms < self.next_heartbeat_ms {
            return Ok(None);
        }
        self.confirmed = Some(sequence);
        self.next_heartbeat_ms = now_ms + heartbeat_interval_ms(shard.role.rules());
        let probe_ms = self.probe_ms.take();
        if probe_ms.is_some() {
            shard.role.note_lease_renewal(now_ms);
        }
        Ok(Some(ToPrimary::Synced { sequence, probe_ms }))
    }
}
