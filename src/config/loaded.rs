//! A `LoadedConfig` is the result of reading the settings at start-up.

use std::collections::HashMap;
use std::path::PathBuf;

use super::declarations::Config;
use super::error::SettingOrigin;
use super::tls_files::TlsFiles;

/// A loaded configuration has been checked, and knows where its values came from.
#[derive(Debug)]
pub struct LoadedConfig {
    pub config: Config,
    /// The absolute path of the file that was read, which is the one for `CONFIG REWRITE`.
    pub file: Option<PathBuf>,
    pub tls: Option<TlsFiles>,
    /// Where each setting was given, by its name. A setting that is absent has its default.
    pub origins: HashMap<&'static str, SettingOrigin>,
}
