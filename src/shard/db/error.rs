//! A write that is not committed either waits or is refused, and changes nothing in both cases.

use crate::commands::CommandError;
use crate::log::StorageError;

/// The reason why a write was not committed.
pub enum WriteError {
    /// The disk, a checkpoint or eviction is behind. The write should be tried again later.
    Backpressure,
    /// Trying again would not help, and the client gets this error.
    Refused(CommandError),
}

impl From<CommandError> for WriteError {
    fn from(error: CommandError) -> Self {
        Self::Refused(error)
    }
}

/// Returns the error that a client gets while the log cannot be written.
pub fn misconf(cause: &StorageError) -> CommandError {
    CommandError::new(format!("MISCONF The log cannot be written: {cause}"))
}
