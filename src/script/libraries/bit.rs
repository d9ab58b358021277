//! The `bit` library has LuaBitOp's operations on 32-bit integers.

use mlua::{Lua, Table};

use super::args::LuaArgs;
use super::binder::Binder;
use super::error::Result;

type Unary = fn(i32) -> i32;
type Binary = fn(i32, i32) -> i32;

const UNARY: [(&str, Unary); 3] = [
    ("tobit", |bits| bits),
    ("bnot", |bits| !bits),
    ("bswap", i32::swap_bytes),
];
const FOLDS: [(&str, Binary); 3] = [
    ("band", |left, right| left & right),
    ("bor", |left, right| left | right),
    ("bxor", |left, right| left ^ right),
];
const SHIFTS: [(&str, Binary); 5] = [
    ("lshift", |bits, by| bits << by),
    ("rshift", |bits, by| (bits as u32 >> by) as i32),
    ("arshift", |bits, by| bits >> by),
    ("rol", |bits, by| bits.rotate_left(by as u32)),
    ("ror", |bits, by| bits.rotate_right(by as u32)),
];

pub fn library(lua: &Lua, binder: &Binder) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    for (name, apply) in UNARY {
        binder.add(lua, &library, name, move |args| Ok(apply(bits(args, 1)?)))?;
    }
    for (name, apply) in FOLDS {
        binder.add(lua, &library, name, move |args| {
            let mut rest = (2..=args.count()).rev();
            rest.try_fold(bits(args, 1)?, |all, next| {
                Ok(apply(all, bits(args, next)?))
            })
        })?;
    }
    for (name, apply) in SHIFTS {
        binder.add(lua, &library, name, move |args| {
            Ok(apply(bits(args, 1)?, bits(args, 2)? & 31))
        })?;
    }
    binder.add(lua, &library, "tohex", tohex)?;
    Ok(library)
}

/// Reads an argument as 32 bits. Adding 2^52 + 2^51 leaves the number, rounded and modulo 2^32, in
/// the low bits of the double.
fn bits(args: &LuaArgs, number: usize) -> Result<i32> {
    Ok((args.number(number)? + (3u64 << 51) as f64).to_bits() as i32)
}

fn tohex(args: &LuaArgs) -> Result<String> {
    let value = bits(args, 1)?;
    let digits = if args.count() < 2 { 8 } else { bits(args, 2)? };
    let mut text = format!("{value:08x}");
    if digits < 0 {
        text.make_ascii_uppercase();
    }
    Ok(text.split_off(8 - digits.unsigned_abs().min(8) as usize))
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("cases/bit.txt"));
    }
}
