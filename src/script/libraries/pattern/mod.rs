//! This module matches Lua 5.1's patterns without recursion, and under a `Meter`.
//!
//! As in Lua, a malformed part is an error only once matching reaches it.

mod class;

use std::ops::Range;

use super::args::until_nul;
use super::error::{LibraryError, Result};
use super::limits::Meter;
use class::CharClass;

const CAPTURES_MAX: usize = 32;
/// The most repetitions that can be open to backtracking at one time.
const CHOICES_MAX: usize = 10_000;

/// What a pair of parentheses in a pattern has captured.
#[derive(Clone, Copy)]
pub enum Capture<'a> {
    Text(&'a [u8]),
    /// The position that an empty capture `()` has matched, counted from 1.
    Position(usize),
}

/// A backtracking matcher for one pattern and one subject.
pub struct Matcher<'a> {
    subject: &'a [u8],
    pattern: &'a [u8],
    is_anchored: bool,
    meter: &'a Meter,
    state: MatchState<'a>,
    /// A pattern has no alternatives, so going back to a choice never finds an earlier capture
    /// changed, and `state` tells which of them count.
    captures: Vec<(usize, Capture<'a>)>,
    choices: Vec<(MatchState<'a>, Retry<'a>)>,
}

#[derive(Clone, Copy, Default)]
struct MatchState<'a> {
    /// What is left of the pattern.
    rest: &'a [u8],
    /// The current offset in the subject.
    offset: usize,
    capture_count: usize,
    /// A bit for each capture that has started and not ended.
    open_captures: u32,
}

/// What else a repetition can do when the rest of the pattern fails.
#[derive(Clone, Copy)]
enum Retry<'a> {
    GiveBackTo(usize),
    TakeAnother(CharClass<'a>),
}

impl<'a> Matcher<'a> {
    /// Creates a matcher. A leading `^` is a literal unless `may_anchor` is set.
    pub fn new(
        subject: &'a [u8],
        pattern: &'a [u8],
        may_anchor: bool,
        meter: &'a Meter,
    ) -> Result<Self> {
        meter.spend(pattern.len())?;
        let is_anchored = may_anchor && pattern.starts_with(b"^");
        Ok(Self {
            subject,
            pattern: until_nul(&pattern[is_anchored.into()..]),
            is_anchored,
            meter,
            state: MatchState::default(),
            captures: Vec::new(),
            choices: Vec::new(),
        })
    }

    /// Returns the first match that starts at `from` or later.
    pub fn find(&mut self, from: usize) -> Result<Option<Range<usize>>> {
        for start in from..self.subject.len() + 1 {
            if self.matches_at(start)? {
                return Ok(Some(start..self.state.offset));
            }
            if self.is_anchored {
                break;
            }
        }
        Ok(None)
    }

    /// Returns the offset at which the search goes on after the match `found`.
    pub fn resume_after(&self, found: &Range<usize>) -> usize {
        if self.is_anchored {
            self.subject.len() + 1
        } else {
            found.end + usize::from(found.is_empty())
        }
    }

    pub fn capture_count(&self) -> usize {
        self.state.capture_count
    }

