//! On the server port, a named consumer is the consumers of that name on all shards. These functions
//! make one reply out of the shards' replies.

use std::collections::BTreeMap;

use super::consumers::{ListedConsumer, write_list};
use crate::resp::{OwnedRequest, Reply, ReplyReader, Request};

pub fn create(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let cursors = replies.iter().map(|reply| ReplyReader::new(reply).text());
    out.bulk(Vec::from_iter(cursors).join(","));
}

pub fn undo_create(request: Request) -> OwnedRequest {
    let name = request.get(3).unwrap_or_default();
    OwnedRequest::from_iter([&b"CHANGES"[..], b"CONSUMER", b"DELETE", name])
}

pub fn ack(_: Request, _: &[&[u8]], out: &mut Reply) {
    out.ok();
}

pub fn delete(_: Request, replies: &[&[u8]], out: &mut Reply) {
    out.flag(
        replies
            .iter()
            .any(|reply| ReplyReader::new(reply).count() > 0),
    );
}

/// A consumer that only some shards have is listed too, since it retains their logs.
pub fn list(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let mut merged = BTreeMap::<String, ListedConsumer>::new();
    for reply in replies {
        let mut reader = ReplyReader::new(reply);
        for _ in 0..reader.count() {
            let consumer = ListedConsumer::read(&mut reader);
            match merged.get_mut(&consumer.name) {
                Some(sum) => {
                    sum.cursor += &format!(",{}", consumer.cursor);
                    sum.lag_records += consumer.lag_records;
                    sum.lag_bytes += consumer.lag_bytes;
                    sum.is_lost |= consumer.is_lost;
                }
                None => drop(merged.insert(consumer.name.clone(), consumer)),
            }
        }
    }
    write_list(merged.into_values().collect(), out);
}
