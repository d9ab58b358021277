//! The client's errors are told apart by code, also while they pass through redis-rs.

use std::fmt;

use redis::{RedisError, ServerError, make_extension_error};

/// This result has the client's [`Error`] by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const OUTCOME_UNKNOWN: &str = "OUTCOMEUNKNOWN";
pub(crate) const RESYNC: &str = "RESYNC";
const UNAVAILABLE: &str = "UNAVAILABLE";

/// A call fails with one of these errors. An error that was a reply holds the server's text.
///
/// The methods of redis-rs return a [`RedisError`], which `?` or `Error::from` converts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The key holds another type.
    WrongType(String),
    /// The stored version differs from the version that the caller gave.
    VersionMismatch(String),
    /// The command was refused, because too few replicas are available.
    NoReplicas(String),
    /// The write has run, but too few replicas confirmed it in time. A failover can undo it.
    Unconfirmed(String),
    /// The keys are in several slots. The command was not sent.
    CrossSlot(String),
    /// The server replied with any other error.
    Server(String),
    /// The connection failed after the command was sent. It may have run, and was not resent.
    OutcomeUnknown(String),
    /// No server was found to send the command to. It has not run.
    Unavailable(String),
    /// Others held the lease for all the time that the caller would wait.
    NotAcquired,
    /// The lease ended before its holder gave it up.
    LeaseLost,
    /// Another attempt at this request is under way.
    InProgress,
    /// The key has been used for a request with another fingerprint.
    Conflict,
    /// The work returned this result, but the server may not have stored it, so it may run again.
    ClaimLost(Vec<u8>),
    /// The changes after the position are gone. Start again from a snapshot.
    Resync(String),
    /// A URL or a position is malformed.
    Invalid(String),
    /// redis-rs failed, for example on a reply that does not convert to the type asked for.
    Driver(RedisError),
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let first_in_pipeline = error.clone().into_server_errors();
        let reply = first_in_pipeline.and_then(|all| all.first().map(|(_, reply)| reply.clone()));
        let Some(reply) = reply.or_else(|| ServerError::try_from(error.clone()).ok()) else {
            return Self::Driver(error);
        };
        let (code, detail) = (reply.code(), reply.details().unwrap_or_default());
        let text = format!("{code} {detail}");
        match code {
            OUTCOME_UNKNOWN => Self::OutcomeUnknown(detail.into()),
            UNAVAILABLE => Self::Unavailable(detail.into()),
            RESYNC => Self::Resync(detail.into()),
            "WRONGTYPE" => Self::WrongType(text),
            "CROSSSLOT" => Self::CrossSlot(text),
            "ERR" if detail.starts_with("version mismatch") => Self::VersionMismatch(text),
            "NOREPLICAS" if detail.starts_with("Too few replicas have") => Self::Unconfirmed(text),
            "NOREPLICAS" => Self::NoReplicas(text),
            _ => Self::Server(text),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WrongType(text)
            | Self::VersionMismatch(text)
            | Self::NoReplicas(text)
            | Self::Unconfirmed(text)
            | Self::CrossSlot(text)
            | Self::Server(text)
            | Self::OutcomeUnknown(text)
            | Self::Unavailable(text)
            | Self::Resync(text)
            | Self::Invalid(text) => text,
            Self::NotAcquired => "the lease is held by others",
            Self::LeaseLost => "the lease ended before it was released",
            Self::InProgress => "another attempt at this request is under way",
            Self::Conflict => "the key has been used for another request",
            Self::ClaimLost(_) => "the work is done, but its result may not be stored",
            Self::Driver(error) => return error.fmt(f),
        })
    }
}

impl std::error::Error for Error {}

pub(crate) fn coded(code: &str, detail: impl fmt::Display) -> RedisError {
    make_extension_error(code.into(), Some(detail.to_string()))
}

pub(crate) fn outcome_unknown(cause: RedisError) -> RedisError {
    let cause = Error::from(cause);
    coded(
        OUTCOME_UNKNOWN,
        format_args!("the command may or may not have run. {cause}"),
    )
}

pub(crate) fn unavailable(why: impl fmt::Display) -> RedisError {
    coded(UNAVAILABLE, why)
}

/// Reports a failure to connect as `Unavailable`. An error reply is returned unchanged.
pub(crate) fn unsent(cause: RedisError) -> RedisError {
    match cause.code() {
        Some(_) => cause,
        None => unavailable(cause),
    }
}

pub(crate) fn cross_slot() -> RedisError {
    coded("CROSSSLOT", "Keys in request don't hash to the same slot")
}

/// Returns whether an error is the server's reply, and not a failure to reach the server.
pub(crate) fn is_reply(error: &RedisError) -> bool {
    !matches!(error.code(), None | Some(OUTCOME_UNKNOWN | UNAVAILABLE))
}
