//! A coordinator's whole state is in one file, `COORDINATOR`, which each change replaces atomically.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::stored::{FORMAT, StoredState};
use super::stored_v1;
use crate::coordinator::decision::to_json;
use crate::log::metadata::{MetadataBlock, write_whole};
use crate::log::{self, Disk, IoContext, LockedDir, RealDisk, StorageError};

pub const FILE: &str = "COORDINATOR";
const NEXT_FILE: &str = "COORDINATOR.tmp";

/// This is the content of the file. The state is JSON, so that fields can be added to it.
#[derive(Serialize, Deserialize)]
pub struct CoordinatorBlock {
    pub id: u64,
    pub state: String,
}

impl MetadataBlock for CoordinatorBlock {
    const MAGIC: &[u8; 8] = b"RUVIOCRD";
    const NAME: &str = "coordinator's state";
}

/// This reads only the format of a state. A state of format 1 does not name its format.
#[derive(Deserialize)]
struct Header {
    format: Option<u32>,
}

/// This is a coordinator's locked directory, with the file in it.
pub struct StateFile {
    id: u64,
    root: PathBuf,
    lock: Box<dyn LockedDir>,
}

impl StateFile {
    /// Locks the directory, which is created if it is missing.
    pub fn lock(root: &Path, id: u64) -> log::Result<Self> {
        let root = std::path::absolute(root).trying_to("find", root)?;
        log::create_last_dir(&RealDisk, &root)?;
        let lock = log::lock(&RealDisk, &root, "Stop it, or choose another data_dir")?;
        Ok(Self { id, root, lock })
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(FILE)
    }

    /// Reads the state, in any format. Returns an empty state if there is no file.
    pub fn read(&self) -> log::Result<StoredState> {
        let root = &self.root;
        let Some(block) = CoordinatorBlock::read_if_there(&RealDisk, root, FILE)? else {
            if let Some(parent) = root.parent() {
                RealDisk.sync_dir(parent).trying_to("sync", parent)?;
            }
            tracing::info!("starting with a new, empty state in {}", root.display());
            return Ok(StoredState::default());
        };
        let path = self.path();
        if block.id != self.id {
            let reason = format!(
                "is that of coordinator {}, and not of {}",
                block.id, self.id
            );
            return Err(StorageError::unusable(&path, reason));
        }
        tracing::info!("opening the existing state in {}", root.display());
        let damaged = |error: serde_json::Error| StorageError::damaged(&path, 0, error);
        let header: Header = serde_json::from_str(&block.state).map_err(damaged)?;
        match header.format {
            None => stored_v1::migrate(&block.state).map_err(damaged),
            Some(FORMAT) => serde_json::from_str(&block.state).map_err(damaged),
            Some(format) => {
                let reason = format!(
                    "holds a state of format {format}. Use the release that wrote it, or a later one"
                );
                Err(StorageError::unusable(&path, reason))
            }
        }
    }

    /// Replaces the state, and returns when the new one is on disk.
    pub fn write(&self, state: &StoredState) -> log::Result {
        let block = CoordinatorBlock {
            id: self.id,
            state: to_json(state),
        };
        let next = self.root.join(NEXT_FILE);
        let path = self.path();
        write_whole(&RealDisk, &next, &block.encode_block())?;
        RealDisk.rename(&next, &path).trying_to("replace", &path)?;
        self.lock.sync().trying_to("sync", &self.root)
    }
}
