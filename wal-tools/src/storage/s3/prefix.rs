//! A prefix of a bucket is presented as a directory with one level of subdirectories. Names are
//! relative to the prefix, as in `shard-0/000000000001.wal`.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use ruvio::log::{FileKind, LockedDir};

use super::client::Client;
use super::pages::PageCache;
use super::writer::Writer;
use crate::storage::object::{Key, Source};
use crate::storage::spool::Spool;

/// A listing has the size of each object in a directory, by name.
type Listing = HashMap<String, u64>;

/// The writer is present while this process holds the lock.
type WriterSlot = Arc<Mutex<Option<Arc<Writer>>>>;

/// A prefix is the place of one backup in a bucket.
pub struct Prefix {
    client: Client,
    pages: Arc<PageCache>,
    /// Opening an object needs no request, because these listings show whether it exists. Each was
    /// taken after that of the root, and so has the files of the catalogs that the root showed.
    listings: Mutex<HashMap<String, Listing>>,
    writer: WriterSlot,
}

impl Prefix {
    pub fn new(url: &str) -> io::Result<Self> {
        let client = Client::new(url)?;
        Ok(Self {
            pages: Arc::new(PageCache::new(client.clone())),
            client,
            listings: Mutex::default(),
            writer: Arc::default(),
        })
    }

    fn listings(&self) -> MutexGuard<'_, HashMap<String, Listing>> {
        self.listings.lock().expect("no holder panics")
    }

    fn writer(&self) -> Option<Arc<Writer>> {
        self.writer.lock().expect("no holder panics").clone()
    }

    fn required_writer(&self) -> io::Result<Arc<Writer>> {
        let writer = self.writer();
        writer.ok_or_else(|| io::Error::other("the backup is not locked"))
    }

    pub fn lock(&self) -> io::Result<Box<dyn LockedDir>> {
        let mut slot = self.writer.lock().expect("no holder panics");
        if slot.is_some() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let writer = slot.insert(Arc::new(Writer::open(&self.client)?)).clone();
        let slot = self.writer.clone();
        Ok(Box::new(LockedPrefix { writer, slot }))
    }

    /// Lists a subdirectory, or the root if `dir` is empty.
    pub fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let writer = self.writer();
        let names = self.list_into(&mut self.listings(), dir, writer.as_deref())?;
        if let Some(writer) = writer {
            writer.require_proof();
        }
        Ok(names)
    }

    fn list_into(
        &self,
        listings: &mut HashMap<String, Listing>,
        dir: &str,
        writer: Option<&Writer>,
    ) -> io::Result<Vec<String>> {
        writer.map_or(Ok(()), Writer::finish_uploads)?;
        let entries = self.client.list(dir)?;
        if dir.is_empty() {
            listings.clear();
        }
        let objects = (entries.iter()).filter_map(|(name, size)| Some((name.clone(), (*size)?)));
        listings.insert(dir.into(), objects.collect());
        Ok(entries.into_iter().map(|(name, _)| name).collect())
    }

    /// Returns the plain contents of a file that this process stored a short time ago.
    pub fn recent(&self, name: &str) -> Option<Arc<Spool>> {
        self.writer()?.recent(name)
    }

    pub fn open(&self, name: &str) -> io::Result<Arc<dyn Source>> {
        let writer = self.writer();
        let opened = self.open_listed(name, writer.as_deref());
        // A file that a successor has removed is no damage.
        if let (Err(error), Some(writer)) = (&opened, writer)
            && error.kind() == ErrorKind::NotFound
        {
            writer.sync()?;
        }
        opened
    }

    fn open_listed(&self, name: &str, writer: Option<&Writer>) -> io::Result<Arc<dyn Source>> {
        let (dir, file) = split(name);
        let mut listings = self.listings();
        let known = listings.get(dir).map(|listing| listing.contains_key(file));
        // A listing does not show what this process has stored since.
        if known.is_none() || (known == Some(false) && writer.is_some()) {
            self.list_into(&mut listings, dir, writer)?;
        }
        let len = *listings[dir].get(file).ok_or(ErrorKind::NotFound)?;
        drop(listings);
        let object = self.pages.object(name, len);
        // A running backup can remove a catalog at any time, and readers expect that only here.
        if dir.is_empty() && len > 0 {
            object.read_at(0, &mut [0])?;
        }
        Ok(object)
    }

    pub fn store(
        &self,
        name: &str,
        file: (FileKind, u64),
        spool: Arc<Spool>,
        key: Option<Arc<Key>>,
    ) -> io::Result<()> {
        self.required_writer()?.store(name, file, spool, key)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.required_writer()?.remove(name)?;
        let (dir, file) = split(name);
        if let Some(listing) = self.listings().get_mut(dir) {
            listing.remove(file);
        }
        Ok(())
    }
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

struct LockedPrefix {
    writer: Arc<Writer>,
    slot: WriterSlot,
}

impl LockedDir for LockedPrefix {
    fn sync(&self) -> io::Result<()> {
        self.writer.sync()
    }

    /// A prefix cannot be moved.
    fn is_at(&self, _path: &Path) -> io::Result<bool> {
        Ok(true)
    }

    fn inherited_id(&self) -> u64 {
        self.writer.inherited_id()
    }
}

impl Drop for LockedPrefix {
    fn drop(&mut self) {
        self.writer.close();
        *self.slot.lock().expect("no holder panics") = None;
    }
}
