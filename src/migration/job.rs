//! Jobs are the file I/O of a migration, which runs off the shard's thread.

use super::reader::{ReadResult, SlotReader};
use super::slots_file::SlotsFile;

/// A job is blocking work that the source of a migration hands to its driver.
pub enum MigrationJob {
    Read(Box<SlotReader>),
    WriteSlots(SlotsFile),
}

/// The driver passes the result of a job back to `Migrator::complete`.
pub enum MigrationJobResult {
    Read(ReadResult),
    WroteSlots,
}

impl MigrationJob {
    pub fn run(self) -> MigrationJobResult {
        match self {
            Self::Read(reader) => MigrationJobResult::Read(reader.read()),
            Self::WriteSlots(file) => {
                file.write();
                MigrationJobResult::WroteSlots
            }
        }
    }
}