    /// Returns a capture of the last match. In a pattern without captures, the whole match counts
    /// as the first capture.
    pub fn capture(&self, index: usize, found: &Range<usize>) -> Result<Capture<'a>> {
        match self.captures[..self.state.capture_count].get(index) {
            None if index == 0 => Ok(Capture::Text(&self.subject[found.clone()])),
            None => Err(LibraryError::new("invalid capture index")),
            Some(_) if self.is_open(index) => Err(LibraryError::new("unfinished capture")),
            Some(&(_, capture)) => Ok(capture),
        }
    }

    fn is_open(&self, capture: usize) -> bool {
        self.state.open_captures & (1 << capture) != 0
    }

    fn matches_at(&mut self, offset: usize) -> Result<bool> {
        self.choices.clear();
        self.state = MatchState {
            rest: self.pattern,
            offset,
            ..MatchState::default()
        };
        while !self.state.rest.is_empty() {
            self.meter.spend(1)?;
            if !self.step()? && !self.backtrack()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Matches the next item of the pattern.
    fn step(&mut self) -> Result<bool> {
        let MatchState { rest, offset, .. } = self.state;
        let ahead = &self.subject[offset..];
        let (item_len, matched_len) = match *rest {
            [b'(', b')', ..] => (2, self.start_capture(false).map(|()| Some(0))?),
            [b'(', ..] => (1, self.start_capture(true).map(|()| Some(0))?),
            [b')', ..] => (1, self.end_capture().map(|()| Some(0))?),
            [b'$'] => (1, ahead.is_empty().then_some(0)),
            [b'%', b'b', open, close, ..] => (4, self.balanced(ahead, open, close)?),
            [b'%', b'b', ..] => return Err(LibraryError::new("unbalanced pattern")),
            [b'%', b'f', b'[', ..] => {
                let set = CharClass::read(&rest[2..])?;
                let is_inside = |byte: Option<&u8>| set.matches(byte.copied().unwrap_or(0));
                self.meter.spend(set.len())?;
                let enters = !is_inside(self.subject[..offset].last()) && is_inside(ahead.first());
                (2 + set.len(), enters.then_some(0))
            }
            [b'%', b'f', ..] => return Err(LibraryError::new("missing '[' after '%f' in pattern")),
            [b'%', digit @ b'0'..=b'9', ..] => (2, self.back_reference(ahead, digit)?),
            _ => return self.repetition(CharClass::read(rest)?),
        };
        self.state.rest = &rest[item_len..];
        self.state.offset += matched_len.unwrap_or(0);
        Ok(matched_len.is_some())
    }

    fn repetition(&mut self, class: CharClass<'a>) -> Result<bool> {
        self.state.rest = &self.state.rest[class.len()..];
        let start = self.state.offset;
        let retry = match self.state.rest.first() {
            Some(b'-') => Retry::TakeAnother(class),
            Some(b'?') => self.take(class).map(|_| Retry::GiveBackTo(start))?,
            Some(&suffix @ (b'*' | b'+')) => {
                while self.take(class)? {}
                Retry::GiveBackTo(start + usize::from(suffix == b'+'))
            }
            _ => return self.take(class),
        };
        self.state.rest = &self.state.rest[1..];
        match retry {
            Retry::GiveBackTo(least) if self.state.offset <= least => {
                return Ok(self.state.offset == least);
            }
            _ if self.choices.len() == CHOICES_MAX => {
                return Err(LibraryError::new("pattern too complex"));
            }
            _ => self.choices.push((self.state, retry)),
        }
        Ok(true)
    }

    #[inline]
    fn take(&mut self, class: CharClass) -> Result<bool> {
        self.meter.spend(class.len())?;
        let next = self.subject.get(self.state.offset);
        let matches = next.is_some_and(|&byte| class.matches(byte));
        self.state.offset += usize::from(matches);
        Ok(matches)
    }

    /// Backtracks to the latest choice that has an alternative left. Returns whether there was such
    /// a choice.
    fn backtrack(&mut self) -> Result<bool> {
        while let Some((state, retry)) = self.choices.pop() {
            self.state = state;
            match retry {
                Retry::GiveBackTo(least) if state.offset > least => self.state.offset -= 1,
                Retry::TakeAnother(class) if self.take(class)? => {}
                _ => continue,
            }
            self.choices.push((self.state, retry));
            return Ok(true);
        }
        Ok(false)
    }

    fn start_capture(&mut self, stays_open: bool) -> Result {
        let state = &mut self.state;
        if state.capture_count == CAPTURES_MAX {
            return Err(LibraryError::new("too many captures"));
        }
        self.captures.truncate(state.capture_count);
        self.captures
            .push((state.offset, Capture::Position(state.offset + 1)));
        state.open_captures |= u32::from(stays_open) << state.capture_count;
        state.capture_count += 1;
        Ok(())
    }

    fn end_capture(&mut self) -> Result {
        let latest = self.state.open_captures.checked_ilog2();
        let latest = latest.ok_or_else(|| LibraryError::new("invalid pattern capture"))?;
        self.state.open_captures ^= 1 << latest;
        let (start, capture) = &mut self.captures[latest as usize];
        *capture = Capture::Text(&self.subject[*start..self.state.offset]);
        Ok(())
    }

    fn back_reference(&self, ahead: &[u8], digit: u8) -> Result<Option<usize>> {
        let index = usize::from(digit.wrapping_sub(b'1'));
        if index >= self.state.capture_count || self.is_open(index) {
            return Err(LibraryError::new("invalid capture index"));
        }
        let Capture::Text(text) = self.captures[index].1 else {
            return Ok(None);
        };
        self.meter.spend(text.len())?;
        Ok(ahead.starts_with(text).then_some(text.len()))
    }

    fn balanced(&self, ahead: &[u8], open: u8, close: u8) -> Result<Option<usize>> {
        if ahead.first() != Some(&open) {
            return Ok(None);
        }
        let mut depth = 1;
        let end = ahead[1..].iter().position(|&byte| {
            depth += if byte == close {
                -1
            } else {
                i64::from(byte == open)
            };
            depth == 0
        });
        self.meter.spend(end.unwrap_or(ahead.len()))?;
        Ok(end.map(|index| index + 2))
    }
}
