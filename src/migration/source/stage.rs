//! These are the stages that the source of a migration goes through.
//!
//! ```text
//! 1. Copy      with a log:   Starting → AwaitingSnapshot → Reading
//!              without one:  Starting → Walking
//! 2. Catch up                Draining → Syncing, again and again
//! 3. Cut over  local:        Paused → Committing → Cleaning → Ending
//!              coordinated:  Frozen → Completing → Ready → Ending
//!
//! After a flush:             Abandoning → Starting
//! After a failure:           Abandoning → Ending
//! ```

use crate::cluster::MigrationState;
use crate::migration::message::AbortCause;
use crate::migration::reader::SlotReader;
use crate::migration::steps::export::PausedSlots;
use crate::shard::{AllShardsLock, IssuedTokens};

/// A stage says what the source of a migration is doing or waiting for.
pub enum SourceStage {
    /// An attempt begins once the log has room, and the keys of earlier migrations are freed.
    Starting,
    /// The source waits for the snapshot that the reader will start from.
    AwaitingSnapshot(Box<SlotReader>),
    /// The source sends the snapshot and then the log. The reader is `None` while a job has it.
    Reading(Option<Box<SlotReader>>),
    /// The source has no log, so it sends the keys that are in memory.
    Walking,
    /// The source sends the writes that it has captured since the last round.
    Draining,
    /// Both ends sync what they have logged so far, so that the syncs in the cutover are short.
    Syncing {
        sequence: u64,
        is_target_synced: bool,
    },

    /// The slots of a local migration are paused, and the source syncs its last writes to them. A
    /// consumer of changes must be able to read everything that the target holds.
    Paused(Box<PausedSlots>, CutoverPause),
    /// The source waits for the target's answer to `Commit`.
    Committing(CutoverPause),
    /// The target owns the slots. The source syncs that they have gone, and frees their keys.
    Cleaning,

    /// The slots of a coordinated migration are frozen, and the source waits until its replicas
    /// have record `sequence`, which says so.
    Frozen { sequence: u64, tokens: IssuedTokens },
    /// The source waits for the target's answer to `CompleteImport`.
    Completing,
    /// The coordinators may have committed the migration, so only a map can end this stage.
    Ready,

    /// The attempt is aborted. The source waits for its job, and for the target to confirm.
    Abandoning {
        cause: AbortCause,
        is_confirmed: bool,
    },
    /// The source reports this final state once its job has ended.
    Ending(MigrationState),
}

/// The source holds this for as long as the slots of a local migration are paused.
pub struct CutoverPause {
    pub since_micros: u64,
    /// This keeps a flush from running on one shard before the cutover and on the other after it.
    pub _flush_lock: AllShardsLock,
}
