//! Fencing tokens need records of their own, which raise the floor on disk. `fencing` says when.

use super::error::WriteError;
use super::state::Db;
use crate::record::{Op, OpBuffer, TokenEdit};
use crate::shard::context::ShardContext;
use crate::shard::observers::Observers;
use crate::shard::origin::{Logging, Origin};

impl Db {
    /// Makes a write wait until its tokens are below a floor that is on disk. Holding only the
    /// reply would not do, since a script can store a token where others read it.
    pub(super) fn check_token_floor(&mut self) -> Result<(), WriteError> {
        let synced = self.log.synced_sequence();
        let is_covered = self.fencing.is_covered(self.keyspace.token_floor(), synced);
        if is_covered || self.log.data_dir().is_none() {
            Ok(())
        } else {
            Err(WriteError::Backpressure)
        }
    }

    /// Keeps or returns the tokens of a write, and logs the next floor when that is due.
    #[inline(never)]
    pub(super) fn settle_tokens(
        &mut self,
        is_committed: bool,
        observers: &mut Observers,
        context: &mut ShardContext,
    ) {
        let next_floor = self
            .fencing
            .settle(is_committed, self.keyspace.token_floor());
        let Some(floor) = next_floor.filter(|_| self.log.data_dir().is_some()) else {
            return;
        };
        // Without room for the floor no token is issued either, and the next request tries again.
        if let Ok(sequence) = self.raise_token_floor(floor, Logging::Required, observers, context) {
            if let Some(storage) = self.log.storage_mut() {
                storage.note_bookkeeping_record(sequence);
            }
            self.log.request_sync();
        }
    }

    /// Skips the tokens that earlier primaries may have issued above the floor in this log. Each
    /// primary of which this log has no record has made such a skip itself.
    pub fn skip_unseen_tokens(&mut self, observers: &mut Observers, context: &mut ShardContext) {
        let dir = self.log.data_dir().expect("a replica has a log");
        let unseen = dir.manifest().generations[1..]
            .iter()
            .filter(|generation| generation.forks[context.index()] >= self.log.last_sequence())
            .count();
        let floor = self.fencing.skip_for_promotion(
            self.keyspace.token_floor(),
            context.now_micros(),
            unseen.max(1) as u64,
        );
        let raised = self.raise_token_floor(floor, Logging::Deferrable, observers, context);
        assert!(raised.is_ok(), "a deferrable write is never refused");
    }

    fn raise_token_floor(
        &mut self,
        floor: u64,
        logging: Logging,
        observers: &mut Observers,
        context: &mut ShardContext,
    ) -> Result<u64, WriteError> {
        let mut ops = OpBuffer::default();
        ops.push(&Op::of_shard(b"", TokenEdit::RaiseFloor(floor)));
        let sequence = self.commit(Origin::Internal(logging), ops.bytes(), observers, context)?;
        self.fencing.note_floor_record(sequence);
        Ok(sequence)
    }
}
