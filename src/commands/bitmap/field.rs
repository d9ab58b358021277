//! `BITFIELD` reads and changes integers of any width at any bit offset of a string.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::offset::{mask, parse_offset};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::parse_i64;

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set,
    Add,
}

struct BitField {
    is_signed: bool,
    width: u32,
    offset: usize,
}

struct Subcommand {
    action: Action,
    field: BitField,
    operand: i64,
    overflow: Overflow,
}

/// A stored string, overlaid with the bytes that the subcommands so far have changed.
struct EditedString<'a> {
    old: &'a [u8],
    changed: BTreeMap<usize, u8>,
}

impl BitField {
    fn parse(args: &mut Args) -> Result<Self> {
        let (is_signed, width) = match args.bytes()? {
            [b'i', width @ ..] => (true, parse_i64(width)),
            [b'u', width @ ..] => (false, parse_i64(width).filter(|width| *width < 64)),
            _ => (false, None),
        };
        let width = width.filter(|width| (1..=64).contains(width)).ok_or(CommandError::fixed(
            "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
        ))? as u32;
        let offset = match args.bytes()? {
            [b'#', index @ ..] => parse_offset(index, width)?,
            offset => parse_offset(offset, 1)?,
        };
        Ok(Self {
            is_signed,
            width,
            offset,
        })
    }

    fn values(&self) -> RangeInclusive<i128> {
        let count = 1_i128 << self.width;
        let least = if self.is_signed { -count / 2 } else { 0 };
        least..=least + count - 1
    }

    fn wrap(&self, value: i128) -> i128 {
        let least = *self.values().start();
        (value - least).rem_euclid(1 << self.width) + least
    }

    fn fit(&self, value: i128, overflow: Overflow) -> Option<i128> {
        let values = self.values();
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(*values.start(), *values.end())),
            Overflow::Fail => values.contains(&value).then_some(value),
        }
    }

    fn bits(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.width as usize
    }
}

impl EditedString<'_> {
    fn byte(&self, index: usize) -> u8 {
        let byte = self.changed.get(&index).or(self.old.get(index));
        byte.copied().unwrap_or(0)
    }

    fn get(&self, field: &BitField) -> i128 {
        let bits = field.bits().map(|at| self.byte(at / 8) & mask(at) != 0);
        field.wrap(bits.fold(0, |value, bit| value << 1 | i128::from(bit)))
    }

    fn set(&mut self, field: &BitField, value: i128) {
        for (place, at) in field.bits().rev().enumerate() {
            let bit = if value >> place & 1 == 1 { mask(at) } else { 0 };
            let byte = self.byte(at / 8) & !mask(at) | bit;
            self.changed.insert(at / 8, byte);
        }
    }

    /// Runs one subcommand and returns its reply, or `None` if it overflows under `OVERFLOW FAIL`.
    fn execute(&mut self, subcommand: &Subcommand) -> Option<i128> {
        let field = &subcommand.field;
        let old = self.get(&subcommand.field);
        let new = match subcommand.action {
            Action::Get => return Some(old),
            Action::Set if field.is_signed => subcommand.operand.into(),
            Action::Set => subcommand.operand.cast_unsigned().into(),
            Action::Add => old + i128::from(subcommand.operand),
        };
        let new = field.fit(new, subcommand.overflow);
        // Even a subcommand that fails makes the string long enough for its field.
        self.set(field, new.unwrap_or(old));
        new.map(|new| {
            if subcommand.action == Action::Set {
                old
            } else {
                new
            }
        })
    }
}

fn parse_subcommands(mut args: Args) -> Result<Vec<Subcommand>> {
    use Overflow::{Fail, Saturate, Wrap};
    let mut subcommands = Vec::new();
    let mut overflow = Wrap;
    while !args.is_empty() {
        if args.len() > 1 && args.keyword("OVERFLOW") {
            let chosen = args.one_of(&[("WRAP", Wrap), ("SAT", Saturate), ("FAIL", Fail)]);
            overflow = chosen.ok_or(CommandError::fixed("ERR Invalid OVERFLOW type specified"))?;
            continue;
        }
        let actions = [
            ("GET", Action::Get),
            ("SET", Action::Set),
            ("INCRBY", Action::Add),
        ];
        let is_complete = |action: &Action, left| left >= 2 + usize::from(*action != Action::Get);
        let action = args.one_of(&actions);
        let action = action.filter(|action| is_complete(action, args.len()));
        let action = action.ok_or(CommandError::SYNTAX)?;
        subcommands.push(Subcommand {
            action,
            field: BitField::parse(&mut args)?,
            operand: if action == Action::Get {
                0
            } else {
                args.i64()?
            },
            overflow,
        });
    }
    Ok(subcommands)
}

pub fn bitfield(tx: &mut Txn, mut args: Args, may_write: bool) -> Result {
    let key = args.bytes()?;
    let subcommands = parse_subcommands(args)?;
    let writes = subcommands
        .iter()
        .any(|subcommand| subcommand.action != Action::Get);
    if writes && !may_write {
        let text = "ERR BITFIELD_RO only supports the GET subcommand";
        return Err(CommandError::fixed(text));
    }
    let old = if writes {
        tx.editable_string(key)
    } else {
        tx.string(key)
    };
    let mut edited = EditedString {
        old: old?.unwrap_or_default(),
        changed: BTreeMap::new(),
    };
    tx.reply.array(subcommands.len());
    for subcommand in &subcommands {
        match edited.execute(subcommand) {
            Some(value) => tx.reply.integer(value as i64),
            None => tx.reply.null(),
        }
    }
    let changed = edited.changed.iter();
    let changed = changed.filter(|(index, byte)| edited.old.get(**index) != Some(byte));
    let indexes = Vec::from_iter(changed.map(|(index, _)| *index));
    // Each op repeats the key, so a gap that is shorter than the key is cheaper to write over.
    for run in indexes.chunk_by(|a, b| b - a <= key.len().max(1)) {
        let first = run[0];
        let last = run[run.len() - 1];
        tx.check_value_len(last as u64 + 1)?;
        let old = edited.old.get(first..edited.old.len().min(last + 1));
        let mut bytes = old.unwrap_or_default().to_vec();
        bytes.resize(last + 1 - first, 0);
        for index in run {
            bytes[index - first] = edited.byte(*index);
        }
        tx.write_string(key, first, &bytes)?;
    }
    Ok(())
}
