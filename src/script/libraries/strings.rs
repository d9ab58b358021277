//! This module replaces the functions of `string` whose originals can overflow the stack or run for
//! very long.

use std::ops::Range;

use mlua::{Lua, MultiValue, Table, Value};

use super::args::{LuaArgs, is_true, type_name, until_nul};
use super::binder::Binder;
use super::error::{CHUNK_NAME, LibraryError, Result};
use super::limits::{OutputBuffer, check_output_len};
use super::pattern::{Capture, Matcher};

pub fn replace(lua: &Lua, binder: &Binder) -> mlua::Result<()> {
    let library: Table = lua.globals().get("string")?;
    binder.add(lua, &library, "find", find)?;
    binder.add(lua, &library, "match", first_match)?;
    binder.add(lua, &library, "rep", rep)?;
    binder.add(lua, &library, "dump", dump)?;
    let chunk = lua.load(include_str!("strings.lua"));
    chunk.set_name(CHUNK_NAME).call((
        binder.function(lua, "gmatch", start_gmatch)?,
        binder.function(lua, "gsub", start_gsub)?,
        binder.function(lua, "gmatch", next_match)?,
        binder.function(lua, "gsub", next_replacement)?,
        binder.function(lua, "gsub", as_replacement)?,
    ))
}

fn rep(args: &LuaArgs) -> Result<Value> {
    let text = args.bytes(1)?;
    let count = (args.integer(2)? as i32).max(0) as usize;
    let len = text.len().saturating_mul(count);
    check_output_len(len)?;
    args.meter.spend(len)?;
    let count = if text.is_empty() { 0 } else { count };
    Ok(Value::String(args.lua.create_string(text.repeat(count))?))
}

/// Replaces `string.dump`, because the original interns its result in pieces, which can be made to
/// collide.
fn dump(args: &LuaArgs) -> Result<Value> {
    let function = args.get(1).as_function();
    let function = function.ok_or_else(|| args.expected(1, "function"))?;
    if function.info().what == "C" {
        return Err(LibraryError::new("unable to dump given function"));
    }
    Ok(Value::String(args.lua.create_string(function.dump(false))?))
}

fn find(args: &LuaArgs) -> Result<MultiValue> {
    let subject = args.bytes(1)?;
    let pattern = args.bytes(2)?;
    let from = start_offset(args, subject.len())?;
    if is_true(args.get(4)) || is_plain(&pattern) {
        let skipped = memchr::memmem::find(&subject[from..], &pattern);
        args.meter
            .spend(skipped.unwrap_or(subject.len() - from) + pattern.len())?;
        let span = |skipped| numbers([from + skipped + 1, from + skipped + pattern.len()]);
        return Ok(skipped.map_or_else(nil, span));
    }
    let mut matcher = Matcher::new(&subject, &pattern, true, args.meter)?;
    let Some(found) = matcher.find(from)? else {
        return Ok(nil());
    };
    let span = numbers([found.start + 1, found.end]);
    with_captures(span, args, &matcher, &found, matcher.capture_count())
}

/// Returns whether a pattern has no special character. The test is quick even for a very long
/// pattern.
fn is_plain(pattern: &[u8]) -> bool {
    let pattern = until_nul(pattern);
    [b"^$*", b"+?.", b"([%", b"---"]
        .iter()
        .all(|&&[first, second, third]| memchr::memchr3(first, second, third, pattern).is_none())
}

fn first_match(args: &LuaArgs) -> Result<MultiValue> {
    let subject = args.bytes(1)?;
    let pattern = args.bytes(2)?;
    let mut matcher = Matcher::new(&subject, &pattern, true, args.meter)?;
    let Some(found) = matcher.find(start_offset(args, subject.len())?)? else {
        return Ok(nil());
    };
    with_captures(
        numbers([]),
        args,
        &matcher,
        &found,
        matcher.capture_count().max(1),
    )
}

fn start_offset(args: &LuaArgs, len: usize) -> Result<usize> {
    let offset = match args.integer_or(3, 1)? {
        from_end @ ..0 => from_end + len as i64,
        position => position - 1,
    };
    Ok(offset.clamp(0, len as i64) as usize)
}

fn start_gmatch(args: &LuaArgs) -> Result<(Value, Value)> {
    Ok((
        Value::String(args.string(1)?),
        Value::String(args.string(2)?),
    ))
}

/// Takes a subject, a pattern and an offset. Returns the next offset and the captures, or nothing
/// if there is no match.
fn next_match(args: &LuaArgs) -> Result<MultiValue> {
    let subject = args.bytes(1)?;
    let pattern = args.bytes(2)?;
    let mut matcher = Matcher::new(&subject, &pattern, false, args.meter)?;
    let Some(found) = matcher.find(args.integer(3)? as usize)? else {
        return Ok(MultiValue::new());
    };
    let resume = numbers([matcher.resume_after(&found)]);
    with_captures(
        resume,
        args,
        &matcher,
        &found,
        matcher.capture_count().max(1),
    )
}

/// Takes a subject, a pattern, an offset, and whether the replacement is a table. Returns the next
/// offset, the span of the match and the captures, of which a table needs only the first. Returns
/// nothing if there is no match.
fn next_replacement(args: &LuaArgs) -> Result<MultiValue> {
    let subject = args.bytes(1)?;
    let pattern = args.bytes(2)?;
    let mut matcher = Matcher::new(&subject, &pattern, true, args.meter)?;
    let Some(found) = matcher.find(args.integer(3)? as usize)? else {
        return Ok(MultiValue::new());
    };
    let offsets = numbers([matcher.resume_after(&found), found.start, found.end]);
    let count = if is_true(args.get(4)) {
        1
    } else {
        matcher.capture_count().max(1)
    };
    with_captures(offsets, args, &matcher, &found, count)
}

