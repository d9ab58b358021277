//! These commands work on single bits, on ranges of bits, and on whole strings.

use std::ops::Range;

use super::offset::{bit, mask, parse_offset};
use crate::commands::args::index_range;
use crate::commands::keys::check_repeats;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Expiry, StringEdit};

pub fn getbit(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let offset = parse_offset(args.bytes()?, 1)?;
    let value = tx.string(key)?.unwrap_or_default();
    tx.reply.flag(bit(value, offset));
    Ok(())
}

pub fn setbit(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let offset = parse_offset(args.bytes()?, 1)?;
    let not_a_bit = CommandError::fixed("ERR bit is not an integer or out of range");
    let is_set = args.one_of(&[("0", false), ("1", true)]).ok_or(not_a_bit)?;
    let value = tx.editable_string(key)?.unwrap_or_default();
    let old = value.get(offset / 8).copied();
    let cleared = old.unwrap_or(0) & !mask(offset);
    let new = cleared | if is_set { mask(offset) } else { 0 };
    tx.reply.flag(bit(value, offset));
    if old == Some(new) {
        Ok(())
    } else {
        tx.write_string(key, offset / 8, &[new])
    }
}

/// The range of `BITCOUNT` or `BITPOS`. Both ends are inclusive, and count in steps of `unit` bits.
struct BitRange {
    start: i64,
    stop: i64,
    unit: usize,
}

impl BitRange {
    fn parse(mut args: Args) -> Result<Self> {
        if args.len() > 3 {
            return Err(CommandError::SYNTAX);
        }
        let start = if args.is_empty() { 0 } else { args.i64()? };
        let stop = if args.is_empty() { -1 } else { args.i64()? };
        let unit = args.one_of(&[("BYTE", 8), ("BIT", 1)]).unwrap_or(8);
        args.finish().map(|()| Self { start, stop, unit })
    }

    fn bits_of(&self, value: &[u8]) -> Range<usize> {
        let len = value.len() * 8 / self.unit;
        // A stop before the start of the string means position 0.
        let range = index_range(self.start, self.stop.max(-(len as i64)), len);
        range.start * self.unit..range.end * self.unit
    }
}

/// Splits a range into the bits before its first whole byte, the indexes of its whole bytes, and
/// the bits after its last whole byte.
fn split(bits: Range<usize>) -> [Range<usize>; 3] {
    let first = bits.start.next_multiple_of(8).min(bits.end);
    let end = (bits.end / 8 * 8).max(first);
    [bits.start..first, first / 8..end / 8, end..bits.end]
}

pub fn bitcount(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    if args.len() == 1 {
        return Err(CommandError::SYNTAX);
    }
    let bit_range = BitRange::parse(args)?;
    let value = tx.string(key)?.unwrap_or_default();
    let is_reversed = bit_range.stop < bit_range.start && bit_range.start < 0;
    let bits = if is_reversed {
        0..0
    } else {
        bit_range.bits_of(value)
    };
    let [head, bytes, tail] = split(bits);
    let (words, rest) = value[bytes].as_chunks();
    let ones = words
        .iter()
        .map(|word| u64::from_ne_bytes(*word).count_ones())
        .chain(rest.iter().map(|byte| byte.count_ones()))
        .chain(head.chain(tail).map(|offset| bit(value, offset).into()));
    tx.reply.count(ones.map(|count| count as usize).sum());
    Ok(())
}

pub fn bitpos(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let wanted = match args.i64()? {
        wanted @ 0..=1 => wanted == 1,
        _ => return Err(CommandError::fixed("ERR The bit argument must be 1 or 0.")),
    };
    let has_stop = args.len() > 1;
    let bit_range = BitRange::parse(args)?;
    let Some(value) = tx.string(key)? else {
        tx.reply.integer(-i64::from(wanted));
        return Ok(());
    };
    let bits = bit_range.bits_of(value);
    let [head, mut bytes, tail] = split(bits.clone());
    let unwanted_byte = if wanted { 0 } else { u8::MAX };
    let in_bytes = bytes.find(|index| value[*index] != unwanted_byte);
    let in_bytes = in_bytes.map_or(0..0, |index| index * 8..index * 8 + 8);
    let found = head
        .chain(in_bytes)
        .chain(tail)
        .find(|offset| bit(value, *offset) == wanted);
    // Without a stop, the string counts as padded with zeros.
    let past_the_end = (!wanted && !has_stop && !bits.is_empty()).then_some(bits.end);
    tx.reply
        .integer(found.or(past_the_end).map_or(-1, |offset| offset as i64));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum BitOperation {
    And,
    Or,
    Xor,
    Not,
}

pub fn bitop(tx: &mut Txn, mut args: Args) -> Result {
    use BitOperation::{And, Not, Or, Xor};
    let operation = args.one_of(&[("AND", And), ("OR", Or), ("XOR", Xor), ("NOT", Not)]);
    let operation = operation.ok_or(CommandError::SYNTAX)?;
    let key = args.bytes()?;
    if operation == Not && args.len() > 1 {
        let text = "ERR BITOP NOT must be called with a single source key.";
        return Err(CommandError::fixed(text));
    }
    check_repeats(tx, &args)?;
    let sources = args.map(|key| Ok(tx.string(key)?.unwrap_or_default()));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let initial_byte = if matches!(operation, And | Not) {
        u8::MAX
    } else {
        0
    };
    let mut value = vec![initial_byte; len];
    for source in sources {
        match operation {
            And => {
                combine(&mut value, source, |byte, other| byte & other);
                value[source.len()..].fill(0);
            }
            Or => combine(&mut value, source, |byte, other| byte | other),
            Xor | Not => combine(&mut value, source, |byte, other| byte ^ other),
        }
    }
    if value.is_empty() {
        tx.delete(key);
    } else {
        let value = &value[..];
        let expiry = Expiry::Never;
        tx.emit(key, StringEdit::Set { value, expiry });
    }
    tx.reply.count(len);
    Ok(())
}

/// Combines each byte of `value` with the byte of `source` at the same index.
fn combine(value: &mut [u8], source: &[u8], operator: impl Fn(u8, u8) -> u8) {
    for (byte, other) in value.iter_mut().zip(source) {
        *byte = operator(*byte, *other);
    }
}
