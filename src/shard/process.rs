//! A shard reaches the process around it through one trait, so that tests can run it alone.

use std::path::Path;
use std::sync::Arc;

use crate::cluster::ClusterMap;
use crate::config::Config;

/// The services that only the server's process can provide. Errors are sentences for a client.
pub trait Process {
    /// Asks the kernel for the process's use of memory.
    fn status(&self) -> ProcessStatus;

    /// Returns how many connections fit beside the file descriptors that the log needs.
    fn connections_max(&self) -> usize;

    /// Saves the settings to the file that the server was started with.
    fn rewrite_config(&self, config: &Config) -> Result<(), String>;

    fn read_file(&self, path: &Path) -> Result<String, String>;

    fn replace_file(&self, path: &Path, text: &str) -> Result<(), String>;

    /// Has the cluster's map written to the data directory in the background.
    fn store_map(&self, map: Arc<ClusterMap>);
}

/// The figures of the whole process that `INFO` shows.
#[derive(Clone, Default)]
pub struct ProcessStatus {
    pub id: u32,
    pub resident_bytes: u64,
    /// The resident memory that no file backs.
    pub private_bytes: u64,
    pub config_file: String,
}
