//! These checks find out what a path holds, explain it if it is the wrong thing, and lock
//! directories.

use std::io::ErrorKind;
use std::path::Path;

use ruvio::log::layout::DirLayout;
use ruvio::log::{self, IoContext, LockedDir, StorageError};

use crate::error::{Error, Result};
use crate::remote::is_server_url;
use crate::tools::Tools;

impl Tools {
    pub(crate) fn layout_of(&self, root: &Path) -> Result<DirLayout> {
        if is_server_url(root) {
            let reason =
                "a server's URL works only as the source of `backup`, and in `repair --from`";
            return Err(Error::WrongPath(reason.into()));
        }
        match DirLayout::of(&*self.disk, root) {
            Err(StorageError::Io { source, path, .. })
                if path == root && source.kind() == ErrorKind::NotADirectory =>
            {
                let path = root.display();
                let kind = self.describe_file(root)?;
                Err(Error::WrongPath(format!("{path} is {kind}")))
            }
            layout => Ok(layout?),
        }
    }

    /// Returns the layout of a directory that the tool may create. A missing directory counts as
    /// empty.
    pub(crate) fn layout_of_destination(&self, root: &Path) -> Result<DirLayout> {
        match self.layout_of(root) {
            Err(Error::Storage(StorageError::Io { source, .. }))
                if source.kind() == ErrorKind::NotFound =>
            {
                Ok(DirLayout::Empty)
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

    pub fn is_backup(&self, root: &Path) -> Result<bool> {
        Ok(matches!(self.layout_of(root)?, DirLayout::Backup(_)))
    }

    /// Keeps servers and other tools out of a directory.
    pub(crate) fn lock(&self, root: &Path) -> Result<Box<dyn LockedDir>> {
        Ok(log::lock(&*self.disk, root, "Stop that first")?)
    }

    pub(crate) fn is_locked(&self, root: &Path) -> Result<bool> {
        match self.disk.lock_dir(root) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
            locked => Ok(locked.map(|_| false).trying_to("lock", root)?),
        }
    }

    /// Locks a data directory that `verb` is about to change.
    pub(crate) fn lock_data(&self, root: &Path, verb: &str) -> Result<Box<dyn LockedDir>> {
        if let DirLayout::Backup(_) = self.layout_of(root)? {
            let reason = format!("is a backup, and `{verb}` works on data directories");
            return Err(Error::refusing(root, reason));
        }
        check_is_local(root)?;
        self.lock(root)
    }
}

/// Refuses a URL in the place of a data directory.
pub fn check_is_local(root: &Path) -> Result {
    if log::is_url(root) {
        return Err(Error::WrongPath(format!(
            "{} cannot be a data directory, which must be on a local file system",
            root.display()
        )));
    }
    Ok(())
}
