//! These checks refuse paths that a command could work on, but where it would do harm.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wal_tools::{Error, Result};

/// Refuses a directory of another user. Files that root adds there would be closed to that user's
/// server or next backup. A path that cannot be examined is left for the command to report.
pub fn check_owner(dir: &Path) -> Result {
    let user = rustix::process::geteuid().as_raw();
    // The directory itself may be a mount point that belongs to neither user.
    match dir.join("shard-0").metadata() {
        Ok(found) if found.uid() != user => {
            let dir = dir.display();
            let owner = found.uid();
            Err(Error::Refused(format!(
                "{dir} belongs to user {owner}, who could not read the files that user {user} \
                 writes. Run this as that user"
            )))
        }
        _ => Ok(()),
    }
}

/// Refuses a destination within the source.
pub fn check_outside(source: &Path, destination: &Path) -> Result {
    if ruvio::log::is_url(destination) {
        return Ok(());
    }
    let resolve = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.ancestors().find_map(|there| {
            Some(
                there
                    .canonicalize()
                    .ok()?
                    .join(path.strip_prefix(there).ok()?),
            )
        })
    };
    match source.canonicalize().ok().zip(resolve(destination)) {
        Some((outer, inner)) if inner.starts_with(&outer) => {
            let source = source.display();
            let destination = destination.display();
            Err(Error::Refused(format!(
                "{destination} is within {source}, which is only read. Choose a directory outside it"
            )))
        }
        _ => Ok(()),
    }
}
