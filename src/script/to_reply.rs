//! A script's result becomes the same reply as it does in Redis.

use mlua::{LuaString, Table, Value};

use super::raise::raise;
use super::watchdog::CheckTime;
use crate::commands::CommandError;
use crate::resp::{Protocol, Reply};

const DEPTH_MAX: usize = 200;

struct ResultWriter<'w> {
    /// The protocol that the script has chosen with `redis.setresp`, which decides what its
    /// booleans mean.
    script_protocol: Protocol,
    check_time: &'w CheckTime,
    reply: &'w mut Reply,
}

pub fn write(
    value: Value,
    script_protocol: Protocol,
    check_time: &CheckTime,
    reply: &mut Reply,
) -> mlua::Result<()> {
    let mut writer = ResultWriter {
        script_protocol,
        check_time,
        reply,
    };
    writer.value(value, 0)
}

fn one_line(text: &LuaString) -> String {
    text.to_string_lossy().replace(['\r', '\n'], " ")
}

impl ResultWriter<'_> {
    fn value(&mut self, value: Value, depth: usize) -> mlua::Result<()> {
        // Tables that share their parts can make a reply of any size from little memory.
        (self.check_time)()?;
        match value {
            Value::String(text) => self.reply.bulk(text.as_bytes()),
            Value::Integer(number) => self.reply.integer(number),
            Value::Number(number) => self.reply.integer(number as i64),
            Value::Boolean(truth) if self.script_protocol == Protocol::Resp3 => {
                self.reply.boolean(truth)
            }
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table(_) if depth == DEPTH_MAX => {
                let text = format!("ERR the script's reply is nested more than {DEPTH_MAX} deep");
                return Err(raise(CommandError::new(text)));
            }
            Value::Table(table) => self.table(&table, depth + 1)?,
            _ => self.reply.null(),
        }
        if self.reply.overflowed() {
            Err(raise(CommandError::reply_too_large(self.reply)))
        } else {
            Ok(())
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> mlua::Result<()> {
        if let Value::String(text) = table.raw_get("err")? {
            self.reply.error(&one_line(&text));
        } else if let Value::String(text) = table.raw_get("ok")? {
            self.reply.simple(&one_line(&text));
        } else if let Some(number) = double_of(table.raw_get("double")?) {
            self.reply.double(number);
        } else if let Value::String(digits) = table.raw_get("big_number")? {
            self.reply.big_number(&one_line(&digits));
        } else if let Value::Table(parts) = table.raw_get("verbatim_string")?
            && let (Value::String(format), Value::String(text)) =
                (parts.raw_get("format")?, parts.raw_get("string")?)
        {
            self.reply.verbatim(&format.as_bytes(), &text.as_bytes());
        } else if let Value::Table(map) = table.raw_get("map")? {
            let count = self.count(map.pairs::<Value, Value>())?;
            self.reply.map(count);
            // `for_each` would hold one of Lua's 200 nested C calls at each level.
            for pair in map.pairs() {
                let (key, value) = pair?;
                self.value(key, depth)?;
                self.value(value, depth)?;
            }
        } else if let Value::Table(set) = table.raw_get("set")? {
            let count = self.count(set.pairs::<Value, Value>())?;
            self.reply.set(count);
            for pair in set.pairs::<Value, Value>() {
                self.value(pair?.0, depth)?;
            }
        } else {
            let count = self.count(table.sequence_values::<Value>())?;
            self.reply.array(count);
            for item in table.sequence_values() {
                self.value(item?, depth)?;
            }
        }
        Ok(())
    }

    fn count<T>(&self, mut items: impl Iterator<Item = mlua::Result<T>>) -> mlua::Result<usize> {
        items.try_fold(0, |count, item| {
            item?;
            (self.check_time)().map(|()| count + 1)
        })
    }
}

fn double_of(value: Value) -> Option<f64> {
    value
        .as_number()
        .or(value.as_integer().map(|number| number as f64))
}