fn as_replacement(args: &LuaArgs) -> Result<Value> {
    match type_name(args.get(1)) {
        "number" => Ok(args.get(1).clone()),
        kind => Err(LibraryError::new(format!(
            "invalid replacement value (a {kind})"
        ))),
    }
}

/// Returns the results of `gsub` if the replacement is a string. Otherwise it returns the subject,
/// the most matches to replace, and the pattern, for the loop in `strings.lua`.
fn start_gsub(args: &LuaArgs) -> Result<(Value, i32, Value)> {
    let subject = args.string(1)?;
    let pattern = args.string(2)?;
    let limit = args.integer_or(4, i32::MAX.into())? as i32;
    let template = match type_name(args.get(3)) {
        "string" | "number" => args.bytes(3)?,
        "table" | "function" => return Ok((Value::String(subject), limit, Value::String(pattern))),
        _ => return Err(LibraryError::argument(3, "string/function/table expected")),
    };
    let subject = subject.as_bytes();
    let pattern = pattern.as_bytes();
    let mut matcher = Matcher::new(&subject, &pattern, true, args.meter)?;
    let mut output = OutputBuffer::new(args.meter);
    let mut count = 0;
    let mut from = 0;
    let mut copied = 0;
    while count < limit
        && let Some(found) = matcher.find(from)?
    {
        output.push(&subject[copied..found.start])?;
        let mut rest = &template[..];
        while let Some(index) = memchr::memchr(b'%', rest) {
            output.push(&rest[..index])?;
            // Lua takes a `%` at the end to escape the terminator of the string.
            match rest.get(index + 1).copied().unwrap_or(0) {
                b'0' => output.push(&subject[found.clone()]),
                digit @ b'1'..=b'9' => match matcher.capture((digit - b'1').into(), &found)? {
                    Capture::Text(text) => output.push(text),
                    Capture::Position(at) => output.push(itoa::Buffer::new().format(at).as_bytes()),
                },
                literal => output.push(&[literal]),
            }?;
            rest = rest.get(index + 2..).unwrap_or_default();
        }
        output.push(rest)?;
        count += 1;
        from = matcher.resume_after(&found);
        copied = found.end;
    }
    output.push(&subject[copied..])?;
    Ok((output.finish(args.lua)?, count, Value::Nil))
}

fn with_captures(
    mut results: MultiValue,
    args: &LuaArgs,
    matcher: &Matcher,
    found: &Range<usize>,
    count: usize,
) -> Result<MultiValue> {
    for index in 0..count {
        results.push_back(match matcher.capture(index, found)? {
            Capture::Text(text) => {
                args.meter.spend(text.len())?;
                Value::String(args.lua.create_string(text)?)
            }
            Capture::Position(position) => Value::Number(position as f64),
        });
    }
    Ok(results)
}

fn numbers<const N: usize>(numbers: [usize; N]) -> MultiValue {
    numbers
        .map(|number| Value::Number(number as f64))
        .into_iter()
        .collect()
}

fn nil() -> MultiValue {
    MultiValue::from_iter([Value::Nil])
}

#[cfg(test)]
mod tests {
    use super::super::testing::{TestSandbox, check};

    #[test]
    fn behaves_as_in_redis() {
        check(include_str!("cases/string.txt"));
    }

    #[test]
    fn random_patterns_match_as_in_lua() {
        const ITEMS: &str = "a a a b b . . %a %d %S %z %% %. [ab] [^a] [a-c] [%d-] []] [a-%%] %b() \
            %baa %f[a] %f[%z] %1 %2 (a) (.-) (a*) (.?) () ( ) * * + + - - ? ? ^ $ % [ ] %b %f \\0 1";
        const LETTERS: &str = "a a a a b b c 1 ( ) ] % . ^ $ - \\0 \\11 \\200";
        const CALLS: &str = "find(s,p) find(s,p,i) find(s,p,i,1) match(s,p) match(s,p,i) \
            gsub(s,p,'<%0%%>') gsub(s,p,'%1',i) gsub(s,p,'%2%') gsub(s,p,{a='x',b=false,c={},7}) \
            gsub(s,p,function(...)return(show{...})end,i)";
        let ours = TestSandbox::new();
        let original = TestSandbox::without_libraries();
        let mut random = fastrand::Rng::with_seed(1);
        let mut some = |words: &str, count: std::ops::Range<usize>| -> String {
            let words: Vec<_> = words.split(' ').collect();
            (0..random.usize(count))
                .map(|_| words[random.usize(..words.len())])
                .collect()
        };
        for _ in 0..10_000 {
            let subject = some(LETTERS, 0..10);
            let pattern = some(ITEMS, 0..6);
            let index = some("-20 -3 -1 0 1 2 3 9 20", 1..2);
            let values = format!("'{subject}', '{pattern}', {index}").replace("\\01", "\\0001");
            let values = values.replace("\\111", "\\0111");
            for call in [
                format!("string.{}", some(CALLS, 1..2)),
                "matches(s,p)".into(),
            ] {
                let case = format!("(function(s, p, i) return all({call}) end)({values})");
                assert_eq!(ours.outcome(&case), original.outcome(&case), "{case}");
            }
        }
    }
}
