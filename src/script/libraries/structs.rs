//! The `struct` library packs values into the bytes of a C structure on a 64-bit, little-endian
//! machine, and unpacks them.

use mlua::{Lua, MultiValue, Table, Value};

use super::args::{LuaArgs, truncate, until_nul};
use super::binder::Binder;
use super::error::{LibraryError, Result};
use super::limits::{Meter, OutputBuffer, RESULTS_MAX};

const INTEGER_BYTES_MAX: usize = 32;

pub fn library(lua: &Lua, binder: &Binder) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    binder.add(lua, &library, "pack", pack)?;
    binder.add(lua, &library, "unpack", unpack)?;
    binder.add(lua, &library, "size", size)?;
    Ok(library)
}

struct Format<'a> {
    rest: &'a [u8],
    meter: &'a Meter,
    is_big_endian: bool,
    alignment_max: usize,
}

struct Field {
    option: u8,
    /// The field's size in bytes, or 0 if the data decides the size.
    size: usize,
    /// The bytes that go before the field to align it.
    padding: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8], meter: &'a Meter) -> Result<Self> {
        meter.spend(text.len())?;
        Ok(Self {
            rest: until_nul(text),
            meter,
            is_big_endian: false,
            alignment_max: 1,
        })
    }

    /// Returns the next field, given that the previous field ends at `offset`.
    fn next(&mut self, offset: usize) -> Result<Option<Field>> {
        while let Some(&option) = self.rest.split_off_first() {
            self.meter.spend(1)?;
            let size = match option {
                b'b' | b'B' | b'x' => 1,
                b'h' | b'H' => 2,
                b'f' => 4,
                b'l' | b'L' | b'T' | b'd' => 8,
                b'c' => self.number_or(1)?,
                b'i' | b'I' => self.integer_size()?,
                _ if option.is_ascii_alphanumeric() => 0,
                _ => {
                    self.control(option)?;
                    continue;
                }
            };
            let is_aligned = option != b'c' && size > 0;
            let alignment = if is_aligned { size } else { 1 }.min(self.alignment_max);
            let padding = (alignment - (offset & (alignment - 1))) & (alignment - 1);
            return Ok(Some(Field {
                option,
                size,
                padding,
            }));
        }
        Ok(None)
    }

    fn control(&mut self, option: u8) -> Result {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.number_or(8)? {
                bytes if bytes.is_power_of_two() => self.alignment_max = bytes,
                bytes => {
                    return Err(LibraryError::new(format!(
                        "alignment {bytes} is not a power of 2"
                    )));
                }
            },
            _ => return Err(invalid_option(option)),
        }
        Ok(())
    }

    fn integer_size(&mut self) -> Result<usize> {
        match self.number_or(4)? {
            size @ ..=INTEGER_BYTES_MAX => Ok(size),
            size => Err(LibraryError::new(format!(
                "integral size {size} is larger than limit of {INTEGER_BYTES_MAX}"
            ))),
        }
    }

    fn number_or(&mut self, default: usize) -> Result<usize> {
        let mut number = None;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            self.rest = rest;
            number = Some(number.unwrap_or(0) * 10 + usize::from(digit - b'0'));
            if number > Some(i32::MAX as usize) {
                return Err(LibraryError::new("integral size overflow"));
            }
        }
        Ok(number.unwrap_or(default))
    }

    /// Turns little-endian bytes into the format's order, or back.
    fn order<'b>(&self, bytes: &'b mut [u8]) -> &'b [u8] {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }
}

fn invalid_option(option: u8) -> LibraryError {
    LibraryError::argument(1, format!("invalid format option '{}'", option as char))
}

fn is_number(option: u8) -> bool {
    b"bBhHlLTiIfd".contains(&option)
}

