//! The operating system's view of this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;

use super::probes;
use crate::cluster::{ClusterMap, RoleChange, RoleChangeOutcome};
use crate::commands::ProcessStatus;
use crate::config::{self, Config, ExternalPasswords, Readers};
use crate::process::allow_connections;
use crate::replication::Orders;
use crate::shard::Process;

/// For each shard's log, snapshots, listener and runtime.
const OWN_DESCRIPTORS: usize = 32;

#[derive(Clone)]
pub struct ThisProcess {
    config_file: Option<PathBuf>,
    external_passwords: ExternalPasswords,
    connections_max: usize,
    orders: Orders,
    pub maps: watch::Sender<Option<Arc<ClusterMap>>>,
}

impl ThisProcess {
    pub fn prepare(
        config_file: Option<PathBuf>,
        external_passwords: ExternalPasswords,
        config: &Config,
        orders: Orders,
    ) -> Self {
        let for_probes = config
            .metrics_address
            .map_or(0, |_| probes::CONNECTIONS_MAX + 8);
        let kept = OWN_DESCRIPTORS * config.shards + for_probes;
        Self {
            config_file,
            external_passwords,
            connections_max: allow_connections(config.max_connections, kept),
            orders,
            maps: watch::Sender::new(None),
        }
    }
}

impl Process for ThisProcess {
    fn order_role(&self, order: RoleChange) -> Option<RoleChangeOutcome> {
        let receipt = RoleChangeOutcome::default();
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

    fn read_file(&self, path: &Path) -> Result<String, String> {
        config::read_text(path).map_err(|error| error.to_string())
    }

    fn replace_file(&self, path: &Path, text: &str) -> Result<(), String> {
        config::replace_file(path, text, Readers::OwnerOnly).map_err(|error| error.to_string())
    }

    fn rewrite_config(&self, config: &Config) -> Result<(), String> {
        let file = self
            .config_file
            .as_ref()
            .ok_or("The server is running without a config file")?;
        config::rewrite(config, &self.external_passwords, file).map_err(|error| error.to_string())
    }
}
