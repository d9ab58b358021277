//! The checks on migrations and maps return sentences, which the commands turn into errors.

use crate::commands::CommandError;

pub fn refusal(reason: String) -> CommandError {
    CommandError::new(format!("ERR {reason}"))
}
