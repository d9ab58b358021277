//! The parser cuts a connection's input into requests.

use super::error::ProtocolError;
use super::inline;
use super::limits::RequestLimits;
use super::number::parse_i64;
use super::request::WordSpan;

/// A string that is announced as longer than this is a protocol error, and not merely a value that
/// is too large.
const BULK_BYTES_MAX: usize = 512 << 20;
const INLINE_BYTES_MAX: usize = 64 << 10;
/// A header line is at most a type byte, a sign, 19 digits and the line end.
const HEADER_BYTES_MAX: usize = 23;

/// This is the outcome of one call of [`Parser::next`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A request, whose words are the spans that were added last.
    Request { words: usize },
    /// A request has announced more than the limit. Its bytes are dropped as they arrive.
    Oversized,
    /// More input is needed.
    Incomplete,
}

/// The parser is incremental: it keeps its position when the input ends in the middle of a request.
#[derive(Default)]
pub struct Parser {
    /// The first byte that has not been looked at.
    position: usize,
    /// Where the unfinished request starts.
    request_start: usize,
    words_read: usize,
    words_left: usize,
    /// While an oversized request is being dropped, the number of bytes left of its current word.
    dropping: Option<usize>,
}

impl Parser {
    /// Parses the next request. `buffer` must be the buffer of the last call, with any new input
    /// appended.
    #[inline]
    pub fn next(
        &mut self,
        buffer: &mut [u8],
        spans: &mut Vec<WordSpan>,
        limits: RequestLimits,
    ) -> Result<Parsed, ProtocolError> {
        if self.dropping.is_some() && !self.drop_rest(buffer)? {
            return Ok(Parsed::Incomplete);
        }
        if self.words_left == 0
            && let Some(words) = self.parse_fast_path(buffer, spans, limits)
        {
            return Ok(Parsed::Request { words });
        }
        self.parse_general(buffer, spans, limits)
    }

    /// Parses a whole, valid request of a few short words, and returns their number. Any other
    /// input is left untouched.
    #[inline]
    fn parse_fast_path(
        &mut self,
        buffer: &[u8],
        spans: &mut Vec<WordSpan>,
        limits: RequestLimits,
    ) -> Option<usize> {
        let (words, mut rest) = short_header(b'*', buffer.get(self.position..)?)?;
        let spans_before = spans.len();
        let mut take_word = || {
            let (len, word) =
                short_header(b'$', rest).filter(|(len, _)| *len <= limits.word_bytes)?;
            rest = word.get(len..)?.strip_prefix(b"\r\n")?;
            let start = buffer.len() - word.len();
            spans.push(WordSpan::new(start, start + len));
            Some(())
        };
        if words == 0 || words > limits.words || (0..words).try_for_each(|_| take_word()).is_none()
        {
            spans.truncate(spans_before);
            return None;
        }
        self.position = buffer.len() - rest.len();
        self.request_start = self.position;
        Some(words)
    }

    /// Parses any input, and continues a request that an earlier call left unfinished.
    #[inline(never)]
    fn parse_general(
        &mut self,
        buffer: &mut [u8],
        spans: &mut Vec<WordSpan>,
        limits: RequestLimits,
    ) -> Result<Parsed, ProtocolError> {
        while self.words_left == 0 {
            self.request_start = self.position;
            match buffer.get(self.position) {
                None => return Ok(Parsed::Incomplete),
                Some(b'*') => {}
                Some(_) => match self.parse_inline(buffer, spans, limits)? {
                    Parsed::Request { words: 0 } => continue,
                    parsed => return Ok(parsed),
                },
            }
            let Some((count, end)) = header(buffer, self.position, ProtocolError::WordCount)?
            else {
                return Ok(Parsed::Incomplete);
            };
            if count > limits.words as i64 {
                return Err(ProtocolError::WordCount);
            }
            self.position = end;
            self.words_left = count.max(0) as usize;
        }
        while self.words_left > 0 {
            let Some((len, start)) = bulk_header(buffer, self.position)? else {
                return Ok(Parsed::Incomplete);
            };
            let end = start + len;
            let is_too_large = end - self.request_start > limits.request_bytes;
            if len > limits.word_bytes || is_too_large {
                match (len > limits.word_bytes, limits.is_logged_in) {
                    (true, false) => return Err(ProtocolError::WordLength),
                    (false, true) => {
                        return Err(ProtocolError::RequestTooLarge(limits.request_bytes));
                    }
                    _ => {}
                }
                spans.truncate(spans.len() - std::mem::take(&mut self.words_read));
                self.request_start = self.position;
                self.dropping = Some(0);
                return Ok(Parsed::Oversized);
            }
            match buffer.get(end..end + 2) {
                None => return Ok(Parsed::Incomplete),
                Some(b"\r\n") => spans.push(WordSpan::new(start, end)),
                Some(_) => return Err(ProtocolError::Unterminated),
            }
            self.position = end + 2;
            self.words_read += 1;
            self.words_left -= 1;
        }
        self.request_start = self.position;
        Ok(Parsed::Request {
            words: std::mem::take(&mut self.words_read),
        })
    }

