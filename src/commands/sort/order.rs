//! The options of `SORT` decide which elements it takes, and in what order.

use std::cmp::Ordering;
use std::ops::Range;

use super::pattern::{SortPattern, check_lookups};
use crate::commands::keys::RepeatedReads;
use crate::commands::{CommandError, Result, Txn};
use crate::record::End;
use crate::resp::parse_f64;
use crate::store::Value;
use crate::store::zset::Direction;

/// Only weights longer than this count toward the limit on repeated reads. A shorter weight is
/// cheap to read, however often its element occurs in a list.
const LONG_WEIGHT_BYTES: usize = 1024;
const NOT_A_NUMBER: CommandError =
    CommandError::fixed("ERR One or more scores can't be converted into double");

/// The `BY`, `ALPHA`, `DESC` and `LIMIT` options of `SORT`.
#[derive(Default)]
pub struct SortOrder<'a> {
    pub by: SortPattern<'a>,
    pub is_unsorted: bool,
    pub is_alpha: bool,
    pub is_descending: bool,
    pub offset: usize,
    pub count: Option<usize>,
}

impl SortOrder<'_> {
    pub fn elements<'k>(&self, tx: &mut Txn<'k>, key: &[u8]) -> Result<Vec<&'k [u8]>> {
        let (all, is_list): (Vec<_>, _) = match tx.value(key) {
            None => return Ok(Vec::new()),
            Some(Value::List(list)) if self.is_unsorted => {
                return Ok(self.as_stored(list.len(), |indexes| list.range(indexes)));
            }
            Some(Value::Zset(zset)) if self.is_unsorted => {
                let range = |ranks| zset.range(ranks, Direction::Ascending);
                return Ok(self.as_stored(zset.len(), |ranks| range(ranks).map(|found| found.1)));
            }
            Some(Value::List(list)) => (list.items(End::Head).collect(), true),
            Some(Value::Zset(zset)) => (zset.members().map(|found| found.1).collect(), false),
            Some(Value::Set(set)) => (set.members().collect(), false),
            Some(_) => return Err(CommandError::WRONG_TYPE),
        };
        // A set's own order changes with each restart, so it is sorted even when that is not asked.
        if self.is_unsorted || (self.is_alpha && matches!(self.by, SortPattern::Element)) {
            return Ok(self.select(all, |a, b| self.directed(a.cmp(b))).collect());
        }
        check_lookups(&[self.by], &all)?;
        let mut key = Vec::new();
        let mut repeats = RepeatedReads::default();
        let weighed = all.into_iter().map(|element| -> Result<_> {
            let weight = self.by.lookup(tx, element, &mut key);
            if let Some(weight) = weight.filter(|weight| weight.len() > LONG_WEIGHT_BYTES) {
                repeats.add(weight, weight.len());
                repeats.check()?;
            }
            Ok((weight, element))
        });
        if self.is_alpha {
            let rows = weighed.enumerate().map(|(index, row)| Ok((index, row?)));
            let rows = rows.collect::<Result<Vec<_>>>()?;
            let sorted = self.select(rows, |(a_index, a), (b_index, b)| {
                if is_list {
                    self.directed(a.0.cmp(&b.0)).then(a_index.cmp(b_index))
                } else {
                    self.directed(a.cmp(b))
                }
            });
            return Ok(sorted.map(|(_, (_, element))| element).collect());
        }
        let rows = weighed.map(|row| {
            let (text, element) = row?;
            Ok((
                text.map_or(Some(0.0), parse_f64).ok_or(NOT_A_NUMBER)?,
                element,
            ))
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let sorted = self.select(rows, |a, b| {
            self.directed(a.partial_cmp(b).expect("NaN is refused"))
        });
        Ok(sorted.map(|(_, element)| element).collect())
    }

    fn directed(&self, ascending: Ordering) -> Ordering {
        if self.is_descending {
            ascending.reverse()
        } else {
            ascending
        }
    }

    /// Returns the positions that `LIMIT` selects among `len` elements.
    fn window(&self, len: usize) -> Range<usize> {
        let start = self.offset.min(len);
        start..start + self.count.unwrap_or(len).min(len - start)
    }

    /// Reads only the window, from a collection that has an order of its own.
    fn as_stored<I: Iterator>(&self, len: usize, read: impl Fn(Range<usize>) -> I) -> Vec<I::Item> {
        let window = self.window(len);
        if !self.is_descending {
            return read(window).collect();
        }
        let mut elements = Vec::from_iter(read(len - window.end..len - window.start));
        elements.reverse();
        elements
    }

    /// Sorts only the window, so that a small `LIMIT` takes linear time.
    fn select<T>(
        &self,
        mut rows: Vec<T>,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> impl Iterator<Item = T> {
        let Range { start, end } = self.window(rows.len());
        if end < rows.len() {
            rows.select_nth_unstable_by(end, &compare);
            rows.truncate(end);
        }
        if (1..end).contains(&start) {
            rows.select_nth_unstable_by(start, &compare);
        }
        rows[start..].sort_unstable_by(compare);
        rows.into_iter().skip(start)
    }
}
