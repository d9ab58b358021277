//! The operating system's view of this process.

use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::watch;

use super::replication::Orders;
use crate::commands::{Order, ProcessStatus, Receipt};
use crate::config::{self, ClusterMap, Config};
use crate::shard::Process;

/// For each shard's log, snapshots, listener and runtime.
const OWN_DESCRIPTORS: u64 = 32;

#[derive(Clone)]
pub struct ThisProcess {
    config_file: Option<PathBuf>,
    connections_max: usize,
    orders: Orders,
    pub maps: watch::Sender<Option<Arc<ClusterMap>>>,
}

impl ThisProcess {
    /// Raises the limit on open files as far as it may.
    pub fn prepare(config_file: Option<PathBuf>, config: &Config, orders: Orders) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        ) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let connections_max = limit
            .saturating_sub(OWN_DESCRIPTORS * config.shards as u64)
            .max(1) as usize;
        if connections_max < config.max_connections {
            tracing::warn!(
                "only {connections_max} clients can connect, since the limit on open files is {limit}"
            );
        }
        Self {
            config_file,
            connections_max,
            orders,
            maps: watch::Sender::new(None),
        }
    }
}

impl Process for ThisProcess {
    fn order_role(&self, order: Order) -> Option<Receipt> {
        let receipt = Receipt::default();
        self.orders.try_send((order, receipt.clone())).ok()?;
        Some(receipt)
    }

    fn keep_map(&self, map: Arc<ClusterMap>) {
        self.maps.send_replace(Some(map));
    }

    fn status(&self) -> ProcessStatus {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_else(|error| {
            tracing::warn!("cannot read the memory use: {error}");
            String::new()
        });
        let bytes = |field: usize| {
            let pages = statm
                .split(' ')
                .nth(field)
                .and_then(|pages| pages.parse().ok());
            pages.unwrap_or(0) * rustix::param::page_size() as u64
        };
        ProcessStatus {
            id: std::process::id(),
            resident_bytes: bytes(1),
            private_bytes: bytes(1) - bytes(2),
            config_file: self
                .config_file
                .clone()
                .unwrap_or_default()
                .display()
                .to_string(),
        }
    }

    fn connections_max(&self) -> usize {
        self.connections_max
    }

    fn rewrite_config(&self, config: &Config) -> Result<(), String> {
        let file = self
            .config_file
            .as_ref()
            .ok_or("The server is running without a config file")?;
        config::rewrite(config, file).map_err(|error| error.to_string())
    }
}
