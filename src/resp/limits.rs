//! Request limits bound the memory that one request of a client can take.

/// The most that one request may take on the wire.
pub const REQUEST_BYTES_MAX: usize = 1 << 30;
const WORDS_MAX: usize = 16 << 20;

/// The most that a request may take before login. It is enough for `HELLO` with all its options.
const LOGIN_BYTES_MAX: usize = 4 << 10;
const LOGIN_WORDS_MAX: usize = 10;
const LOGIN_WORD_BYTES_MAX: usize = 16 << 10;

/// These are the limits under which one connection's requests are parsed.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    pub(super) words: usize,
    pub(super) word_bytes: usize,
    pub(super) request_bytes: usize,
    /// After login, a word that is too long only fails its request, and a request that is too large
    /// ends the connection. Before login it is the other way round.
    pub(super) is_logged_in: bool,
}

impl RequestLimits {
    /// Returns the limits for a client that has not logged in. They leave room for `password`,
    /// however long it is.
    pub fn before_login(password: Option<&str>) -> Self {
        Self {
            words: LOGIN_WORDS_MAX,
            word_bytes: LOGIN_WORD_BYTES_MAX,
            request_bytes: LOGIN_BYTES_MAX + password.map_or(0, str::len),
            is_logged_in: false,
        }
    }

    /// Returns the limits for a client that has logged in.
    pub fn with_word_bytes(word_bytes: usize) -> Self {
        Self {
            words: WORDS_MAX,
            word_bytes,
            request_bytes: REQUEST_BYTES_MAX,
            is_logged_in: true,
        }
    }

    pub fn and_request_bytes(self, request_bytes: usize) -> Self {
        Self {
            request_bytes,
            ..self
        }
    }
}
