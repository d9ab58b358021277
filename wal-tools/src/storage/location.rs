//! A location is a local directory or a prefix of a bucket. If it holds a backup, its files are
//! either all encrypted or all unencrypted.

use std::collections::HashMap;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ruvio::log::layout::{MANIFEST, RESTORED_MANIFEST, catalog_ids};
use ruvio::log::{Disk, DiskFile, FileKind, LockedDir, RealDisk, is_url};

use super::object::{Decoders, Encoding, Key, Source, encode};
use super::s3::Prefix;
use super::spool::Spool;

/// A key is called wrong only if it opens none of this many catalogs, and none of this many other
/// files. One file that it does not open may just be damaged.
const SAMPLES_MAX: usize = 3;
const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// This says what a key means for a backup that is not encrypted.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyUse {
    /// An unencrypted backup is refused, and a new backup is encrypted.
    Required,
    /// The key is ignored unless the backup is encrypted.
    IfEncrypted,
}

#[derive(Clone)]
enum Contents {
    DataDir,
    Unencrypted,
    Encrypted(Arc<Key>),
}

/// A location takes the paths of the files and subdirectories within its root.
pub struct Location {
    root: PathBuf,
    /// This is `None` for a local directory.
    prefix: Option<Prefix>,
    key: Option<(Arc<Key>, KeyUse)>,
    /// This is unset while the location is empty.
    contents: OnceLock<Contents>,
    /// The files that are spooled under their temporary names.
    temporary_files: Mutex<HashMap<PathBuf, Arc<Spool>>>,
    decoders: Decoders,
}

impl Location {
    pub fn new(root: &Path, key: Option<(Arc<Key>, KeyUse)>) -> io::Result<Self> {
        let prefix = is_url(root).then(|| Prefix::new(&root.to_string_lossy()));
        Ok(Self {
            root: root.into(),
            prefix: prefix.transpose()?,
            key,
            contents: OnceLock::new(),
            temporary_files: Mutex::default(),
            decoders: Decoders::new(),
        })
    }

