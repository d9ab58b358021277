//! The map writer is the task that stores each new cluster map in the data directory.

use std::io::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::map_file::MapFile;
use crate::cluster::ClusterMap;
use crate::runtime::ShardHandle;

const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Stores each map that all shards have taken, and retries until that succeeds.
///
/// A map is in use before it is stored. A restart with an older map is safe, because each shard's
/// log records which slots the shard has given away.
pub async fn store_maps(
    handle: Rc<ShardHandle>,
    mut maps: watch::Receiver<Option<Arc<ClusterMap>>>,
) {
    let mut has_warned = false;
    while maps.changed().await.is_ok() {
        let map = maps
            .borrow_and_update()
            .clone()
            .expect("only the initial value is None");
        let dir = handle.with(|shard| shard.log().data_dir().cloned());
        let group = handle.with(|shard| shard.config().cluster_group.clone());
        let store = move || {
            let dir = dir.ok_or(Error::other("the data is being replaced"))?;
            let group = group.expect("only a server in a group takes a map");
            MapFile::write(&dir, group, &map).map_err(Error::other)
        };
        let stored = spawn_blocking(store)
            .await
            .expect("a panic aborts the process");
        if let Err(error) = &stored {
            if !has_warned {
                tracing::warn!("cannot store the cluster's map yet: {error}");
            }
            sleep(RETRY_DELAY).await;
            maps.mark_changed();
        }
        has_warned = stored.is_err();
    }
}