    /// Forgets the finished requests, and returns how many bytes to remove from the buffer's front.
    pub fn release(&mut self, spans: &mut Vec<WordSpan>) -> usize {
        let finished = std::mem::take(&mut self.request_start);
        if finished > 0 {
            // An unfinished request is parsed again, but only once, since it then starts the
            // buffer.
            self.position = 0;
            self.words_read = 0;
            if self.dropping.is_none() {
                self.words_left = 0;
            }
            spans.clear();
        }
        finished
    }

    fn parse_inline(
        &mut self,
        buffer: &mut [u8],
        spans: &mut Vec<WordSpan>,
        limits: RequestLimits,
    ) -> Result<Parsed, ProtocolError> {
        let rest = &buffer[self.position..];
        let len_max = INLINE_BYTES_MAX.min(limits.request_bytes);
        let Some(len) = memchr::memchr(b'\n', &rest[..rest.len().min(len_max)]) else {
            return if rest.len() < len_max {
                Ok(Parsed::Incomplete)
            } else {
                Err(ProtocolError::InlineTooLong)
            };
        };
        // A web page can make a browser post commands to a local port. Such a request starts with
        // one of these lines.
        let opening = rest.get(..5).unwrap_or_default();
        if opening.eq_ignore_ascii_case(b"post ") || opening.eq_ignore_ascii_case(b"host:") {
            return Err(ProtocolError::Http);
        }
        let spans_before = spans.len();
        inline::split(buffer, self.position..self.position + len, spans)?;
        self.position += len + 1;
        self.request_start = self.position;
        Ok(Parsed::Request {
            words: spans.len() - spans_before,
        })
    }

    /// Skips the rest of an oversized request, and returns whether the request has ended.
    #[cold]
    fn drop_rest(&mut self, buffer: &[u8]) -> Result<bool, ProtocolError> {
        while let Some(left) = self.dropping {
            let dropped = left.min(buffer.len() - self.position);
            self.position += dropped;
            self.request_start = self.position;
            self.dropping = Some(left - dropped);
            if dropped < left {
                break;
            } else if self.words_left == 0 {
                self.dropping = None;
            } else if let Some((len, start)) = bulk_header(buffer, self.position)? {
                self.position = start;
                self.dropping = Some(len + 2);
                self.words_left -= 1;
            } else {
                break;
            }
        }
        Ok(self.dropping.is_none())
    }
}

/// Returns the length in the `$` line at `at`, and where the line ends.
#[inline]
fn bulk_header(buffer: &[u8], at: usize) -> Result<Option<(usize, usize)>, ProtocolError> {
    match buffer.get(at) {
        None => return Ok(None),
        Some(b'$') => {}
        Some(other) => return Err(ProtocolError::NotBulk(*other)),
    }
    match header(buffer, at, ProtocolError::WordLength)? {
        Some((len, _)) if !(0..=BULK_BYTES_MAX as i64).contains(&len) => {
            Err(ProtocolError::WordLength)
        }
        found => Ok(found.map(|(len, end)| (len as usize, end))),
    }
}

/// Returns the number after the type byte at `at`, and where its line ends.
#[inline]
fn header(
    buffer: &[u8],
    at: usize,
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    if let Some((number, rest)) = short_header(buffer[at], &buffer[at..]) {
        return Ok(Some((number as i64, buffer.len() - rest.len())));
    }
    let rest = &buffer[at + 1..];
    match memchr::memchr(b'\n', &rest[..rest.len().min(HEADER_BYTES_MAX)]) {
        Some(len) => {
            let number = rest[..len].strip_suffix(b"\r").and_then(parse_i64);
            Ok(Some((number.ok_or(invalid)?, at + len + 2)))
        }
        None if rest.len() < HEADER_BYTES_MAX => Ok(None),
        None => Err(invalid),
    }
}

