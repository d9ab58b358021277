//! A file is spooled while it is being written, because an object can only be stored whole.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use ruvio::log::{DiskFile, Mapping};

/// A longer file is moved from memory to a scratch file.
pub const SPOOL_MEMORY_BYTES_MAX: u64 = 1 << 20;

/// A spool holds the plain contents of a file, in memory or in a scratch file that has no name.
pub struct Spool(RwLock<Contents>);

enum Contents {
    Memory(Vec<u8>),
    Scratch(File),
}

impl Spool {
    pub fn new() -> Self {
        Self(RwLock::new(Contents::Memory(Vec::new())))
    }

    fn contents(&self) -> RwLockReadGuard<'_, Contents> {
        self.0.read().expect("no holder panics")
    }

    /// Returns the contents in a place that may hold `len` bytes.
    fn with_room_for(&self, len: u64) -> io::Result<RwLockWriteGuard<'_, Contents>> {
        let mut contents = self.0.write().expect("no holder panics");
        if let Contents::Memory(bytes) = &*contents
            && len > SPOOL_MEMORY_BYTES_MAX
        {
            let file = create_scratch_file().map_err(in_scratch_file)?;
            file.write_at(0, bytes).map_err(in_scratch_file)?;
            *contents = Contents::Scratch(file);
        }
        Ok(contents)
    }
}

/// `/tmp` is often in memory, and a snapshot may not fit there.
fn create_scratch_file() -> io::Result<File> {
    match std::env::var_os("TMPDIR") {
        Some(_) => tempfile::tempfile(),
        None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()),
    }
}

fn in_scratch_file(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "its scratch file failed: {error}. Set TMPDIR to a directory with room for a snapshot"
    ))
}

impl DiskFile for Spool {
    fn len(&self) -> io::Result<u64> {
        match &*self.contents() {
            Contents::Memory(bytes) => Ok(bytes.len() as u64),
            Contents::Scratch(file) => file.len().map_err(in_scratch_file),
        }
    }

    fn written_len(&self) -> io::Result<u64> {
        self.len()
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match &*self.contents() {
            Contents::Memory(bytes) => {
                let found = bytes.get(offset as usize..offset as usize + into.len());
                into.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
                Ok(())
            }
            Contents::Scratch(file) => file.read_at(offset, into).map_err(in_scratch_file),
        }
    }

    fn map(&self) -> io::Result<Mapping> {
        let mut bytes = vec![0; self.len()? as usize];
        self.read_at(0, &mut bytes)?;
        Ok(Arc::new(bytes))
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.truncate(len.max(self.len()?))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        match &mut *self.with_room_for(len)? {
            Contents::Memory(bytes) => bytes.resize(len as usize, 0),
            Contents::Scratch(file) => file.truncate(len).map_err(in_scratch_file)?,
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let end = offset as usize + new.len();
        match &mut *self.with_room_for(end as u64)? {
            Contents::Memory(bytes) => {
                bytes.resize(end.max(bytes.len()), 0);
                bytes[offset as usize..end].copy_from_slice(new);
            }
            Contents::Scratch(file) => file.write_at(offset, new).map_err(in_scratch_file)?,
        }
        Ok(())
    }

    fn is_at(&self, _path: &Path) -> io::Result<bool> {
        Ok(true)
    }

    /// A spool need not survive a crash, because no catalog lists it before it is stored.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
