//! A failed request is reduced to its cause and whether another attempt can help. The library's own
//! messages are not shown, because they quote URLs and replies that can hold credentials.

use std::error::Error;
use std::io::{self, ErrorKind};

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};

/// A failure is an I/O error that several threads can receive.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind, failure.message)
    }
}

impl From<&io::Error> for Failure {
    fn from(error: &io::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub fn no_conditional_writes() -> Self {
        let message = "the store does not honour conditional writes (If-Match and If-None-Match), \
                       which keep a second writer out. Use a newer release of it, or another store";
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn is_transient(&self) -> bool {
        [ErrorKind::TimedOut, ErrorKind::NotConnected].contains(&self.kind)
    }

    /// Classifies an error. A condition that did not hold has the kind `AlreadyExists`.
    /// `has_had_credentials` says that credentials were found for an earlier request.
    pub fn of(error: &object_store::Error, has_had_credentials: bool) -> Self {
        let first: &(dyn Error + 'static) = error;
        let chain = Vec::from_iter(std::iter::successors(Some(first), |&error| error.source()));
        let request = chain.iter().find_map(|it| it.downcast_ref::<RetryError>());
        let transport = chain.iter().find_map(|it| it.downcast_ref::<HttpError>());
        let root_cause = chain[chain.len() - 1].to_string();
        let text = error.to_string();

        if !has_had_credentials && text.contains("/latest/api/token") {
            let message = "no credentials were found. \
                           Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            return Self::new(ErrorKind::PermissionDenied, message);
        }
        if let Some(request) = request
            && let Some(status) = request.status()
        {
            return Self::of_reply(status.as_u16(), error_code(request.body().unwrap_or("")));
        }
        match transport.map(HttpError::kind) {
            Some(HttpErrorKind::InvalidRequest) => Self::new(
                ErrorKind::InvalidInput,
                "no valid request can be made. Check AWS_ENDPOINT_URL and the credentials",
            ),
            Some(HttpErrorKind::Timeout) => {
                Self::new(ErrorKind::TimedOut, "the store did not answer in time")
            }
            Some(_) if root_cause.contains("certificate") => Self::new(
                ErrorKind::Other,
                format!("the store is not trusted: {root_cause}"),
            ),
            Some(_) => Self::new(
                ErrorKind::NotConnected,
                format!("the connection to the store failed: {root_cause}"),
            ),
            None if text.contains("redirect") => Self::of_reply(301, ""),
            None => Self::new(
                ErrorKind::Other,
                "the reply is not what S3 would send. Check AWS_ENDPOINT_URL",
            ),
        }
    }

    fn of_reply(status: u16, code: &str) -> Self {
        use ErrorKind::{
            AlreadyExists, InvalidFilename, InvalidInput, NotConnected, NotFound, Other,
            PermissionDenied, TimedOut,
        };
        let (kind, cause) = match (status, code) {
            (_, "NoSuchBucket") => (InvalidFilename, "the bucket does not exist"),
            (_, "InvalidBucketName") => (InvalidFilename, "the bucket's name is not valid"),
            (_, "InvalidAccessKeyId") => (
                PermissionDenied,
                "the store does not know the key in AWS_ACCESS_KEY_ID",
            ),
            (_, "SignatureDoesNotMatch") => (
                PermissionDenied,
                "the store rejects the secret in AWS_SECRET_ACCESS_KEY",
            ),
            (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId") => (
                PermissionDenied,
                "the token in AWS_SESSION_TOKEN is wrong or has expired",
            ),
            (_, "RequestTimeTooSkewed") => (Other, "this machine's clock is far from the store's"),
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => (
                InvalidInput,
                "the bucket is in another region. Set AWS_REGION",
            ),
            (401 | 403, _) => (
                PermissionDenied,
                "the credentials lack the right to do that",
            ),
            (404, _) => (NotFound, "the object does not exist"),
            (304 | 412, _) => (AlreadyExists, "another object is there"),
            (408, _) | (_, "RequestTimeout") => (TimedOut, "the store timed out"),
            (429, _) | (_, "SlowDown" | "SlowDownRead" | "SlowDownWrite") => {
                (NotConnected, "the store is throttling requests")
            }
            (_, "BadDigest" | "XAmzContentChecksumMismatch" | "XAmzContentSHA256Mismatch") => {
                (NotConnected, "the upload was damaged on its way")
            }
            (501, _) => (ErrorKind::Unsupported, "the store does not implement that"),
            (507, _) => (ErrorKind::StorageFull, "the store is full"),
            (500.., _)
            | (_, "InternalError" | "ServiceUnavailable" | "IncompleteBody")
            | (_, "ConditionalRequestConflict" | "OperationAborted") => {
                (NotConnected, "the store is unavailable")
            }
            _ => (Other, "the store refuses the request"),
        };
        let reply = format!("HTTP {status} {code}");
        Self::new(kind, format!("{cause} ({})", reply.trim_end()))
    }
}

/// Returns the code of an S3 error reply. The rest of the reply can quote the credentials.
fn error_code(body: &str) -> &str {
    let code = body
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split_once('<'));
    code.map_or("", |(code, _)| code)
}
