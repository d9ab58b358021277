//! A timeout for network operations.

use std::io::{Error, ErrorKind, Result};
use std::time::Duration;

/// Runs `work`, and fails if it has not finished within `timeout`.
pub async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let silent = |_| {
        Error::new(
            ErrorKind::TimedOut,
            format!("it has been silent for {timeout:?}"),
        )
    };
    tokio::time::timeout(timeout, work).await.map_err(silent)?
}
