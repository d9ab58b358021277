//! A `ConfigError` says why settings could not be loaded or saved.

use std::fmt;
use std::io;
use std::path::PathBuf;

/// Loading or saving settings has failed, or is not to go on. No error holds a password.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The user asked for help or the version, or gave a wrong flag. `clap::Error::exit` prints the
    /// message and picks the exit code.
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error("the completions for {0} are asked for, and no server")]
    WantsCompletions(clap_complete::Shell),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{origin}: {cause}")]
    Invalid {
        origin: SettingOrigin,
        cause: String,
    },
}

/// The origin says where a setting's value was given.
#[derive(Clone, Debug)]
pub enum SettingOrigin {
    File { path: PathBuf, line: usize },
    Variable(&'static str),
    Flag(&'static str),
}

impl SettingOrigin {
    pub fn error(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError::Invalid {
            origin: self.clone(),
            cause: cause.into(),
        }
    }
}

impl fmt::Display for SettingOrigin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Flag(name) => write!(f, "--{name}"),
        }
    }
}
