//! Under `CLIENT DURABILITY`, the reply to a write waits until enough replicas have its record.

use super::outcome::Outcome;
use crate::cluster::ClientDurability;
use crate::shard::sessions::{Session, UnconfirmedReply};
use crate::shard::state::Shard;

const UNCONFIRMED: &str = "NOREPLICAS Too few replicas have confirmed the write. It was applied on \
                           this server, and a failover may or may not keep it.";

/// Runs a request through `dispatch`, and makes its reply wait for replicas if it `may_write`.
///
/// A write that changes nothing waits too. Its reply can tell of an earlier write, as when it is a
/// second attempt.
pub fn with_confirmation(
    shard: &mut Shard,
    session: &mut Session,
    may_write: bool,
    dispatch: impl FnOnce(&mut Shard, &mut Session) -> Outcome,
) -> Outcome {
    let reply_start = session.reply.len();
    let last_write = session.client.last_write;
    let earlier_hold = session.hold;
    if session.client.waiting.is_none() {
        session.demotions = shard.role.demotions();
    }
    let outcome = dispatch(shard, session);
    let wrote = session.client.last_write != last_write;
    let is_error = session.reply.bytes().get(reply_start) == Some(&b'-');
    let is_refusal = is_error || !shard.role.takes_writes();
    if let Some(ClientDurability {
        replicas,
        timeout_ms,
    }) = session.client.confirmation
        && may_write
        && outcome == Outcome::Done
        && session.queue.is_none()
        && (wrote || !is_refusal)
    {
        let now_ms = shard.context.elapsed_ms();
        shard.role.note_wait_for_replicas(now_ms);
        session.unconfirmed.push(UnconfirmedReply {
            bytes: reply_start..session.reply.len(),
            sequence: shard.log().last_sequence(),
            replicas,
            demotions: session.demotions,
            until_ms: match timeout_ms {
                0 => u64::MAX,
                _ => now_ms + timeout_ms,
            },
        });
        // This reply ends in an error if it is not committed, and so need not close the connection.
        session.hold.logged = session.hold.logged.max(session.hold.committed);
        session.hold.committed = earlier_hold.committed;
        session.hold.incarnation = earlier_hold.incarnation;
        shard.db.log_mut().sync_now();
    }
    outcome
}

/// Returns whether no reply of the session waits for replicas any longer. Replies that have waited
/// in vain are then errors, and `offsets` into the session's buffer are moved to match.
pub fn settle_confirmations<'o>(
    shard: &Shard,
    session: &mut Session,
    offsets: impl Iterator<Item = &'o mut usize>,
) -> bool {
    let demotions = shard.role.demotions();
    let has_lease = !shard.role.lacks_lease(&shard.context);
    let is_confirmed = |reply: &UnconfirmedReply| {
        reply.demotions == demotions
            && has_lease
            && shard.log().is_committed(reply.sequence)
            && shard.role.replicas().holding(reply.sequence) >= reply.replicas
    };
    session.unconfirmed.retain(|reply| !is_confirmed(reply));
    let Some(last) = session.unconfirmed.last() else {
        return true;
    };
    let is_abandoned = last.until_ms == u64::MAX && session.is_gone();
    if last.demotions == demotions && shard.context.elapsed_ms() <= last.until_ms && !is_abandoned {
        return false;
    }
    replace_with_errors(session, offsets);
    true
}

fn replace_with_errors<'o>(session: &mut Session, offsets: impl Iterator<Item = &'o mut usize>) {
    let taken = session.reply.take();
    let old = taken.bytes();
    // Each pair is where a replaced reply ended, and where it ends now.
    let mut ends = vec![(0, 0)];
    let mut copied = 0;
    for UnconfirmedReply { bytes, .. } in session.unconfirmed.drain(..) {
        session.reply.raw(&old[copied..bytes.start]);
        session.reply.error(UNCONFIRMED);
        copied = bytes.end;
        ends.push((copied, session.reply.len()));
    }
    session.reply.raw(&old[copied..]);
    for offset in offsets {
        let (old_end, new_end) = ends[ends.partition_point(|(end, _)| end <= offset) - 1];
        *offset = *offset - old_end + new_end;
    }
}
