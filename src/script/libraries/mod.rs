//! Scripts have Redis's libraries besides Lua's own, and bounded versions of some standard
//! functions.

mod args;
mod binder;
mod bit;
mod cjson;
mod cmsgpack;
mod error;
mod install;
mod large;
mod limits;
mod pattern;
mod strings;
mod structs;
mod tables;
#[cfg(test)]
mod testing;
mod time_checks;

pub use args::until_nul;
pub use install::{Libraries, install};
pub use limits::decoding;
