//! The shards reach the operating system and the process's other tasks through `ThisProcess`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;

use crate::cluster::ClusterMap;
use crate::config::{self, Config, ExternalPasswords, Readers};
use crate::net::http;
use crate::process::allow_connections;
use crate::shard::{Process, ProcessStatus};

/// The descriptors reserved for each shard's log, snapshots, listener and runtime.
const OWN_DESCRIPTORS: usize = 32;
/// The descriptors reserved for the probes' listener and runtime.
const PROBE_DESCRIPTORS: usize = 8;
/// The fields of `/proc/self/statm` that count resident pages, and resident pages that are shared.
const STATM_RESIDENT: usize = 1;
const STATM_SHARED: usize = 2;

/// The implementation of `Process` for the real server. Each shard has a clone.
#[derive(Clone)]
pub struct ThisProcess {
    config_file: Option<PathBuf>,
    external_passwords: ExternalPasswords,
    connections_max: usize,
    /// Passes each new cluster map to the task that stores it.
    pub maps: watch::Sender<Option<Arc<ClusterMap>>>,
}

impl ThisProcess {
    pub fn prepare(
        config_file: Option<PathBuf>,
        external_passwords: ExternalPasswords,
        config: &Config,
    ) -> Self {
        let for_probes = config
            .metrics_address
            .map_or(0, |_| http::CONNECTIONS_MAX + PROBE_DESCRIPTORS);
        let reserved = OWN_DESCRIPTORS * config.shards + for_probes;
        Self {
            config_file,
            external_passwords,
            connections_max: allow_connections(config.max_connections, reserved),
            maps: watch::Sender::new(None),
        }
    }
}

impl Process for ThisProcess {
    fn store_map(&self, map: Arc<ClusterMap>) {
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
            resident_bytes: bytes(STATM_RESIDENT),
            private_bytes: bytes(STATM_RESIDENT) - bytes(STATM_SHARED),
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
