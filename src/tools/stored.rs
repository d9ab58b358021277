//! A data directory or a backup, opened for reading while another process may be changing it.

use std::io::ErrorKind;
use std::path::Path;

use super::catalog::{Catalog, Span};
use super::{Error, Result, Tools};
use crate::log::layout::{Layout, MANIFEST};
use crate::log::{
    self, Context, FileKind, Folder, LockedDir, Manifest, StorageError, StoredShard, check_strays,
};

pub struct Stored {
    pub folder: Folder,
    /// A data directory is one span.
    pub catalog: Catalog,
    pub is_backup: bool,
}

impl Stored {
    /// Takes no lock. The files are held open, so they stay readable if their owner drops them.
    pub fn open(tools: &Tools, root: &Path) -> Result<Self> {
        let mut missed = None;
        loop {
            let layout = tools.layout_of(root)?;
            let mut stored = match Self::read_listing(tools, root, &layout) {
                // A running backup has replaced its catalog.
                Err(error) if error.is_damage() && tools.layout_of(root)? != layout => continue,
                stored => stored?,
            };
            let mut is_whole = true;
            let newest = stored.catalog.files().into_iter().rev();
            for (shard, kind, id) in newest.take(tools.open_files_max) {
                is_whole &= stored.folder.pin(stored.folder.path(shard, kind, id))?;
            }
            // A file that is missing although it stays listed is for its reader to report.
            let files = Some(stored.catalog.files());
            if is_whole || missed == files {
                return Ok(stored);
            }
            missed = files;
        }
    }

    fn read_listing(tools: &Tools, root: &Path, layout: &Layout) -> Result<Self> {
        let wrong = |reason: &str| Err(Error::WrongPath(format!("{} {reason}", root.display())));
        let (name, catalog) = match layout {
            Layout::Data | Layout::Unlisted => {
                let seen_until_micros = tools.clock.now_micros();
                let manifest = Manifest::read(&*tools.disk, root)?;
                (
                    MANIFEST.into(),
                    Catalog::of_data(manifest, seen_until_micros),
                )
            }
            Layout::Backup(id) => {
                let name = FileKind::Catalog.name(*id);
                let catalog = Catalog::read(&*tools.disk, &root.join(&name))?;
                (name, catalog)
            }
            Layout::UnfinishedRestore => {
                let reason = "holds a restore that did not finish. Run `wal-tools restore` again";
                return Err(Error::refusing(root, reason));
            }
            Layout::Empty => return wrong("is empty, not a data directory or a backup"),
            Layout::Foreign(name) if is_redis_name(name) => {
                return wrong(&format!("holds Redis's {name:?}, not Ruvio's files"));
            }
            Layout::Foreign(name) => {
                return wrong(&format!(
                    "is not a data directory or a backup: it holds {name:?} and no {MANIFEST}"
                ));
            }
        };
        if catalog.spans.is_empty() {
            let reason = "holds a first backup that has not finished. \
                          If `wal-tools backup` is not running, run it again";
            return Err(Error::refusing(root, reason));
        }
        Ok(Self {
            folder: tools.folder(root, &name, catalog.identity),
            catalog,
            is_backup: matches!(layout, Layout::Backup(_)),
        })
    }

    pub fn root(&self) -> &Path {
        &self.folder.root
    }

    pub fn spans(&self) -> &[Span] {
        &self.catalog.spans
    }

    pub fn newest(&self) -> &Span {
        self.spans().last().expect("it was checked")
    }

    pub fn shards(&self) -> std::ops::Range<usize> {
        0..self.newest().manifest.shards.len()
    }

    pub fn log<'a>(&'a self, span: &'a Span, shard: usize) -> StoredShard<'a> {
        self.folder.shard(shard, &span.manifest.shards[shard])
    }

    /// Makes sure that no unlisted segment goes on after record `last`, as it does when an old
    /// manifest was put back. If a server has written a new manifest meanwhile, that explains it.
    pub fn check_strays(&self, shard: usize, last: u64) -> log::Result {
        if self.is_backup {
            return Ok(());
        }
        let log = self.log(self.newest(), shard);
        let checked = check_strays(log, last);
        let has_moved_on = || -> log::Result<bool> {
            let now = Manifest::read(&*self.folder.disk, self.root())?;
            Ok(now != self.newest().manifest)
        };
        match checked {
            Err(StorageError::Damaged { .. }) if has_moved_on()? => Ok(()),
            checked => checked,
        }
    }
}

impl Tools {
    pub(super) fn layout_of(&self, root: &Path) -> Result<Layout> {
        match Layout::of(&*self.disk, root) {
            Err(StorageError::Io { source, path, .. })
                if path == root && source.kind() == ErrorKind::NotADirectory =>
            {
                let (path, kind) = (root.display(), self.describe_file(root)?);
                Err(Error::WrongPath(format!("{path} is {kind}")))
            }
            layout => Ok(layout?),
        }
    }

    /// The same, for a directory that the tool may create.
    pub(super) fn layout_of_destination(&self, root: &Path) -> Result<Layout> {
        match self.layout_of(root) {
            Err(Error::Storage(StorageError::Io { source, .. }))
                if source.kind() == ErrorKind::NotFound =>
            {
                Ok(Layout::Empty)
            }
            layout => layout,
        }
    }

    fn describe_file(&self, path: &Path) -> Result<&'static str> {
        let mut start = [0; 5];
        // Opening a pipe would wait for a writer.
        if path.is_file() {
            let file = self.disk.open(path).trying_to("open", path)?;
            if file.len().trying_to("measure", path)? >= start.len() as u64 {
                file.read_at(0, &mut start).trying_to("read", path)?;
            }
        }
        Ok(match &start {
            b"REDIS" | b"VALKE" => "a Redis RDB file, and only Ruvio's directories can be read",
            [b'*', b'0'..=b'9', ..] | [b'#', b'T', b'S', b':', _] | b"file " => {
                "a Redis AOF file, and only Ruvio's directories can be read"
            }
            b"RUVIO" => "one of Ruvio's files. Give the whole data directory or backup",
            _ => "not a directory",
        })
    }

    /// Keeps servers and other tools out of a directory.
    pub(super) fn lock(&self, root: &Path) -> Result<Box<dyn LockedDir>> {
        Ok(log::lock(&*self.disk, root, "Stop that first")?)
    }

    /// Locks a data directory that `verb` is about to change.
    pub(super) fn lock_data(&self, root: &Path, verb: &str) -> Result<Box<dyn LockedDir>> {
        if let Layout::Backup(_) = self.layout_of(root)? {
            let reason = format!("is a backup, and `{verb}` works on data directories");
            return Err(Error::refusing(root, reason));
        }
        self.lock(root)
    }
}

fn is_redis_name(name: &str) -> bool {
    name == "appendonlydir" || name.ends_with(".rdb") || name.contains(".aof")
}
