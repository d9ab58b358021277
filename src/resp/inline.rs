//! An inline command is one line of words, quoted as in `redis-cli`.

use super::error::ProtocolError;
use super::request::WordSpan;

/// Finds the words of `buffer[line]`. Quoted words are unescaped in place, which only shortens them.
pub fn split(
    buffer: &mut [u8],
    line: std::ops::Range<usize>,
    spans: &mut Vec<WordSpan>,
) -> Result<(), ProtocolError> {
    let buffer = &mut buffer[..line.end];
    let mut read = line.start;
    loop {
        while buffer.get(read).is_some_and(u8::is_ascii_whitespace) {
            read += 1;
        }
        if read == buffer.len() {
            return Ok(());
        }
        let start = read;
        let mut written = read;
        let mut quote = None;
        loop {
            let (byte, width) = match (quote, &buffer[read..]) {
                (Some(_), []) => return Err(ProtocolError::UnbalancedQuotes),
                (None, []) => break,
                (None, [byte, ..]) if byte.is_ascii_whitespace() => break,
                (None, [opening @ (b'"' | b'\''), ..]) => {
                    quote = Some(*opening);
                    read += 1;
                    continue;
                }
                (Some(closing), [byte, rest @ ..]) if *byte == closing => {
                    if !rest.first().is_none_or(u8::is_ascii_whitespace) {
                        return Err(ProtocolError::UnbalancedQuotes);
                    }
                    read += 1;
                    break;
                }
                (Some(b'"'), [b'\\', first, rest @ ..]) => unescape(*first, rest),
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            buffer[written] = byte;
            written += 1;
            read += width;
        }
        spans.push(WordSpan::new(start, written));
    }
}

/// Returns the byte that a backslash followed by `first` and `rest` stands for, and the length of
/// the escape sequence.
fn unescape(first: u8, rest: &[u8]) -> (u8, usize) {
    let hex_digit = |index: usize| char::from(*rest.get(index)?).to_digit(16);
    match (first, hex_digit(0), hex_digit(1)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
        (b'n', ..) => (b'\n', 2),
        (b'r', ..) => (b'\r', 2),
        (b't', ..) => (b'\t', 2),
        (b'b', ..) => (0x08, 2),
        (b'a', ..) => (0x07, 2),
        (other, ..) => (other, 2),
    }
}
