//! `restore` and `import` prepare their destination here, so that no server starts from a
//! half-written one.

use std::path::Path;

use ruvio::log::layout::{DirLayout, MANIFEST, RESTORED_MANIFEST};
use ruvio::log::metadata::write_whole;
use ruvio::log::{IoContext, LockedDir, StorageDir, create_last_dir};

use crate::error::{Error, Result};
use crate::paths::check_is_local;
use crate::tools::Tools;

impl Tools {
    /// Locks and clears `root` for the files of a new data directory. The caller must publish the
    /// manifest under the temporary name `RESTORED_MANIFEST`.
    pub(crate) fn prepare_new_data_dir(
        &self,
        root: &Path,
        identity: [u8; 16],
        shards: usize,
    ) -> Result<(Box<dyn LockedDir>, StorageDir)> {
        create_last_dir(&*self.disk, root)?;
        let lock = self.lock(root)?;
        self.check_is_unused(root)?;
        // While this file exists, a server refuses the directory and a restore may clear it.
        write_whole(&*self.disk, &root.join(RESTORED_MANIFEST), &[])?;
        let storage_dir = self.storage_dir(root, MANIFEST, identity);
        storage_dir.set_up(shards)?;
        for shard in 0..shards {
            for (kind, id) in storage_dir.list(shard)? {
                let path = storage_dir.path(shard, kind, id);
                self.disk.remove(&path).trying_to("remove", &path)?;
            }
        }
        Ok((lock, storage_dir))
    }

    /// Fails unless `root` is missing, empty, or left over from an unfinished restore or import.
    pub(crate) fn check_is_unused(&self, root: &Path) -> Result {
        check_is_local(root)?;
        let content = match self.layout_of_destination(root)? {
            DirLayout::Empty | DirLayout::UnfinishedRestore => return Ok(()),
            DirLayout::Data | DirLayout::Unlisted => "Ruvio's data".into(),
            DirLayout::Backup(_) => "a backup".into(),
            DirLayout::Foreign(name) => format!("{name:?}"),
        };
        let reason = format!(
            "is not empty: it holds {content}. Restore into a new directory, or import into one"
        );
        Err(Error::refusing(root, reason))
    }
}
