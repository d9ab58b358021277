//! The `cjson` library reads and writes JSON whose strings are any bytes, and whose numbers are
//! those of C.

mod decode;
mod encode;
mod number;
mod settings;
mod tokens;

use mlua::{Lua, Table, Value};

use super::args::LuaArgs;
use super::binder::Binder;
use super::error::{LibraryError, Result};
use settings::CjsonSettings;
pub use settings::SharedSettings;

type Conversion = fn(&LuaArgs, CjsonSettings) -> Result<Value>;

pub fn library(lua: &Lua, binder: &Binder, settings: &SharedSettings) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    let conversions: [(_, Conversion); 2] =
        [("encode", encode::encode), ("decode", decode::decode)];
    for (name, convert) in conversions {
        let settings = settings.clone();
        binder.add(lua, &library, name, move |args| match args.count() {
            1 => convert(args, settings.get()),
            _ => Err(LibraryError::argument(1, "expected 1 argument")),
        })?;
    }
    settings::add_functions(lua, binder, &library, settings)?;
    let own_binder = binder.clone();
    binder.add(lua, &library, "new", move |args| {
        let copy = self::library(args.lua, &own_binder, &SharedSettings::default())?;
        Ok(Value::Table(copy))
    })?;
    library.raw_set("null", Value::NULL)?;
    library.raw_set("_NAME", "cjson")?;
    library.raw_set("_VERSION", "2.1.0")?;
    Ok(library)
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("../cases/cjson.txt"));
    }
}
