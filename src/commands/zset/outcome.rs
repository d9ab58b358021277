//! Commands reply with the members that they have found, or store them under a key.

use crate::commands::Txn;
use crate::record::ZsetEdit;
use crate::resp::Reply;
use crate::store::in_batches;
use crate::store::zset::Scored;

pub fn reply_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

/// Writes two replies: the member, and then its score.
pub fn reply_scored(reply: &mut Reply, (score, member): Scored) {
    reply.bulk(member);
    reply.double(score);
}

/// Replies with `members`, which must yield exactly `len` members.
pub fn reply_members<'a>(
    reply: &mut Reply,
    len: usize,
    members: impl IntoIterator<Item = Scored<'a>>,
    with_scores: bool,
) {
    if with_scores {
        reply.pairs(len);
        for scored in members {
            reply.pair();
            reply_scored(reply, scored);
        }
    } else {
        reply.array(len);
        for (_, member) in members {
            reply.bulk(member);
        }
    }
}

/// Replaces whatever `key` holds with `members`, and replies with their number.
pub fn store_members<'a>(tx: &mut Txn, key: &[u8], members: impl IntoIterator<Item = Scored<'a>>) {
    tx.delete(key);
    let mut len = 0;
    in_batches(
        members.into_iter(),
        |(_, member)| member.len(),
        |batch| {
            len += batch.len();
            tx.emit(key, ZsetEdit::Add(batch));
        },
    );
    tx.reply.count(len);
}