fn pack(args: &LuaArgs) -> Result<Value> {
    let text = args.bytes(1)?;
    let mut format = Format::new(&text, args.meter)?;
    let mut output = OutputBuffer::new(args.meter);
    let mut taken = 1;
    let mut take = |kind| {
        taken += 1;
        let missing = || LibraryError::argument(taken, format!("{kind} expected, got nil"));
        (taken <= args.count()).then_some(taken).ok_or_else(missing)
    };
    while let Some(field) = format.next(output.bytes.len())? {
        let mut bytes = [0; INTEGER_BYTES_MAX];
        output.push(&bytes[..field.padding])?;
        match field.option {
            b'x' => output.push(&[0])?,
            b'c' | b's' => {
                let argument = take("string")?;
                let string = args.bytes(argument)?;
                let len = Some(field.size).filter(|&size| size > 0);
                let part = string.get(..len.unwrap_or(string.len()));
                // Redis's error names the argument after the short string.
                output.push(
                    part.ok_or_else(|| LibraryError::argument(argument + 1, "string too short"))?,
                )?;
                if field.option == b's' {
                    output.push(&[0])?;
                }
            }
            option if is_number(option) => {
                let bits = to_bits(option, args.number(take("number")?)?);
                bytes[..8].copy_from_slice(&bits.to_le_bytes());
                output.push(format.order(&mut bytes[..field.size]))?;
            }
            option => return Err(invalid_option(option)),
        }
    }
    output.finish(args.lua)
}

fn to_bits(option: u8, number: f64) -> u64 {
    const TOP_BIT: u64 = 1 << 63;
    match option {
        b'f' => (number as f32).to_bits().into(),
        b'd' => number.to_bits(),
        _ if number >= TOP_BIT as f64 => truncate(number - TOP_BIT as f64) as u64 ^ TOP_BIT,
        _ => truncate(number) as u64,
    }
}

fn from_bits(field: &Field, bits: u64) -> f64 {
    let unused = 64 - 8 * field.size.clamp(1, 8);
    match field.option {
        b'f' => f32::from_bits(bits as u32).into(),
        b'd' => f64::from_bits(bits),
        b'a'..=b'z' => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

fn unpack(args: &LuaArgs) -> Result<MultiValue> {
    let text = args.bytes(1)?;
    let data = args.bytes(2)?;
    let mut format = Format::new(&text, args.meter)?;
    let offset = (args.integer_or(3, 1)? as usize).checked_sub(1);
    let mut offset =
        offset.ok_or_else(|| LibraryError::argument(3, "offset must be 1 or greater"))?;
    let slice = |offset: usize, len: usize| {
        args.meter.spend(len.min(data.len()))?;
        let bytes = data.get(offset..).and_then(|rest| rest.get(..len));
        bytes.ok_or_else(|| LibraryError::argument(2, "data string too short"))
    };
    let string = |bytes| args.lua.create_string(bytes).map(Value::String);
    let mut results = MultiValue::new();
    while let Some(field) = format.next(offset)? {
        offset = offset.saturating_add(field.padding);
        let mut bytes = slice(offset, field.size)?;
        if results.len() >= RESULTS_MAX {
            return Err(LibraryError::new("stack overflow (too many results)"));
        }
        match field.option {
            b'x' => {}
            b'c' => {
                if field.size == 0 {
                    let len = args.coerce_number(&results.pop_back().unwrap_or_default())?;
                    let len =
                        len.ok_or_else(|| LibraryError::new("format 'c0' needs a previous size"))?;
                    bytes = slice(offset, truncate(len) as usize)?;
                }
                results.push_back(string(bytes)?);
            }
            b's' => {
                let len = memchr::memchr(0, &data[offset..]);
                let len = len.ok_or_else(|| LibraryError::new("unfinished string in data"))?;
                bytes = slice(offset, len + 1)?;
                results.push_back(string(&bytes[..len])?);
            }
            option if is_number(option) => {
                let mut wide = [0; INTEGER_BYTES_MAX];
                wide[..field.size].copy_from_slice(bytes);
                format.order(&mut wide[..field.size]);
                let bits = u64::from_le_bytes(std::array::from_fn(|index| wide[index]));
                results.push_back(Value::Number(from_bits(&field, bits)));
            }
            option => return Err(invalid_option(option)),
        }
        offset += bytes.len();
    }
    results.push_back(Value::Number((offset + 1) as i64 as f64));
    Ok(results)
}

fn size(args: &LuaArgs) -> Result<f64> {
    let text = args.bytes(1)?;
    let mut format = Format::new(&text, args.meter)?;
    let mut size = 0;
    while let Some(field) = format.next(size)? {
        size += field.padding + field.size;
        match (field.option, field.size) {
            (b's', _) => return Err(LibraryError::argument(1, "option 's' has no fixed size")),
            (b'c', 0) => return Err(LibraryError::argument(1, "option 'c0' has no fixed size")),
            _ => {}
        }
    }
    Ok(size as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("cases/struct.txt"));
    }
}
