//! A client gets a confirmation for each subscription that begins or ends.

use super::broker::{Counts, NO_SUBSCRIPTIONS, SharedBroker};
use super::message::SubscriptionKind::{self, ShardChannel};
use crate::resp::Reply;

/// Writes a confirmation. `verb` is `subscribe` or `unsubscribe`, and `counts` are the client's afterwards.
pub fn write_confirmation(
    kind: SubscriptionKind,
    verb: &str,
    name: Option<&[u8]>,
    counts: Counts,
    out: &mut Reply,
) {
    let [channels, patterns, shard_channels, _] = counts;
    out.push(3);
    out.bulk(kind.word(verb));
    out.bulk_or_null(name);
    out.count(match kind {
        ShardChannel => shard_channels,
        _ => channels + patterns,
    });
}

/// Ends a client's subscriptions to the shard channels that `is_affected` picks, and confirms each.
/// Returns whether the client has any subscription left.
pub fn end_shard_channels(
    broker: &SharedBroker,
    client_id: u64,
    is_affected: impl Fn(&[u8]) -> bool,
    out: &mut Reply,
) -> bool {
    let counts = || broker.read().counts_of(client_id);
    let names = broker.read().names_of(client_id, ShardChannel);
    for name in names.into_iter().filter(|name| is_affected(name)) {
        broker.edit(|broker| broker.unsubscribe(client_id, ShardChannel, &name));
        write_confirmation(ShardChannel, "unsubscribe", Some(&name), counts(), out);
    }
    counts() != NO_SUBSCRIPTIONS
}
