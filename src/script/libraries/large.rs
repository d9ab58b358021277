//! Some standard functions have a replacement for large arguments, which checks the time as it
//! goes.
//!
//! The originals can take minutes in two ways. They read one long string as a number once for each
//! argument that names it. Or they intern their result in pieces of 8 KiB, which is quadratic when
//! the pieces collide, as they do if they differ only in the bytes that Lua's hash skips.

use mlua::{Function, Lua, LuaString, MultiValue, Value};

use super::args::LuaArgs;
use super::binder::Binder;
use super::error::{LibraryError, Result};
use super::limits::{OutputBuffer, VALUE_STEPS};

const CHUNK_BYTES: usize = 64 << 10;
/// From this length on, a `%s` without a precision takes its string as it is, zero bytes included.
const VERBATIM_BYTES: usize = 100;
/// The most flags and digits that are read of a directive, which is more than any valid directive
/// has.
const MODIFIERS_MAX: usize = 16;

type Replacement = fn(&LuaArgs, &Function) -> Result<Value>;

const REPLACEMENTS: [(&str, Replacement); 7] = [
    ("max", with_numbers),
    ("min", with_numbers),
    ("char", with_numbers),
    ("format", format),
    ("lower", |args, _| {
        convert(args, <[u8]>::make_ascii_lowercase)
    }),
    ("upper", |args, _| {
        convert(args, <[u8]>::make_ascii_uppercase)
    }),
    ("reverse", reverse),
];

/// Returns the replacement of the standard function `name` for large arguments, if that function
/// needs one.
pub fn replacement(
    lua: &Lua,
    binder: &Binder,
    name: &str,
    original: &Function,
) -> mlua::Result<Option<Function>> {
    let found = REPLACEMENTS.iter().find(|(known, _)| *known == name);
    let bind = |&(name, run): &(&'static str, Replacement)| {
        let original = original.clone();
        binder.native(lua, name, move |args| run(args, &original))
    };
    found.map(bind).transpose()
}

/// Calls the original with arguments that are numbers already.
fn with_numbers(args: &LuaArgs, original: &Function) -> Result<Value> {
    let numbers = (1..=args.count()).map(|number| args.number(number).map(Value::Number));
    let numbers = numbers.collect::<Result<MultiValue>>()?;
    original.call(numbers).map_err(raised_by_original)
}

fn convert(args: &LuaArgs, change: fn(&mut [u8])) -> Result<Value> {
    let mut output = OutputBuffer::new(args.meter);
    for chunk in args.bytes(1)?.chunks(CHUNK_BYTES) {
        let start = output.bytes.len();
        output.push(chunk)?;
        change(&mut output.bytes[start..]);
    }
    output.finish(args.lua)
}

fn reverse(args: &LuaArgs, _: &Function) -> Result<Value> {
    let mut output = OutputBuffer::new(args.meter);
    for chunk in args.bytes(1)?.rchunks(CHUNK_BYTES) {
        let start = output.bytes.len();
        output.push(chunk)?;
        output.bytes[start..].reverse();
    }
    output.finish(args.lua)
}

/// Replaces `string.format`. It copies long strings itself, and passes the other directives to the
/// original, one at a time.
fn format(args: &LuaArgs, original: &Function) -> Result<Value> {
    let template = args.bytes(1)?;
    let mut output = OutputBuffer::new(args.meter);
    let mut rest = &template[..];
    let mut number = 1;
    while let Some(start) = memchr::memchr(b'%', rest) {
        output.push(&rest[..start])?;
        rest = &rest[start..];
        if let Some(after) = rest.strip_prefix(b"%%") {
            output.push(b"%")?;
            rest = after;
            continue;
        }
        number += 1;
        if number > args.count() {
            return Err(LibraryError::argument(number, "no value"));
        }
        let is_modifier = |byte: &&u8| b"-+ #.0123456789".contains(byte);
        let modifiers = rest[1..].iter().take(MODIFIERS_MAX).take_while(is_modifier);
        let (directive, after) = rest.split_at(rest.len().min(modifiers.count() + 2));
        rest = after;
        args.meter.spend(VALUE_STEPS)?;
        let apply = |value: Value| -> Result<LuaString> {
            let formatted = original.call((LuaString::wrap(directive), value));
            formatted.map_err(raised_by_original)
        };
        // This raises the error of a malformed directive.
        apply(Value::Number(0.0))?;
        let text = match directive.last() {
            Some(b'q') => {
                push_quoted(&mut output, &args.bytes(number)?)?;
                continue;
            }
            Some(b's') => {
                let text = args.string(number)?;
                if text.as_bytes().len() >= VERBATIM_BYTES && !directive.contains(&b'.') {
                    text
                } else {
                    apply(Value::String(text))?
                }
            }
            _ => apply(Value::Number(args.number(number)?))?,
        };
        output.push(&text.as_bytes())?;
    }
    output.push(rest)?;
    output.finish(args.lua)
}

fn push_quoted(output: &mut OutputBuffer, text: &[u8]) -> Result {
    output.push(b"\"")?;
    for &byte in text {
        match byte {
            b'"' | b'\\' | b'\n' => output.push(&[b'\\', byte]),
            b'\r' => output.push(b"\\r"),
            0 => output.push(b"\\000"),
            _ => output.push(&[byte]),
        }?;
    }
    output.push(b"\"")
}

/// Takes off the traceback that mlua adds to an error.
fn raised_by_original(error: mlua::Error) -> LibraryError {
    match error {
        mlua::Error::RuntimeError(text) => {
            LibraryError::new(text.lines().next().unwrap_or_default())
        }
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::TestSandbox;

    /// The last argument makes each call a large one. Most of the functions ignore it.
    #[test]
    fn large_calls_behave_as_the_originals() {
        let ours = TestSandbox::new();
        let original = TestSandbox::without_libraries();
        for call in [
            "math.max(1, '7', 3,",
            "math.min(9, '7', 8,",
            "math.max(1, 'x',",
            "string.char(65, '66',",
            "string.lower('AbC\\0\\200',",
            "string.upper(1e100,",
            "string.upper({},",
            "string.reverse('abc',",
            "string.format('100%% %5d|%-5s|%.2f|%x|%c', '3', 'ab', 1.005, 255, 65,",
            "string.format('%q %s %5.3s', 'a\\0\\r\\n\"\\\\', 'a\\0b',",
            "string.format('%s|%5s', ('a\\0'):rep(50), ('b\\0'):rep(49),",
            "string.format('%d %d',",
            "string.format('%d', {},",
            "string.format('%s', {},",
            "string.format('%y',",
            "string.format('%',",
            "string.format('%123d',",
            "string.format('%--------------------d',",
            "('%d %d'):format('x',",
        ] {
            let call = format!("{call} ('0'):rep(3e5) .. 5)");
            assert_eq!(ours.outcome(&call), original.outcome(&call), "{call}");
        }
    }

    #[test]
    fn strings_of_several_chunks_are_converted_whole() {
        let outcome = TestSandbox::new().outcome(
            "('aBc'):rep(1e5):upper() == ('ABC'):rep(1e5), \
             ('aBc'):rep(1e5):lower() == ('abc'):rep(1e5), \
             ('aBc'):rep(1e5):reverse() == ('cBa'):rep(1e5)",
        );
        assert_eq!(outcome, "true true true");
    }
}
