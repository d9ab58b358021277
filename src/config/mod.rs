//! The configuration is the server's settings, as plain data.
//!
//! `declarations.rs` lists all settings. `load.rs` reads them from the file, the environment and the
//! flags, and `file.rs` writes them back for `CONFIG REWRITE`.

mod choices;
mod client_budget;
mod declarations;
mod endpoint;
mod error;
mod events;
mod file;
mod kind;
mod load;
mod loaded;
mod setting;
#[cfg(test)]
mod tests;
mod text_file;
mod tls_files;
mod units;

pub use choices::{Durability, Eviction, LogFormat, ReplicationRole};
pub use declarations::{Config, DEFAULT_KEEPALIVE_SECONDS, SETTINGS, Setting};
pub use endpoint::{Endpoint, port_count, shard_port_offset};
pub use error::ConfigError;
pub use events::EventClasses;
pub use file::{ExternalPasswords, read_toml, rewrite};
pub use kind::{is_group_name, is_user_name, size_in_words};
pub use load::{check_variables, command, load};
pub use loaded::LoadedConfig;
pub use text_file::{Readers, read_text, replace_file};
pub use tls_files::TlsFiles;
