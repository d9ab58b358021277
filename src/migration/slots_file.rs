//! The file `SLOTS` shows operators which slots have migrated between a server's shards. The server
//! never reads it, because the logs decide who owns a slot.

use std::sync::Arc;

use crate::log::layout::{NEXT_SLOTS, SLOTS};
use crate::log::metadata::write_whole;
use crate::log::{DataDir, IoContext};
use crate::routing::SlotTable;
use crate::shard::Shard;

/// A slots file is the text of the file `SLOTS`, ready to be written on any thread.
pub struct SlotsFile {
    dir: Arc<DataDir>,
    text: String,
}

impl SlotsFile {
    /// Describes who owns the slots at present. Returns `None` if the server has no data directory,
    /// has only one shard, or is in a cluster, whose map already lists every owner.
    pub fn of(shard: &Shard) -> Option<Self> {
        let config = shard.config();
        if config.shards <= 1 || config.cluster_group.is_some() {
            return None;
        }
        let (table, epoch) = shard.server().ownership.table();
        let mut text = format!(
            "# The slots that are not on the shard where they started. Editing this changes nothing.\n\
             epoch {epoch}\n"
        );
        for (initial_run, initial_owner) in SlotTable::new(config.shards).runs() {
            for (run, owner) in table.runs().filter(|(_, owner)| *owner != initial_owner) {
                if let Some(slots) = run.overlap(initial_run) {
                    text += &format!("{slots} shard {owner}\n");
                }
            }
        }
        let dir = shard.log().data_dir()?.clone();
        Some(Self { dir, text })
    }

    /// Replaces the file. A failure is only logged, since nothing depends on the file.
    pub fn write(&self) {
        let disk = &*self.dir.disk;
        let next = self.dir.root.join(NEXT_SLOTS);
        let path = self.dir.root.join(SLOTS);
        let written = write_whole(disk, &next, self.text.as_bytes())
            .and_then(|()| disk.rename(&next, &path).trying_to("replace", &path));
        if let Err(error) = written {
            tracing::warn!("{error}; the file is out of date until the next migration or start");
        }
    }
}
