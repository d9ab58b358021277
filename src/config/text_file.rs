//! These functions read and replace the text files that people edit.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use super::error::{ConfigError, SettingOrigin};

const OWNER_ONLY_MODE: u32 = 0o600;

/// Reads a UTF-8 file, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = fs::read(path).map_err(|cause| ConfigError::Read {
        path: path.into(),
        cause,
    })?;
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => {
            let span = Some(error.valid_up_to()..bytes.len());
            let origin = origin(path, &String::from_utf8_lossy(&bytes), span);
            Err(origin.error("it is not UTF-8. Save the file in that encoding"))
        }
    }
}

pub fn origin(path: &Path, text: &str, span: Option<Range<usize>>) -> SettingOrigin {
    SettingOrigin::File {
        path: path.into(),
        line: line(text, span),
    }
}

pub fn line(text: &str, span: Option<Range<usize>>) -> usize {
    let before = text.bytes().take(span.map_or(0, |span| span.start));
    1 + before.filter(|byte| *byte == b'\n').count()
}

/// This says who may read a file once it has been replaced.
#[derive(Clone, Copy)]
pub enum Readers {
    AsBefore,
    /// Mode 0600, for a file with passwords or their hashes.
    OwnerOnly,
}

/// Replaces the contents of a file atomically: a crash leaves the old file or the new one.
pub fn replace_file(path: &Path, text: &str, readers: Readers) -> Result<(), ConfigError> {
    replace(path, text, readers).map_err(|cause| ConfigError::Write {
        path: path.into(),
        cause,
    })
}

fn replace(path: &Path, text: &str, readers: Readers) -> io::Result<()> {
    // Renaming over a symbolic link would replace the link, and leave the real file as it was.
    let path = path.canonicalize()?;
    let temporary = path.with_added_extension("rewriting");
    // A crash may have left a temporary file. If it cannot be removed, creating the new one fails.
    let _ = fs::remove_file(&temporary);
    let renamed = write_like(&fs::metadata(&path)?, &temporary, text, readers)
        .and_then(|()| fs::rename(&temporary, &path));
    if renamed.is_err() {
        // The first error is the one to report, and the next rewrite removes a leftover file.

        let _ = fs::remove_file(&temporary);
    }
    renamed?;
    File::open(path.parent().expect("a canonical file has a directory"))?.sync_all()
}

/// Creates a synced file to take the place of `model`, with the same owner if that is allowed.
fn write_like(model: &fs::Metadata, path: &Path, text: &str, readers: Readers) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY_MODE)
        .open(path)?;
    // Group and owner are set separately, because anyone may choose a group of their own, but only
    // root may choose an owner. If a call is not allowed, the file stays ours.
    let _ = fchown(&file, None, Some(model.gid()));
    let _ = fchown(&file, Some(model.uid()), None);
    file.set_permissions(match readers {
        Readers::AsBefore => model.permissions(),
        Readers::OwnerOnly => Permissions::from_mode(OWNER_ONLY_MODE),
    })?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
