//! Objects are read in pages, through a bounded cache. A reader that moves forward through an object
//! finds the next pages already requested.

use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::client::{Client, Reply};
use crate::storage::lru::Lru;
use crate::storage::object::Source;

/// A request for less would take almost as long, and cost the same.
const PAGE_BYTES: u64 = 1 << 20;
const CACHED_PAGES: u64 = 40;
const READ_AHEAD_PAGES_MAX: u64 = 8;

/// A page is identified by its object's name and its number.
type PageId = (Arc<str>, u64);

/// The page cache holds the pages of one backup. An object never changes, so they never go stale.
pub struct PageCache {
    client: Client,
    pages: Mutex<Lru<PageId, Reply<Bytes>>>,
}

impl PageCache {
    pub fn new(client: Client) -> Self {
        let pages = Mutex::new(Lru::new(CACHED_PAGES));
        Self { client, pages }
    }

    /// Returns the object `name`, which a listing has shown to have `len` bytes.
    pub fn object(self: &Arc<Self>, name: &str, len: u64) -> Arc<dyn Source> {
        Arc::new(PagedObject {
            cache: self.clone(),
            name: name.into(),
            len,
        })
    }
}

struct PagedObject {
    cache: Arc<PageCache>,
    name: Arc<str>,
    len: u64,
}

impl PagedObject {
    /// Requests a page unless it is cached. The read-ahead grows with the run of cached pages
    /// before it, so that a look at a header or a probe of a search has none.
    fn request(&self, number: u64) -> Reply<Bytes> {
        let mut pages = self.cache.pages.lock().expect("no holder panics");
        let id = |number| (self.name.clone(), number);
        let earlier = (0..number).rev().take(READ_AHEAD_PAGES_MAX as usize / 2);
        let run = earlier
            .take_while(|page| pages.contains(&id(*page)))
            .count() as u64;
        let mut request = |number: u64| {
            let cached = pages.get(&id(number)).filter(|page| !page.has_failed());
            cached.unwrap_or_else(|| {
                let range = number * PAGE_BYTES..self.len.min((number + 1) * PAGE_BYTES);
                let page = self.cache.client.get_range(&self.name, range);
                pages.insert(id(number), page.clone(), 1);
                page
            })
        };
        let wanted = request(number);
        for ahead in number + 1..self.len.div_ceil(PAGE_BYTES).min(number + 1 + 2 * run) {
            request(ahead);
        }
        wanted
    }
}

impl Source for PagedObject {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let page = self
                .request(offset / PAGE_BYTES)
                .wait()
                .map_err(|mut failure| {
                    if failure.kind == ErrorKind::NotFound {
                        failure.message = "the object was removed while it was being read, \
                                       perhaps by a running backup. Try again"
                            .into();
                    }
                    failure
                })?;
            let rest = page.get((offset % PAGE_BYTES) as usize..);
            let len = rest.unwrap_or_default().read(into)?;
            if len == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            into = &mut into[len..];
            offset += len as u64;
        }
        Ok(())
    }
}
