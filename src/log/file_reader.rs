//! `FileReader` reads ranges of a stored file, through a memory mapping or a buffer.

use std::io::ErrorKind;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use super::disk::{Disk, DiskFile, Mapping};
use super::error::{IoContext, Result, StorageError};

/// The read-ahead grows with each read within these bounds, so that a look at a header or a few new
/// frames stays cheap.
const READ_AHEAD_BYTES: RangeInclusive<u64> = 4 << 10..=256 << 10;

/// `OnRead` is a callback that gets the number of bytes of each read, to show progress.
pub type OnRead = Arc<dyn Fn(u64) + Send + Sync>;

/// `Access` says how a [`FileReader`] gets at the bytes of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The file is mapped into memory. This is fastest, but a bad sector raises a signal.
    Map,
    /// The file is read into a buffer. This is for when a bad sector must be an error, memory is
    /// short, or the file may change.
    Read,
    /// The file is read into a buffer from the device, past the page cache. This is for checking
    /// what is really stored, without displacing what other readers need.
    Uncached,
}

/// `FileReader` is a stored file that is open for reading.
#[derive(Clone)]
pub struct FileReader {
    pub path: PathBuf,
    pub len: u64,
    /// Only zeros follow this offset.
    pub written_len: u64,
    bytes: Backing,
}

#[derive(Clone)]
enum Backing {
    Mapped(Mapping),
    Buffered {
        file: Arc<dyn DiskFile>,
        buffer: Vec<u8>,
        buffer_at: u64,
        is_uncached: bool,
        on_read: Option<OnRead>,
    },
}

impl FileReader {
    /// Wraps an open file. A file shorter than `len_min` is reported as damage.
    pub fn new(
        file: Arc<dyn DiskFile>,
        path: PathBuf,
        len_min: u64,
        access: Access,
        on_read: Option<OnRead>,
    ) -> Result<Self> {
        let len = file.len().trying_to("measure", &path)?;
        if len < len_min {
            let cause = format!("the file ends there, but should have {len_min} bytes");
            return Err(StorageError::damaged(&path, len, cause));
        }
        let written_len = file.written_len().trying_to("measure", &path)?.min(len);
        let bytes = match access {
            Access::Map => Backing::Mapped(file.map().trying_to("map", &path)?),
            Access::Read | Access::Uncached => Backing::Buffered {
                file,
                buffer: Vec::new(),
                buffer_at: 0,
                is_uncached: access == Access::Uncached,
                on_read,
            },
        };
        Ok(Self {
            path,
            len,
            written_len,
            bytes,
        })
    }

    #[inline]
    pub fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if range.start > range.end || range.end > self.len {
            return Err(self.damaged(range.start, "the file ends too early"));
        }
        let (bytes, origin) = match &mut self.bytes {
            Backing::Mapped(mapping) => ((**mapping).as_ref(), 0),
            Backing::Buffered {
                file,
                buffer,
                buffer_at,
                is_uncached,
                on_read,
            } => {
                if range.start < *buffer_at || range.end > *buffer_at + buffer.len() as u64 {
                    let (ahead_min, ahead_max) = READ_AHEAD_BYTES.into_inner();
                    let ahead = (4 * buffer.len() as u64).clamp(ahead_min, ahead_max);
                    let end = range.end.max(self.len.min(range.start + ahead));
                    let mut fresh = std::mem::take(buffer);
                    fresh.resize((end - range.start) as usize, 0);
                    let read = if *is_uncached {
                        file.read_uncached_at(range.start, &mut fresh)
                    } else {
                        file.read_at(range.start, &mut fresh)
                    };
                    match read {
                        Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => {
                            let cause = format!(
                                "the disk cannot read all of the next {} bytes",
                                fresh.len()
                            );
                            return Err(StorageError::damaged(&self.path, range.start, cause));
                        }
                        result => result.trying_to("read", &self.path)?,
                    }
                    if let Some(on_read) = on_read {
                        on_read(fresh.len() as u64);
                    }
                    *buffer = fresh;
                    *buffer_at = range.start;
                }
                (&buffer[..], *buffer_at)
            }
        };
        Ok(&bytes[(range.start - origin) as usize..(range.end - origin) as usize])
    }

    pub fn damaged(&self, offset: u64, cause: impl ToString) -> StorageError {
        StorageError::damaged(&self.path, offset, cause)
    }
}

/// Opens a file, and reports a missing file as damage.
pub fn open_expected(disk: &dyn Disk, path: &Path) -> Result<Arc<dyn DiskFile>> {
    match disk.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(StorageError::damaged(path, 0, "the file is missing"))
        }
        file => file.trying_to("open", path),
    }
}
