//! The key options are applied to the backups that a subcommand names, before it runs.

use std::path::Path;
use std::sync::Arc;

use ruvio::log::layout::MANIFEST;
use wal_tools::{Key, KeyUse, Result, Tools};

use crate::args::{Options, Subcommand};

pub fn set_keys(tools: &Tools, options: &Options) -> Result {
    let read = |path: Option<&Path>| path.map(|path| Key::read(path).map(Arc::new)).transpose();
    let key = read(options.key_file.as_deref())?;
    let set = |root: &Path, key_use| {
        if let Some(key) = &key {
            tools.set_key(root, key.clone(), key_use);
        }
    };
    match &options.command {
        Subcommand::Inspect { dir, .. }
        | Subcommand::Verify { dir, .. }
        | Subcommand::Digest { dir, .. } => set(dir, KeyUse::Required),
        Subcommand::Dump(dump) => set(&dump.dir, KeyUse::Required),
        Subcommand::Restore(restore) => set(&restore.src, KeyUse::Required),
        Subcommand::Backup(backup) => {
            match read(backup.source_key_file.as_deref())? {
                Some(key) => tools.set_key(&backup.source, key, KeyUse::Required),
                None => set(&backup.source, KeyUse::IfEncrypted),
            }
            set(&backup.dest, KeyUse::Required);
        }
        Subcommand::Repair(repair) => {
            set(&repair.dir, KeyUse::IfEncrypted);
            match &repair.from {
                // The key can only be meant for the other copy.
                Some(from) if repair.dir.join(MANIFEST).exists() => set(from, KeyUse::Required),
                Some(from) => set(from, KeyUse::IfEncrypted),
                None => {}
            }
        }
        Subcommand::Compact { .. }
        | Subcommand::Import { .. }
        | Subcommand::Keygen { .. }
        | Subcommand::Completions { .. } => {}
    }
    Ok(())
}
