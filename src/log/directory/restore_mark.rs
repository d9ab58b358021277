//! A restore, or a repair with loss, marks its directory. The mark tells their generation from that
//! of a promotion, which has replaced the primary before it.

use serde::{Deserialize, Serialize};

use super::layout::RESTORED;
use super::storage_dir::StorageDir;
use crate::log::error::{IoContext, Result};
use crate::log::format::metadata::{MetadataBlock, write_whole};

/// The contents of the file `RESTORED`. The mark means nothing once the directory has another
/// generation, so it is never removed.
#[derive(Serialize, Deserialize)]
pub struct RestoreMark {
    /// The generation that the restore has started.
    pub generation: u64,
}

impl MetadataBlock for RestoreMark {
    const MAGIC: &[u8; 8] = b"RUVIORST";
    const NAME: &str = "restore mark";
}

impl RestoreMark {
    pub fn read(dir: &StorageDir) -> Result<Option<Self>> {
        Self::read_if_there(&*dir.disk, &dir.root, RESTORED)
    }

    /// Stores the mark durably. The caller publishes the manifest afterwards.
    pub fn write(&self, dir: &StorageDir) -> Result {
        write_whole(&*dir.disk, &dir.root.join(RESTORED), &self.encode_block())?;
        dir.disk.sync_dir(&dir.root).trying_to("sync", &dir.root)
    }
}
