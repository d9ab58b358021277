//! The `cmsgpack` library reads and writes MessagePack, without its binary and extension types.

mod pack;
mod unpack;

use mlua::{Lua, Table};

use super::binder::Binder;

pub fn library(lua: &Lua, binder: &Binder) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    binder.add(lua, &library, "pack", pack::pack)?;
    binder.add(lua, &library, "unpack", |args| {
        unpack::unpack(args, &args.bytes(1)?, 0, 0)
    })?;
    binder.add(lua, &library, "unpack_one", |args| {
        unpack::unpack(args, &args.bytes(1)?, 1, args.integer_or(2, 0)? as i32)
    })?;
    binder.add(lua, &library, "unpack_limit", |args| {
        let input = args.bytes(1)?;
        let limit = args.integer(2)? as i32;
        unpack::unpack(args, &input, limit, args.integer_or(3, 0)? as i32)
    })?;
    library.raw_set("_NAME", "cmsgpack")?;
    library.raw_set("_VERSION", "lua-cmsgpack 0.4.0")?;
    Ok(library)
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("../cases/cmsgpack.txt"));
    }
}
