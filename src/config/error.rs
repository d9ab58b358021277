//! Why settings could not be loaded or saved. No error holds a password.

use std::fmt;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// Help, the version or a wrong flag: `clap::Error::exit` prints it and picks the exit code.
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error("the completions for {0} are asked for, and no server")]
    WantsCompletions(clap_complete::Shell),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{origin}: {cause}")]
    Invalid { origin: Origin, cause: String },
}

/// Where a value was given.
#[derive(Clone, Debug)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Variable(&'static str),
    Flag(&'static str),
}

impl Origin {
    pub fn error(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError::Invalid {
            origin: self.clone(),
            cause: cause.into(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Flag(name) => write!(f, "--{name}"),
        }
    }
}
