//! These helpers copy data directories, and point the copies at a test's own ports.

use std::fs;
use std::io::Result;
use std::net::SocketAddr;
use std::path::Path;

use tempfile::TempDir;

/// Copies a directory with all that is in it.
pub fn copy_dir(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// Returns a copy of a directory in `tests/golden`.
pub fn copy_golden(name: &str) -> Result<TempDir> {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
    let copy = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    copy_dir(&golden.join(name), copy.path())?;
    Ok(copy)
}

/// Replaces addresses in a file that is one metadata block, because another program may own the
/// ports that a golden file names. Only those bytes and the checksum change, so the file keeps its
/// format version. A reserved port has five digits, as the stored ports have.
pub fn replace_addresses(path: &Path, replacements: &[(&str, SocketAddr)]) -> Result<()> {
    let mut block = fs::read(path)?;
    block.truncate(block.len() - size_of::<u32>());
    let original = block.clone();
    for (old, new) in replacements {
        for offset in memchr::memmem::find_iter(&original, old) {
            block[offset..][..old.len()].copy_from_slice(new.to_string().as_bytes());
        }
    }
    block.extend(crc32fast::hash(&block).to_le_bytes());
    fs::write(path, block)
}
