//! All access to stored files goes through these traits, so that tests can substitute a disk that
//! fails and loses data.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{
    AtFlags, CWD, FallocateFlags, OFlags, SeekFrom, Statx, StatxFlags, fallocate, fcntl_setfl,
    seek, statvfs, statx,
};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Direct I/O wants its offset, its length and its buffer aligned to this.
const DIRECT_ALIGNMENT: usize = 4096;

/// `Mapping` is the contents of a file, mapped into memory.
pub type Mapping = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// `Volume` holds the size and free space of the file system that holds a directory.
#[derive(Clone, Copy)]
pub struct Volume {
    pub size_bytes: u64,
    /// The free space that a user without privileges can take.
    pub available_bytes: u64,
}

impl Volume {
    /// A volume larger than any real one, yet small enough that sums of its size cannot overflow.
    pub const UNLIMITED: Self = Self {
        size_bytes: 1 << 56,
        available_bytes: 1 << 56,
    };
}

/// `Disk` defines the operations on a file system that Ruvio uses.
pub trait Disk: Send + Sync {
    /// Creates one directory, or does nothing if it exists. Its parent must exist.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Locks the directory until the result is dropped. `WouldBlock` means that another process
    /// holds the lock.
    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn LockedDir>>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes the creations, renames and removals in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Creates an empty file, or empties one, for reading and writing.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Creates a hard link.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    fn volume(&self, dir: &Path) -> io::Result<Volume>;
}

/// `LockedDir` is an open directory on which this process holds the exclusive lock.
pub trait LockedDir: Send + Sync {
    /// Syncs the directory as [`Disk::sync_dir`] does, but cannot fail for lack of a file
    /// descriptor.
    fn sync(&self) -> io::Result<()>;
    /// Returns whether `path` still names this directory.
    fn is_at(&self, path: &Path) -> io::Result<bool>;
    /// Returns the highest file id that an earlier holder of the lock may still store. That is
    /// possible in an object store, where a request can outlive its sender's lock.
    fn inherited_id(&self) -> u64 {
        0
    }
}

/// `DiskFile` is an open file on a [`Disk`].
pub trait DiskFile: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Returns an offset past which the file holds only zeros.
    fn written_len(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    /// Reads from the device itself where that is possible, and leaves the page cache as it is.
    /// The file must not be used for anything else afterwards.
    fn read_uncached_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_at(offset, into)
    }
    fn map(&self) -> io::Result<Mapping>;
    /// Extends the file with zeros to `len`, so that no write below that fails for lack of space.
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Shortens the file to `len`.
    fn truncate(&self, len: u64) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Returns whether `path` still names this file.
    fn is_at(&self, path: &Path) -> io::Result<bool>;
    /// Makes the contents and the length durable.
    fn sync(&self) -> io::Result<()>;
}

/// Returns whether `path` is a URL, such as `s3://bucket/prefix`, and so names no local file.
pub fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.split_once("://").is_some_and(|(scheme, _)| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// Raises the soft limit on open files to the hard limit. Returns the limit that is then in force,
/// and the result of the attempt.
pub fn raise_open_files_limit() -> (usize, io::Result<()>) {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let raised = setrlimit(Resource::Nofile, limit).map_err(Into::into);
    let current = getrlimit(Resource::Nofile).current;
    (current.map_or(usize::MAX, |files| files as usize), raised)
}

/// `RealDisk` is the operating system's file system.
pub struct RealDisk;

impl Disk for RealDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        match fs::DirBuilder::new().mode(0o700).create(path) {
            Err(_) if path.is_dir() => Ok(()),
            result => result,
        }
    }

    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn LockedDir>> {
        let dir = fs::File::open(path)?;
        dir.try_lock()?;
        Ok(Box::new(dir))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
        names.collect()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut options = fs::File::options();
        options
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600);
        Ok(Arc::new(options.open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(fs::File::open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn volume(&self, dir: &Path) -> io::Result<Volume> {
        let stats = statvfs(dir)?;
        Ok(match stats.f_blocks {
            // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
            0 => Volume::UNLIMITED,
            blocks => Volume {
                size_bytes: blocks * stats.f_frsize,
                available_bytes: stats.f_bavail * stats.f_frsize,
            },
        })
    }
}

impl LockedDir for fs::File {
    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        DiskFile::is_at(self, path)
    }
}

impl DiskFile for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn written_len(&self) -> io::Result<u64> {
        let mut end = 0;
        loop {
            match seek(self, SeekFrom::Data(end)) {
                Ok(data) => end = seek(self, SeekFrom::Hole(data))?,
                Err(Errno::NXIO) => return Ok(end),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }

    fn read_uncached_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match read_direct(self, offset, into) {
            // The file system has no direct I/O, or wants a coarser alignment.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                fcntl_setfl(self, OFlags::empty())?;
                self.read_exact_at(into, offset)
            }
            result => result,
        }
    }

    #[allow(unsafe_code)]
    fn map(&self) -> io::Result<Mapping> {
        // SAFETY: files are mapped only under the directory's lock and before the log takes
        // writes, and Ruvio never truncates one that is listed.
        Ok(Arc::new(unsafe { memmap2::Mmap::map(self)? }))
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        Ok(fallocate(self, FallocateFlags::empty(), 0, len)?)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        // Asking for a file's times, as `stat` does, makes Linux journal them at the next write.
        let identity = |stat: Statx| (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino);
        let ours = statx(self, "", AtFlags::EMPTY_PATH, StatxFlags::INO)?;
        match statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
            Ok(named) => Ok(identity(named) == identity(ours)),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Reads with `O_DIRECT`, by way of an aligned buffer.
fn read_direct(file: &fs::File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    fcntl_setfl(file, OFlags::DIRECT)?;
    let skipped = (offset % DIRECT_ALIGNMENT as u64) as usize;
    let needed = skipped + into.len();
    let len = needed.next_multiple_of(DIRECT_ALIGNMENT);
    let mut buffer = vec![0; len + DIRECT_ALIGNMENT];
    let start = buffer.as_ptr().align_offset(DIRECT_ALIGNMENT);
    let aligned = &mut buffer[start..start + len];
    let mut filled = 0;
    while filled < needed {
        let at = offset - skipped as u64 + filled as u64;
        match FileExt::read_at(file, &mut aligned[filled..], at) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    into.copy_from_slice(&aligned[skipped..needed]);
    Ok(())
}
