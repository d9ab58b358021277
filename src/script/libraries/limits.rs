//! These limits bound the time, memory and stack that a library function takes.

use std::cell::Cell;

use mlua::{Lua, Table, Value};

use super::error::{LibraryError, Result};
use crate::script::watchdog::CheckTime;

/// The longest string that a library function builds. Lua's memory limit does not cover a string
/// while Rust builds it.
pub const OUTPUT_BYTES_MAX: usize = 256 << 20;
/// The deepest nesting of JSON or MessagePack.
pub const NESTING_MAX: usize = 1000;
/// The most results of one call. Lua's stack has room for 8000 arguments and results, and mlua has
/// as many handles for all the strings and tables that Rust holds.
pub const RESULTS_MAX: usize = 7900;
/// What handing one value to or from Lua costs, in the steps of a `Meter`.
pub const VALUE_STEPS: usize = 32;
/// The deepest level at which `each_pair` uses `Table::for_each`.
const FOR_EACH_DEPTH_MAX: usize = 8;
const STEPS_PER_CHECK: usize = 1024;

/// A counter of steps that checks the time limit at intervals. A step is about the work of reading
/// a byte. The count carries over from call to call, so that many short calls add up.
pub struct Meter {
    check_time: CheckTime,
    steps: Cell<usize>,
}

impl Meter {
    pub fn new(check_time: CheckTime) -> Self {
        let steps = Cell::new(0);
        Self { check_time, steps }
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Result {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() >= STEPS_PER_CHECK {
            self.steps.set(0);
            (self.check_time)()?;
        }
        Ok(())
    }
}

pub fn check_output_len(len: usize) -> Result {
    if len > OUTPUT_BYTES_MAX {
        return Err(LibraryError::new("resulting string too large"));
    }
    Ok(())
}

/// A string under construction, whose length is limited and whose growth is charged to a `Meter`.
pub struct OutputBuffer<'a> {
    pub bytes: Vec<u8>,
    pub meter: &'a Meter,
}

impl<'a> OutputBuffer<'a> {
    pub fn new(meter: &'a Meter) -> Self {
        let bytes = Vec::with_capacity(256);
        Self { bytes, meter }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result {
        check_output_len(self.bytes.len() + bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        self.meter.spend(bytes.len() + 1)
    }

    pub fn finish(self, lua: &Lua) -> Result<Value> {
        Ok(Value::String(lua.create_string(self.bytes)?))
    }
}

/// Runs `decode`, which turns `input_len` bytes into Lua values and runs no Lua code. Under a
/// memory limit mlua makes a protected call for every allocation, which costs more than the
/// decoding. So the limit is lifted where no input of that length could reach it.
pub fn decoding<T, E: From<mlua::Error>>(
    lua: &Lua,
    input_len: usize,
    decode: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    // In the worst case, each byte makes a table and an entry for it in another table.
    const GROWTH_MAX: usize = 256;
    let limit = lua.set_memory_limit(0)?;
    if limit.saturating_sub(lua.used_memory()) / GROWTH_MAX <= input_len {
        lua.set_memory_limit(limit)?;
    }
    let result = decode();
    lua.set_memory_limit(limit)?;
    result
}

/// Visits the pairs of a table that lies `depth` levels deep, until `visit` returns false.
pub fn each_pair(
    table: &Table,
    depth: usize,
    visit: &mut dyn FnMut(Value, Value) -> Result<bool>,
) -> Result {
    // `for_each` is the quicker, but holds one of Lua's 200 nested C calls while it runs.
    if depth <= FOR_EACH_DEPTH_MAX {
        return each_pair_in_one_call(table, visit);
    }
    let mut pairs = table.pairs();
    while let Some((key, value)) = next_pair(&mut pairs)?
        && visit(key, value)?
    {}
    Ok(())
}

/// Returns the next pair. This is a function of its own, so that mlua's large errors take no room
/// in a frame that recurses.
fn next_pair(
    pairs: &mut impl Iterator<Item = mlua::Result<(Value, Value)>>,
) -> Result<Option<(Value, Value)>> {
    Ok(pairs.next().transpose()?)
}

fn each_pair_in_one_call(
    table: &Table,
    visit: &mut dyn FnMut(Value, Value) -> Result<bool>,
) -> Result {
    let mut goes_on = Ok(true);
    let walked = table.for_each(|key, value| {
        goes_on = visit(key, value);
        match goes_on {
            Ok(true) => Ok(()),
            // Only an error ends the walk. This placeholder error is dropped below.
            _ => Err(mlua::Error::StackError),
        }
    });
    if goes_on? {
        walked?;
    }
    Ok(())
}
