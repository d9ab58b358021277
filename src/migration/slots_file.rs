//! The file that shows operators which slots have moved. Nothing reads it: the logs decide.

use std::sync::Arc;

use crate::log::layout::{NEXT_SLOTS, SLOTS};
use crate::log::metadata::write_whole;
use crate::log::{DataDir, IoContext};
use crate::routing::SlotTable;
use crate::shard::Shard;

pub struct SlotsFile {
    dir: Arc<DataDir>,
    text: String,
}

impl SlotsFile {
    /// `None` where there is no data directory, only one shard, or a map that says it all.
    pub fn of(shard: &Shard) -> Option<Self> {
        let is_alone = shard.config().cluster_group.is_none();
        let shards = Some(shard.config().shards).filter(|shards| *shards > 1 && is_alone)?;
        let (table, epoch) = shard.commons().table();
        let mut text = format!(
            "# The slots that are not on the shard where they started. Editing this changes nothing.\n\
             epoch {epoch}\n"
        );
        for (start, first_owner) in SlotTable::new(shards).runs() {
            for (run, owner) in table.runs().filter(|(_, owner)| *owner != first_owner) {
                text.extend((run.overlap(start)).map(|slots| format!("{slots} shard {owner}\n")));
            }
        }
        let dir = shard.data_dir()?.clone();
        Some(Self { dir, text })
    }

    pub fn write(&self) {
        let (disk, root) = (&*self.dir.disk, &self.dir.root);
        let (next, path) = (root.join(NEXT_SLOTS), root.join(SLOTS));
        let written = write_whole(disk, &next, self.text.as_bytes())
            .and_then(|()| disk.rename(&next, &path).trying_to("replace", &path));
        if let Err(error) = written {
            tracing::warn!("{error}; the file is out of date until the next move or start");
        }
    }
}
