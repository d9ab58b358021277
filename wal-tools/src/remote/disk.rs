//! The remote server is a `Disk` that has the server's segments and snapshots, for reading only.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ruvio::backup::{BackupClient, FileId, FileLengths, READ_BYTES_MAX};
use ruvio::log::{Disk, DiskFile, FileKind, IoContext, LockedDir, Mapping, Volume};

use super::url::parse;
use crate::error::{Error, Result};

/// A read of this size shows that the file is being read through, which is when read-ahead pays.
const LARGE_READ_BYTES: usize = 64 << 10;

/// A connection to a running server. Its clones share the connection.
#[derive(Clone)]
pub struct RemoteServer {
    /// The URL without its login, which stands for the data directory in paths.
    pub root: PathBuf,
    client: Arc<Mutex<BackupClient>>,
}

/// An open file shows what the server's file held when it was opened.
struct RemoteFile {
    server: RemoteServer,
    id: FileId,
    lengths: FileLengths,
    /// The offset and the bytes of the last request, so that a slow link has few round trips.
    window: Mutex<(u64, Vec<u8>)>,
}

impl RemoteServer {
    pub fn connect(url: &Path) -> Result<Self> {
        let (address, root) = parse(&url.to_string_lossy())
            .map_err(|cause| Error::WrongPath(format!("the server's URL is wrong: {cause}")))?;
        let client = BackupClient::connect(&address).trying_to("connect to", &root)?;
        Ok(Self {
            root,
            client: Arc::new(client.into()),
        })
    }

    pub fn client(&self) -> MutexGuard<'_, BackupClient> {
        self.client.lock().expect("no holder panics")
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    let (kind, id) = FileKind::parse(path.file_name()?.to_str()?)?;
    let dir = path.parent()?.file_name()?.to_str()?;
    let shard = dir.strip_prefix("shard-")?.parse().ok()?;
    Some(FileId { shard, kind, id })
}

fn read_only<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for RemoteServer {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let id = file_id(path).ok_or(ErrorKind::NotFound)?;
        Ok(Arc::new(RemoteFile {
            server: self.clone(),
            id,
            lengths: self.client().measure(id)?,
            window: Mutex::default(),
        }))
    }

    /// The server shows only the files that its manifest lists, so there are no others to find.
    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn lock_dir(&self, _: &Path) -> io::Result<Box<dyn LockedDir>> {
        read_only()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn create(&self, _: &Path) -> io::Result<Arc<dyn DiskFile>> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn link(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn volume(&self, _: &Path) -> io::Result<Volume> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl DiskFile for RemoteFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.lengths.len)
    }

    fn written_len(&self) -> io::Result<u64> {
        Ok(self.lengths.written_len)
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let (start, bytes) = &mut *self.window.lock().expect("no holder panics");
        let is_large = into.len() >= LARGE_READ_BYTES;
        while !into.is_empty() && offset < self.lengths.written_len {
            let end = *start + bytes.len() as u64;
            if !(*start..end).contains(&offset) {
                let ahead = if is_large && offset == end {
                    4 * bytes.len()
                } else {
                    0
                };
                let len = (into.len().max(ahead) as u64).min(READ_BYTES_MAX);
                let mut fresh = std::mem::take(bytes);
                fresh.resize(len.min(self.lengths.written_len - offset) as usize, 0);
                self.server.client().read_at(self.id, offset, &mut fresh)?;
                (*start, *bytes) = (offset, fresh);
            }
            let count = io::Read::read(&mut &bytes[(offset - *start) as usize..], into)?;
            into = &mut into[count..];
            offset += count as u64;
        }
        into.fill(0);
        Ok(())
    }

    fn map(&self) -> io::Result<Mapping> {
        Err(ErrorKind::Unsupported.into())
    }

    fn is_at(&self, _: &Path) -> io::Result<bool> {
        Err(ErrorKind::Unsupported.into())
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }
}
