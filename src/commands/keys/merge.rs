//! On the server port, these functions make one reply out of the shards' replies to a command that
//! finds or counts keys.

use crate::commands::Args;
use crate::commands::scan::{Scan, open_page};
use crate::resp::{Reply, ReplyReader, Request};
use crate::store::Database;

pub fn dbsize(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let counts = replies.iter().map(|reply| ReplyReader::new(reply).count());
    out.count(counts.sum::<u64>() as usize);
}

pub fn keys(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let mut readers = Vec::from_iter(replies.iter().map(|reply| ReplyReader::new(reply)));
    out.array(readers.iter_mut().map(ReplyReader::count).sum::<u64>() as usize);
    for reader in readers {
        out.raw(reader.rest());
    }
}

pub fn randomkey(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let keys = replies.iter().map(|reply| ReplyReader::new(reply).bulk());
    out.bulk_or_null(fastrand::choice(Vec::from_iter(keys.flatten())));
}

/// All shards keep their keys in the same order, and have scanned from the same cursor. The page
/// ends where the first of their pages ends, so it does not matter which shard holds a key when.
pub fn scan(request: Request, replies: &[&[u8]], out: &mut Reply) {
    let start = Scan::start(&mut Args::new(request, 1)).map_or(0, |scan| scan.cursor);
    let mut end = u64::MAX;
    let mut keys = Vec::new();
    for reply in replies {
        let mut reader = ReplyReader::new(reply);
        reader.count();
        let next: u64 = reader.text().parse().expect("a cursor is a number");
        if next != 0 {
            end = end.min(next);
        }
        keys.extend((0..reader.count()).filter_map(|_| reader.bulk()));
    }
    keys.retain(|key| (start..end).contains(&Database::scan_position(key)));
    open_page(out, if end == u64::MAX { 0 } else { end });
    out.bulks(keys);
}
