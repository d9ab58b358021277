//! `LCS`: the longest common subsequence of two strings.

use crate::commands::{Args, CommandError, Result, Txn};

/// The table takes four bytes for each pair of positions.
const CELLS_MAX: usize = 128 << 20;

/// Bytes that stand together in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

pub fn lcs(tx: &mut Txn, mut args: Args) -> Result {
    let mut string = |key| {
        let not_a_string = CommandError::fixed("ERR The specified keys must contain string values");
        Ok(tx.string(key).or(Err(not_a_string))?.unwrap_or_default())
    };
    let (a, b) = (string(args.bytes()?)?, string(args.bytes()?)?);
    let (mut wants_len, mut wants_runs, mut wants_run_lens, mut run_len_min) =
        (false, false, false, 0);
    while !args.is_empty() {
        if args.keyword("MINMATCHLEN") {
            run_len_min = args.i64()?.max(0) as usize;
        } else {
            let flags = [&mut wants_len, &mut wants_runs, &mut wants_run_lens];
            let index = args.one_of(&[("LEN", 0), ("IDX", 1), ("WITHMATCHLEN", 2)]);
            *flags[index.ok_or(CommandError::SYNTAX)?] = true;
        }
    }
    if wants_len && wants_runs {
        let text = "ERR If you want both the length and indexes, please just use IDX.";
        return Err(CommandError::fixed(text));
    }
    if (a.len() + 1) * (b.len() + 1) > CELLS_MAX {
        let text = "ERR Insufficient memory, transient memory for LCS exceeds 512 MiB";
        return Err(CommandError::fixed(text));
    }

    let mut runs = common_runs(a, b);
    let (len, reply) = (runs.iter().map(|run| run.len).sum(), &mut *tx.reply);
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

/// The last comes first. Of several equally long answers, this gives the one that Redis does.
fn common_runs(a: &[u8], b: &[u8]) -> Vec<Run> {
    let cell = |i: usize, j: usize| i * (b.len() + 1) + j;
    let mut lens = vec![0_u32; cell(a.len(), b.len()) + 1];
    for (i, x) in a.iter().enumerate() {
        for (j, y) in b.iter().enumerate() {
            lens[cell(i + 1, j + 1)] = match x == y {
                true => lens[cell(i, j)] + 1,
                false => lens[cell(i, j + 1)].max(lens[cell(i + 1, j)]),
            };
        }
    }
    let (mut i, mut j, mut runs) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        let pairs = a[..i].iter().rev().zip(b[..j].iter().rev());
        let len = pairs.take_while(|(x, y)| x == y).count();
        if len > 0 {
            (i, j) = (i - len, j - len);
            runs.push(Run {
                starts: [i, j],
                len,
            });
        } else if lens[cell(i - 1, j)] > lens[cell(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}
