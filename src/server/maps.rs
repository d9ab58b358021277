//! Stores the cluster's map whenever the shards have taken a new one.

use std::io::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::cluster::ClusterMap;
use crate::migration::MapFile;
use crate::runtime::ShardHandle;

/// A map is used before it is stored. That is safe, since the logs withhold what has been given away.
pub async fn keep_maps(
    handle: Rc<ShardHandle>,
    mut maps: watch::Receiver<Option<Arc<ClusterMap>>>,
) {
    let mut has_warned = false;
    while maps.changed().await.is_ok() {
        let map = maps
            .borrow_and_update()
            .clone()
            .expect("only maps are sent");
        let (dir, group) =
            handle.with(|it| (it.data_dir().cloned(), it.config().cluster_group.clone()));
        let store = move || {
            let dir = dir.ok_or(Error::other("the data is being replaced"))?;
            MapFile::write(&dir, group.expect("it has a map"), &map).map_err(Error::other)
        };
        let stored = spawn_blocking(store).await.expect("a panic aborts");
        if let Err(error) = &stored {
            if !has_warned {
                tracing::warn!("cannot store the cluster's map yet: {error}");
            }
            sleep(Duration::from_millis(200)).await;
            maps.mark_changed();
        }
        has_warned = stored.is_err();
    }
}
