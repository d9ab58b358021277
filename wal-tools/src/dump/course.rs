//! Which records of which spans a dump goes through.

use super::Selection;
use crate::catalog::Span;
use crate::stored::Stored;
use crate::{Error, Result, Target};

/// The records of a span after one, up to and with another.
pub struct Leg<'a> {
    pub span: &'a Span,
    pub after: u64,
    pub last: u64,
}

/// Spans can overlap, leave gaps, and hold records that a restore abandoned. Someone who searches
/// is shown all of them, each once. Someone who replays them needs one history with no gap.
pub fn legs<'a>(stored: &'a Stored, shard: usize, selection: &Selection) -> Result<Vec<Leg<'a>>> {
    let Selection { from, to, .. } = *selection;
    let must_be_unbroken = from.is_some() || selection.is_replayed;
    let is_one_history = must_be_unbroken || to.is_some();
    if let Some(from) = from {
        stored.locate(Target::To(from))?;
    }
    let is_in_line = |span: &Span| {
        let reaches_back = |to: &_| span.manifest.shards[shard].retained_after <= *to;
        (from.iter().chain(&to)).all(|cursor| stored.is_in_line(span, *cursor))
            && to.is_none_or(|to| reaches_back(&to.sequence))
    };
    let newest = stored.spans().iter().rposition(is_in_line);
    let (newest, older) = stored.spans()[..newest.map_or(0, |newest| newest + 1)]
        .split_last()
        .ok_or_else(|| stored.not_covered(to.map_or(Target::Latest, Target::To)))?;

    let shared = |a: &Span, b: &Span| a.manifest.shared_with(&b.manifest, shard).unwrap_or(0);
    let older = older.iter().map(|span| {
        let end = span.ends[shard].point.sequence;
        (
            span,
            if is_one_history {
                end.min(shared(span, newest))
            } else {
                end
            },
        )
    });
    let mut legs = Vec::<Leg>::new();
    for (span, last) in older.chain([(newest, u64::MAX)]) {
        let oldest = span.manifest.shards[shard].retained_after;
        let after = match legs.last() {
            Some(earlier) => earlier.last.min(shared(earlier.span, span)),
            None => from.map_or(oldest, |from| from.sequence),
        };
        if last <= after.max(oldest) {
            continue;
        }
        let end = legs.last().map_or(after, |earlier| earlier.last);
        if after != end || after < oldest {
            let end = legs
                .last()
                .map_or(span, |earlier| earlier.span)
                .cursor(shard, end);
            let next = span.cursor(shard, after.max(oldest));
            let notice = format!("breaks off after {end}, and goes on after {next}");
            if must_be_unbroken {
                return Err(Error::refusing(stored.root(), notice));
            }
            tracing::warn!("the log {notice}");
        }
        legs.push(Leg { span, after, last });
    }
    Ok(legs)
}
