//! Start-up checks the settings against the data directory, and logs what it has found.

use std::io::ErrorKind;

use crate::config::{ConfigError, Durability, LoadedConfig};
use crate::log::layout::DirLayout;
use crate::log::{RealDisk, StorageError};

/// Refuses to serve an empty keyspace where the settings name a directory that holds data.
pub fn check_no_data_is_ignored(loaded: &LoadedConfig) -> Result<(), ConfigError> {
    let (Durability::Memory, Some(origin)) =
        (loaded.config.durability, loaded.origins.get("data-dir"))
    else {
        return Ok(());
    };
    let dir = &loaded.config.data_dir;
    match DirLayout::of(&RealDisk, dir) {
        Ok(DirLayout::Empty | DirLayout::Foreign(_)) => Ok(()),
        Err(StorageError::Io { source, .. }) if source.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(origin.error(error.to_string())),
        Ok(_) => Err(origin.error(format!(
            "{} holds data, which durability memory would not load. Choose another durability, \
             or name no data directory",
            dir.display()
        ))),
    }
}

/// Logs the settings file and the profile. Opening the data directory logs its path.
pub fn log_settings(loaded: &LoadedConfig) {
    let durability = loaded.config.durability;
    match &loaded.file {
        Some(file) => tracing::info!(
            "starting with durability {durability}, and the settings file {}",
            file.display()
        ),
        None => tracing::info!("starting with durability {durability}, and no settings file"),
    }
    match (durability, loaded.origins.get("data-dir")) {
        (Durability::Memory, Some(origin)) => tracing::warn!(
            "{origin}: nothing is stored in {}, because durability is memory; \
             choose snapshot, everysec or always to keep the data",
            loaded.config.data_dir.display()
        ),
        (Durability::Memory, None) => tracing::info!("the keyspace is new, and nothing is stored"),
        _ => {}
    }
}

/// Returns advice to append to an error about the data directory, if the user has not chosen that
/// directory.
pub fn advice_on_defaults(loaded: &LoadedConfig) -> &'static str {
    let is_given = |name| loaded.origins.contains_key(name);
    if is_given("durability") || is_given("data-dir") {
        return "";
    }
    ". The data is kept in ./data by default: --data-dir names another directory, \
     and --durability memory stores nothing"
}