    fn temporary_files(&self) -> MutexGuard<'_, HashMap<PathBuf, Arc<Spool>>> {
        self.temporary_files.lock().expect("no holder panics")
    }

    fn name_of(&self, path: &Path) -> String {
        let name = path.strip_prefix(&self.root).expect("it was routed here");
        name.to_string_lossy().into()
    }

    fn list_stored(&self, dir: &Path) -> io::Result<Vec<String>> {
        match &self.prefix {
            Some(prefix) => prefix.list(&self.name_of(dir)),
            None => RealDisk.list(dir),
        }
    }

    fn open_stored(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        match &self.prefix {
            Some(prefix) => prefix.open(&self.name_of(path)),
            None => Ok(Arc::new(LocalObject::new(RealDisk.open(path)?)?)),
        }
    }

    /// Returns what the location holds, or `None` if it has no files yet.
    fn contents(&self) -> io::Result<Option<&Contents>> {
        if self.contents.get().is_none() {
            self.list(&self.root)?;
        }
        Ok(self.contents.get())
    }

    /// Finds out what the location holds from the `names` in its root. It fails if the key does
    /// not suit that.
    fn examine(&self, names: &[String]) -> io::Result<Option<Contents>> {
        if (names.iter()).any(|name| name == MANIFEST || name == RESTORED_MANIFEST) {
            return Ok(Some(Contents::DataDir));
        }
        let mut catalogs = Vec::from_iter(catalog_ids(names));
        catalogs.sort_unstable();
        let newest = catalogs.iter().rev().take(SAMPLES_MAX);
        let paths = newest.map(|id| self.root.join(FileKind::Catalog.name(*id)));
        let mut is_for_another_key = false;
        let mut found = self.examine_files(paths, &mut is_for_another_key)?;
        if found.is_none() {
            let paths = self.sample_files(names)?;
            if catalogs.is_empty() && paths.is_empty() {
                return Ok(None);
            }
            found = self.examine_files(paths, &mut is_for_another_key)?;
        }
        match found {
            None if is_for_another_key => Err(io::Error::other(
                "it is encrypted with another key than the one in the key file",
            )),
            // Every sample is damaged, which the code that reads it will report.
            None => Ok(Some(self.contents_when_new())),
            found => Ok(found),
        }
    }

    /// Returns the paths of a few segments and snapshots.
    fn sample_files(&self, names: &[String]) -> io::Result<Vec<PathBuf>> {
        let is_final = |name: &String| {
            matches!(
                FileKind::parse(name),
                Some((FileKind::Segment | FileKind::Snapshot, _))
            )
        };
        let mut paths = Vec::new();
        for name in names.iter().filter(|name| name.starts_with("shard-")) {
            if paths.len() < SAMPLES_MAX {
                let dir = self.root.join(name);
                let files = self.unless_unreadable(self.list_stored(&dir))?;
                let files = files.into_iter().flatten().filter(is_final);
                paths.extend(files.take(SAMPLES_MAX).map(|file| dir.join(file)));
            }
        }
        Ok(paths)
    }

    /// Skips a sample that is gone, or is on a bad local disk. The code that needs the file reports
    /// that. A failing store says nothing about the file, and is an error.
    fn unless_unreadable<T>(&self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound || self.prefix.is_none() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Returns what the first conclusive file shows.
    fn examine_files(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        is_for_another_key: &mut bool,
    ) -> io::Result<Option<Contents>> {
        for path in paths {
            let sample = self.open_stored(&path);
            let sample = sample.and_then(|source| Ok((Encoding::of(&*source)?, source)));
            let Some((encoding, source)) = self.unless_unreadable(sample)? else {
                continue;
            };
            match (encoding, &self.key) {
                (Encoding::Unknown, _) => {}
                (Encoding::Encrypted, None) => {
                    let message = "it is encrypted. Give its key with --key-file";
                    return Err(io::Error::other(message));
                }
                (Encoding::Encrypted, Some((key, _))) => {
                    match self.unless_unreadable(key.opens(source))? {
                        Some(true) => return Ok(Some(Contents::Encrypted(key.clone()))),
                        Some(false) => *is_for_another_key = true,
                        None => {}
                    }
                }
                (_, Some((_, KeyUse::Required))) => {
                    return Err(io::Error::other(
                        "it is not encrypted, but a key was given. \
                         Leave out the key, or back up into a new place",
                    ));
                }
                _ => return Ok(Some(Contents::Unencrypted)),
            }
        }
        Ok(None)
    }

    fn contents_when_new(&self) -> Contents {
        match &self.key {
            Some((key, KeyUse::Required)) => Contents::Encrypted(key.clone()),
            _ => Contents::Unencrypted,
        }
    }

    /// Returns the key of the files that are written. The caller holds the lock, so nobody else
    /// can fill an empty location meanwhile.
    fn key_for_writing(&self) -> io::Result<Option<Arc<Key>>> {
        if self.key.is_none() {
            return Ok(None);
        }
        self.contents()?;
        Ok(
            match self.contents.get_or_init(|| self.contents_when_new()) {
                Contents::Encrypted(key) => Some(key.clone()),
                _ => None,
            },
        )
    }

    pub fn lock(&self) -> io::Result<Box<dyn LockedDir>> {
        match &self.prefix {
            Some(prefix) => prefix.lock(),
            None => RealDisk.lock_dir(&self.root),
        }
    }

    /// Lists the root or a subdirectory. Every subcommand starts by listing the root, so this is
    /// where a missing or wrong key is reported.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = self.list_stored(dir)?;
        if dir == self.root
            && self.contents.get().is_none()
            && let Some(contents) = self.examine(&names)?
        {
            self.contents.get_or_init(|| contents);
        }
        Ok(names)
    }

    pub fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let temporary = self.temporary_files().get(path).cloned();
        let recent = || self.prefix.as_ref()?.recent(&self.name_of(path));
        if let Some(spool) = temporary.or_else(recent) {
            return Ok(spool);
        }
        let key = match (self.contents()?, &self.prefix) {
            (Some(Contents::Encrypted(key)), _) => Some(key.clone()),
            (_, Some(_)) => None,
            (Some(Contents::DataDir) | None, None) => return RealDisk.open(path),
            (Some(Contents::Unencrypted), None) => {
                // The file is compressed if another program has copied it out of a bucket.
                let file = RealDisk.open(path)?;
                let encoding = LocalObject::new(file.clone()).and_then(|it| Encoding::of(&it));
                if self.unless_unreadable(encoding)? != Some(Encoding::Compressed) {
                    return Ok(file);
                }
                None
            }
        };
        Ok(self.decoders.open(path, self.open_stored(path)?, key))
    }

    pub fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        if self.key_for_writing()?.is_none() && self.prefix.is_none() {
            return RealDisk.create(path);
        }
        if path.extension().is_none_or(|extension| extension != "tmp") {
            return Err(not_for_backups());
        }
        let spool = Arc::new(Spool::new());
        self.temporary_files().insert(path.into(), spool.clone());
        Ok(spool)
    }

    /// Giving a spooled file its final name stores it.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.decoders.forget(to);
        let Some(spool) = self.temporary_files().get(from).cloned() else {
            return match self.prefix {
                Some(_) => Err(not_for_backups()),
                None => RealDisk.rename(from, to),
            };
        };
        let name = to.file_name().and_then(|name| name.to_str());
        let file = name.and_then(FileKind::parse).ok_or_else(not_for_backups)?;
        let key = self.key_for_writing()?;
        match &self.prefix {
            Some(prefix) => prefix.store(&self.name_of(to), file, spool, key)?,
            None => store_locally(&spool, file.0, key.as_deref(), from, to)?,
        }
        self.temporary_files().remove(from);
        Ok(())
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.decoders.forget(path);
        let was_draft = self.temporary_files().remove(path).is_some();
        match &self.prefix {
            Some(_) if was_draft => Ok(()),
            Some(prefix) => prefix.remove(&self.name_of(path)),
            // A draft has a file only if storing it has failed.
            None => match RealDisk.remove(path) {
                Err(error) if was_draft && error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed,
            },
        }
    }
}

pub fn not_for_backups() -> io::Error {
    let message = "that is not possible in an object store or an encrypted backup";
    io::Error::new(ErrorKind::Unsupported, message)
}

/// Writes the object to `temporary`, syncs it, and renames it to `path`.
fn store_locally(
    plain: &Spool,
    kind: FileKind,
    key: Option<&Key>,
    temporary: &Path,
    path: &Path,
) -> io::Result<()> {
    let file = RealDisk.create(temporary)?;
    let appender = Appender {
        file: &*file,
        len: 0,
    };
    let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, appender);
    encode(plain, kind, key, &mut out)?;
    out.flush()?;
    file.sync()?;
    RealDisk.rename(temporary, path)
}

struct Appender<'a> {
    file: &'a dyn DiskFile,
    len: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.len, bytes)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct LocalObject {
    file: Arc<dyn DiskFile>,
    len: u64,
}

impl LocalObject {
    fn new(file: Arc<dyn DiskFile>) -> io::Result<Self> {
        let len = file.len()?;
        Ok(Self { file, len })
    }
}

impl Source for LocalObject {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, into)
    }
}
