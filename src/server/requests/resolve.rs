//! Local and forwarded requests are resolved in the same way, and share the limits on the work done
//! in one event-loop iteration.

use arrayvec::ArrayVec;

use crate::resp::Request;
use crate::routing::hash_slot;
use crate::shard::{Resolved, Session, Shard};
use crate::store::PREFETCH_MAX;

/// This many requests are parsed ahead, so that the cache misses on their keys overlap.
pub const BATCH_REQUESTS_MAX: usize = PREFETCH_MAX;

/// Once a connection has this many bytes of replies, it sends them before it runs more requests.
pub const REPLY_BYTES_PER_ITERATION: usize = 64 << 10;

/// After writing this many bytes of ops, a connection yields to the others. A short request can
/// write much, as `COPY` does.
pub const OP_BYTES_PER_ITERATION: u64 = 1 << 20;

/// Looks up the commands of the first `BATCH_REQUESTS_MAX` requests, prefetches their keys, and
/// reads the shard's clock.
#[inline]
pub fn resolve<'r>(
    requests: impl Iterator<Item = Option<Request<'r>>>,
    shard: &mut Shard,
    session: &Session,
    expects_foreign_keys: bool,
) -> ArrayVec<Option<Resolved<'r>>, BATCH_REQUESTS_MAX> {
    let table = shard.commands();
    let mut resolved = ArrayVec::new();
    let mut keys = ArrayVec::<_, BATCH_REQUESTS_MAX>::new();
    for request in requests.take(BATCH_REQUESTS_MAX) {
        resolved.push(request.map(|request| table.lookup(request)));
        if let (Some(request), Some(Some(Ok((command, _))))) = (request, resolved.last())
            && let Some(key) = command.keys.of(request).next()
            && (!expects_foreign_keys || shard.owner(hash_slot(key)) == shard.index())
        {
            keys.push((
                key,
                command.element_at.and_then(|at| request.get(at.into())),
            ));
        }
    }
    if keys.len() > 1 {
        let database = shard.keyspace().database(session.client.db);
        database.prefetch(keys.iter().copied());
    }
    shard.read_clock();
    resolved
}