/// Returns the number in a line of `type_byte` and up to three digits, and what follows the line.
#[inline(always)]
fn short_header(type_byte: u8, bytes: &[u8]) -> Option<(usize, &[u8])> {
    let digit = |byte: &u8| usize::from(byte - b'0');
    match bytes.strip_prefix(&[type_byte])? {
        [a @ b'0'..=b'9', b'\r', b'\n', rest @ ..] => Some((digit(a), rest)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', rest @ ..] => {
            Some((digit(a) * 10 + digit(b), rest))
        }
        [
            a @ b'1'..=b'9',
            b @ b'0'..=b'9',
            c @ b'0'..=b'9',
            b'\r',
            b'\n',
            rest @ ..,
        ] => Some((digit(a) * 100 + digit(b) * 10 + digit(c), rest)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::resp::Request;

    const WORD_BYTES: usize = 120;
    /// A request's words, or `None` for an oversized one.
    type Words = Option<Vec<Vec<u8>>>;

    fn parse_in_pieces(input: &[u8], piece: usize) -> (Vec<Words>, Option<ProtocolError>) {
        let mut parser = Parser::default();
        let mut buffer = vec![];
        let mut spans = vec![];
        let mut found = vec![];
        for piece in input.chunks(piece) {
            buffer.extend_from_slice(piece);
            loop {
                let limits = RequestLimits::with_word_bytes(WORD_BYTES);
                match parser.next(&mut buffer, &mut spans, limits) {
                    Ok(Parsed::Request { words }) => {
                        let request = Request::new(&buffer, &spans[spans.len() - words..]);
                        found.push(Some(request.words().map(Vec::from).collect()));
                    }
                    Ok(Parsed::Oversized) => {
                        found.push(None);
                        buffer.drain(..parser.release(&mut spans));
                    }
                    Ok(Parsed::Incomplete) => break,
                    Err(error) => return (found, Some(error)),
                }
            }
            buffer.drain(..parser.release(&mut spans));
        }
        (found, None)
    }

    fn words(words: &[&str]) -> Words {
        Some(words.iter().map(|word| word.as_bytes().to_vec()).collect())
    }

    #[test]
    fn inline_commands_are_unquoted() {
        let input = b"\r\n  set \"a\\x41\\n\" 'it\\'s' \"\"\r\n*0\r\n*-1\r\nping\n";
        let expected = vec![words(&["set", "aA\n", "it's", ""]), words(&["ping"])];
        assert_eq!(parse_in_pieces(input, 3), (expected, None));
    }

    #[test]
    fn malformed_input_names_its_fault() {
        use ProtocolError::*;
        for (input, error) in [
            (&b"*x\r\n"[..], WordCount),
            (b"*99999999999\r\n", WordCount),
            (b"*1111111111111111111111111111", WordCount),
            (b"*1\r\n$-1\r\n", WordLength),
            (b"*1\r\n$9999999999\r\n", WordLength),
            (b"*1\r\n+OK\r\n", NotBulk(b'+')),
            (b"*1\r\n$1\r\nabc\r\n", Unterminated),
            (b"get \"a\r\n", UnbalancedQuotes),
            (b"get \"a\"b\r\n", UnbalancedQuotes),
            (b"POST / HTTP/1.1\r\n", Http),
            (&[b'a'; INLINE_BYTES_MAX], InlineTooLong),
        ] {
            assert_eq!(parse_in_pieces(input, 999), (vec![], Some(error)));
        }
    }

    proptest! {
        #[test]
        fn requests_survive_any_split(
            requests in vec(vec(vec(any::<u8>(), 0..130), 1..5), 1..8),
            piece in 1..400usize,
        ) {
            let mut input = vec![];
            for request in &requests {
                input.extend(format!("*{}\r\n", request.len()).bytes());
                for word in request {
                    input.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
                }
            }
            let fits = |request: &Vec<Vec<u8>>| request.iter().all(|word| word.len() <= WORD_BYTES);
            let expected = requests.into_iter().map(|request| Some(request).filter(fits)).collect();
            prop_assert_eq!(parse_in_pieces(&input, piece), (expected, None));
        }

        #[test]
        fn garbage_reads_the_same_however_it_arrives(
            input in "([*$]-?[0-9]{1,3}\r\n|\r\n|[a \"'\\\\x4*$]){0,40}",
            piece in 1..9usize,
        ) {
            let input = input.as_bytes();
            prop_assert_eq!(parse_in_pieces(input, piece), parse_in_pieces(input, 9999));
        }
    }
}
