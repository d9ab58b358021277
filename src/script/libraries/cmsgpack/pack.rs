//! This module converts Lua values to MessagePack.

use mlua::{Table, Value};
use rmp::encode;

use crate::script::libraries::args::{LuaArgs, as_number, truncate};
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{OutputBuffer, VALUE_STEPS, check_output_len, each_pair};

/// As in Redis, a table inside this many others becomes nil, which also ends cycles.
const DEPTH_MAX: usize = 16;

pub fn pack(args: &LuaArgs) -> Result<Value> {
    if args.count() == 0 {
        return Err(LibraryError::argument(0, "MessagePack pack needs input."));
    }
    let mut output = OutputBuffer::new(args.meter);
    for number in 1..=args.count() {
        write_value(&mut output, args.get(number), 0)?;
    }
    output.finish(args.lua)
}

fn write_value(output: &mut OutputBuffer, value: &Value, depth: usize) -> Result {
    output.meter.spend(VALUE_STEPS)?;
    let bytes = &mut output.bytes;
    match (value, as_number(value)) {
        (_, Some(number)) => write_number(bytes, number),
        (Value::Boolean(value), _) => written(encode::write_bool(bytes, *value)),
        (Value::String(string), _) => {
            let string = string.as_bytes();
            written(encode::write_str_len(bytes, string.len() as u32));
            output.push(&string)?;
        }
        (Value::Table(table), _) if depth < DEPTH_MAX => write_table(output, table, depth + 1)?,
        _ => written(encode::write_nil(bytes)),
    }
    check_output_len(output.bytes.len())
}

/// Writes a number in the narrowest form that loses nothing.
fn write_number(bytes: &mut Vec<u8>, number: f64) {
    if truncate(number) as f64 == number {
        written(encode::write_sint(bytes, number as i64));
    } else if f64::from(number as f32) == number {
        written(encode::write_f32(bytes, number as f32));
    } else {
        written(encode::write_f64(bytes, number));
    }
}

/// Writes an array if the keys are exactly 1 to n, and otherwise a map.
fn write_table(output: &mut OutputBuffer, table: &Table, depth: usize) -> Result {
    let mut count = 0;
    let mut last = 0;
    each_pair(table, 0, &mut |key, _| {
        count += 1;
        last = match key {
            Value::Integer(index @ 1..) => last.max(index),
            _ => i64::MAX,
        };
        Ok(true)
    })?;
    if last == count {
        written(encode::write_array_len(&mut output.bytes, count as u32));
        for index in 1..=count {
            write_value(output, &table.raw_get(index)?, depth)?;
        }
        return Ok(());
    }
    written(encode::write_map_len(&mut output.bytes, count as u32));
    each_pair(table, depth, &mut |key, value| {
        write_value(output, &key, depth)?;
        write_value(output, &value, depth)?;
        Ok(true)
    })
}

fn written<T, E: std::fmt::Debug>(result: std::result::Result<T, E>) {
    result.expect("writing to a vector cannot fail");
}
