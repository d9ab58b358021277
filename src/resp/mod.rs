//! This is Redis's wire protocol, RESP2 and RESP3: the parser of requests, the writer of replies,
//! and the budget for their buffers. Nothing here knows about keys.

mod budget;
mod error;
mod inline;
mod limits;
mod number;
mod parser;
mod quoting;
mod reader;
mod reply;
mod request;

pub use budget::{BufferAccount, BufferBudget, BufferKind, Charge, listed_bytes};
pub use error::ProtocolError;
pub use limits::{REQUEST_BYTES_MAX, RequestLimits};
pub use number::{format_f64, parse_f64, parse_i64};
pub use parser::{Parsed, Parser};
pub use quoting::{REDACTED, announces_password, excerpt, holds_password, quotable};
pub use reader::ReplyReader;
pub use reply::{Protocol, REPLY_BYTES_MAX, Reply};
pub use request::{OwnedRequest, Request, WordSpan};

/// The version of Redis whose commands Ruvio follows. Libraries pick their features by this number.
pub const REDIS_VERSION: &str = "7.4.0";
