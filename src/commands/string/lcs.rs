//! `LCS` finds the longest common subsequence of two strings.

use crate::commands::{Args, CommandError, Result, Txn};

/// The most pairs of positions, as in Redis. The table takes a bit for each.
const CELLS_MAX: usize = 128 << 20;

/// A run of consecutive bytes that both strings have, with its start in each string.
struct CommonRun {
    starts: [usize; 2],
    len: usize,
}

pub fn lcs(tx: &mut Txn, mut args: Args) -> Result {
    let mut string = |key| {
        let not_a_string = CommandError::fixed("ERR The specified keys must contain string values");
        tx.string(key)
            .map(Option::unwrap_or_default)
            .or(Err(not_a_string))
    };
    let a = string(args.bytes()?)?;
    let b = string(args.bytes()?)?;
    let mut wants_len = false;
    let mut wants_runs = false;
    let mut wants_run_lens = false;
    let mut run_len_min = 0;
    while !args.is_empty() {
        if args.keyword("MINMATCHLEN") {
            run_len_min = args.i64()?.max(0) as usize;
        } else if args.keyword("LEN") {
            wants_len = true;
        } else if args.keyword("IDX") {
            wants_runs = true;
        } else if args.keyword("WITHMATCHLEN") {
            wants_run_lens = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    if wants_len && wants_runs {
        let text = "ERR If you want both the length and indexes, please just use IDX.";
        return Err(CommandError::fixed(text));
    }
    if (a.len() + 1) * (b.len() + 1) > CELLS_MAX {
        let text = "ERR Insufficient memory, the lengths in LCS, each plus one, multiply to more than 134217728";
        return Err(CommandError::fixed(text));
    }

    let mut runs = common_runs(a, b);
    let len = runs.iter().map(|run| run.len).sum();
    let reply = &mut *tx.reply;
    if wants_len {
        reply.count(len);
    } else if wants_runs {
        runs.retain(|run| run.len >= run_len_min);
        reply.map(2);
        reply.bulk("matches");
        reply.array(runs.len());
        for run in runs {
            reply.array(2 + usize::from(wants_run_lens));
            for start in run.starts {
                reply.array(2);
                reply.count(start);
                reply.count(start + run.len - 1);
            }
            if wants_run_lens {
                reply.count(run.len);
            }
        }
        reply.bulk("len");
        reply.count(len);
    } else {
        let parts = runs.iter().rev().map(|run| &a[run.starts[0]..][..run.len]);
        reply.bulk(Vec::from_iter(parts).concat());
    }
    Ok(())
}

/// The dynamic-programming table, in bit-parallel form. It has a row for each prefix of one string,
/// with a bit for each byte of the other string. The bit is clear if that byte makes their longest
/// common subsequence longer.
struct LcsTable {
    bits: Vec<u8>,
    row_bytes: usize,
}

impl LcsTable {
    /// Computes each row from the row before it by an addition, 64 positions at a time.
    fn new(a: &[u8], b: &[u8]) -> Self {
        let row_words = b.len().div_ceil(64);
        let row_bytes = b.len().div_ceil(8);
        // `positions` holds, for each byte value in `a`, a bitmap of where the value occurs in `b`.
        let mut positions = vec![Vec::new(); 256];
        for &byte in a {
            positions[usize::from(byte)].resize(row_words, 0_u64);
        }
        for (j, &byte) in b.iter().enumerate() {
            if let Some(word) = positions[usize::from(byte)].get_mut(j / 64) {
                *word |= 1 << (j % 64);
            }
        }
        let mut row = vec![u64::MAX; row_words];
        let mut bits = Vec::with_capacity(a.len() * row_bytes + size_of::<u64>());
        for (i, &byte) in a.iter().enumerate() {
            let mut carry = false;
            for (word, equal) in row.iter_mut().zip(&positions[usize::from(byte)]) {
                let sum;
                (sum, carry) = word.carrying_add(*word & equal, carry);
                *word = sum | *word & !equal;
                bits.extend_from_slice(&word.to_le_bytes());
            }
            bits.truncate((i + 1) * row_bytes);
        }
        Self { bits, row_bytes }
    }

    /// Returns whether `a[..=i]` has a longer subsequence in common with `b[..=j]` than with
    /// `b[..j]`.
    fn grows_at(&self, i: usize, j: usize) -> bool {
        self.bits[i * self.row_bytes + j / 8] >> (j % 8) & 1 == 0
    }
}

/// Returns the runs of the longest common subsequence, last run first. Of several equally long
/// subsequences, it picks the same one as Redis.
fn common_runs(a: &[u8], b: &[u8]) -> Vec<CommonRun> {
    let table = LcsTable::new(a, b);
    let mut i = a.len();
    let mut j = b.len();
    let mut runs = Vec::new();
    while i > 0 && j > 0 {
        let pairs = a[..i].iter().rev().zip(b[..j].iter().rev());
        let len = pairs.take_while(|(x, y)| x == y).count();
        if len > 0 {
            i -= len;
            j -= len;
            runs.push(CommonRun {
                starts: [i, j],
                len,
            });
        } else if table.grows_at(i - 1, j - 1) {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_table_agrees_with_the_plain_recurrence(
            a in vec(0_u8..4, 0..60),
            b in vec(1_u8..5, 0..200),
        ) {
            let table = LcsTable::new(&a, &b);
            let mut above = vec![0; b.len() + 1];
            for (i, x) in a.iter().enumerate() {
                let mut row = vec![0];
                for (j, y) in b.iter().enumerate() {
                    row.push(if x == y { above[j] + 1 } else { row[j].max(above[j + 1]) });
                    assert_eq!(table.grows_at(i, j), row[j + 1] > row[j]);
                }
                above = row;
            }
        }
    }
}
