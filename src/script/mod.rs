//! Lua.

mod libraries;
