//! An object is opened as a read-only file, which costs nothing until it is read.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ruvio::log::{DiskFile, Mapping};

use super::decode::{Decoder, Source};
use super::key::Key;
use crate::storage::lru::Lru;

/// A decoder holds about 1 MiB of buffers.
const DECODERS_MAX: u64 = 32;

type DecoderCache = Lru<PathBuf, Arc<Mutex<Decoder>>>;

/// The open objects of a backup share a bounded number of decoders, because a history holds all of
/// its files open.
#[derive(Clone)]
pub struct Decoders(Arc<Mutex<DecoderCache>>);

impl Decoders {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Lru::new(DECODERS_MAX))))
    }

    fn cache(&self) -> MutexGuard<'_, DecoderCache> {
        self.0.lock().expect("no holder panics")
    }

    /// Returns the plain file that the object at `path` holds.
    pub fn open(
        &self,
        path: &Path,
        source: Arc<dyn Source>,
        key: Option<Arc<Key>>,
    ) -> Arc<dyn DiskFile> {
        Arc::new(ObjectFile {
            decoders: self.clone(),
            path: path.into(),
            source,
            key,
        })
    }

    /// Drops what is cached of an object that is being removed or replaced.
    pub fn forget(&self, path: &Path) {
        self.cache().remove(&path.into());
    }
}

struct ObjectFile {
    decoders: Decoders,
    path: PathBuf,
    source: Arc<dyn Source>,
    key: Option<Arc<Key>>,
}

impl ObjectFile {
    fn with_decoder<T>(&self, work: impl FnOnce(&mut Decoder) -> io::Result<T>) -> io::Result<T> {
        let cached = self.decoders.cache().get(&self.path);
        let decoder = match cached {
            Some(decoder) => decoder,
            None => {
                let opened = Decoder::open(self.source.clone(), self.key.as_deref())?;
                let decoder = Arc::new(Mutex::new(opened));
                let path = self.path.clone();
                self.decoders.cache().insert(path, decoder.clone(), 1);
                decoder
            }
        };
        let mut decoder = decoder.lock().expect("no holder panics");
        work(&mut decoder)
    }
}

impl DiskFile for ObjectFile {
    fn len(&self) -> io::Result<u64> {
        self.with_decoder(|decoder| Ok(decoder.len()))
    }

    fn written_len(&self) -> io::Result<u64> {
        self.len()
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.with_decoder(|decoder| decoder.read_at(offset, into))
    }

    fn map(&self) -> io::Result<Mapping> {
        Err(ErrorKind::Unsupported.into())
    }

    fn allocate(&self, _len: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn truncate(&self, _len: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        Ok(path == self.path)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
