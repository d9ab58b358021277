//! A glob is a pattern in Redis's syntax, with `*`, `?`, `[a-z]`, `[^a]` and `\`.
//!
//! A pattern is compiled once, and a match then takes time linear in the text. The parts before the
//! first `*` and after the last have fixed places. Each part between them is taken where it first
//! occurs, which is never the wrong choice, so nothing is tried twice. A literal part is found by
//! `memmem`, and any other by the Shift-And algorithm.

use memchr::memmem;

/// The most classes in one pattern. Each takes 32 bytes.
const CLASSES_MAX: usize = 1024;
/// The most bytes that the parts searched by Shift-And can match together. The search takes a step
/// for each 64 of them, at each byte of the text.
const MASKED_LEN_MAX: usize = 1024;
const WORD_BITS: usize = u64::BITS as usize;
/// The number of rows in the masks: one for each byte value.
const MASK_ROWS: usize = 256;

/// The error for a pattern that exceeds one of the limits that keep matching cheap.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TooComplex(pub &'static str);

const TOO_MANY_CLASSES: TooComplex = TooComplex("a pattern can have at most 1024 '[...]' classes");
const TOO_LONG_TO_SEARCH: TooComplex = TooComplex(
    "between a pattern's first and last '*', the parts with a '?' or '[...]' can match at most \
     1024 bytes in all",
);

/// A compiled pattern.
#[derive(Clone, Default, PartialEq)]
pub struct Glob {
    /// The whole pattern without its stars. Each atom matches one byte.
    atoms: Vec<Atom>,
    classes: Vec<ByteSet>,
    /// The number of atoms before the first star.
    head_len: usize,
    /// The number of atoms after the last star, if there is a star.
    tail_len: Option<usize>,
    middle: Vec<Part>,
    /// The bytes of the middle's literal parts, one part after another.
    literals: Vec<u8>,
    /// A row of words for each byte value, with a bit for each atom of the middle's masked parts.
    /// The bit is set if the atom matches the byte.
    masks: Vec<u64>,
}

/// A byte value, `ANY`, or the index of a class plus `FIRST_CLASS`.
type Atom = u16;
const ANY: Atom = 256;
const FIRST_CLASS: Atom = 257;

/// The atoms between two stars. Each variant holds the number of atoms.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Literal(u32),
    Masked(u32),
}

/// The bytes that a class matches, a bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
struct ByteSet([u64; 4]);

impl ByteSet {
    fn insert_range(&mut self, low: u8, high: u8) {
        let low = usize::from(low);
        let high = usize::from(high);
        for word in low / WORD_BITS..=high / WORD_BITS {
            let from_low = u64::MAX << low.saturating_sub(word * WORD_BITS);
            let to_high = u64::MAX >> (word * WORD_BITS + WORD_BITS - 1).saturating_sub(high);
            self.0[word] |= from_low & to_high;
        }
    }

    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte) / WORD_BITS] >> (usize::from(byte) % WORD_BITS) & 1 == 1
    }

    /// Reads what follows a `[`. A class that is never closed ends with the pattern.
    fn read(pattern: &[u8]) -> (Self, &[u8]) {
        let negated = pattern.strip_prefix(b"^");
        let mut members = negated.unwrap_or(pattern);
        let mut set = Self::default();
        loop {
            let (low, high, rest) = match members {
                [b'\\', literal, rest @ ..] => (literal, literal, rest),
                [b']', rest @ ..] | rest @ [] => {
                    if negated.is_some() {
                        set.0 = set.0.map(|word| !word);
                    }
                    return (set, rest);
                }
                [a, b'-', b, rest @ ..] => (a.min(b), a.max(b), rest),
                [literal, rest @ ..] => (literal, literal, rest),
            };
            set.insert_range(*low, *high);
            members = rest;
        }
    }
}

impl Glob {
    pub fn new(mut pattern: &[u8]) -> Result<Self, TooComplex> {
        let mut glob = Self::default();
        let mut masked = Vec::new();
        // Where the atoms after the latest star begin.
        let mut part_start = None;
        loop {
            pattern = match pattern {
                [] => break,
                [b'*', rest @ ..] => {
                    match part_start.replace(glob.atoms.len()) {
                        Some(start) => glob.end_middle_part(start, &mut masked)?,
                        None => glob.head_len = glob.atoms.len(),
                    }
                    rest
                }
                [b'?', rest @ ..] => {
                    glob.atoms.push(ANY);
                    rest
                }
                [b'[', ..] if glob.classes.len() == CLASSES_MAX => return Err(TOO_MANY_CLASSES),
                [b'[', rest @ ..] => {
                    let (class, rest) = ByteSet::read(rest);
                    glob.atoms.push(FIRST_CLASS + glob.classes.len() as Atom);
                    glob.classes.push(class);
                    rest
                }
                [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
                    glob.atoms.push((*literal).into());
                    rest
                }
            };
        }
        match part_start {
            Some(start) => glob.tail_len = Some(glob.atoms.len() - start),
            None => glob.head_len = glob.atoms.len(),
        }
        glob.masks = glob.masks_of(&masked);
        Ok(glob)
    }

    fn end_middle_part(&mut self, start: usize, masked: &mut Vec<Atom>) -> Result<(), TooComplex> {
        let part = &self.atoms[start..];
        let len = u32::try_from(part.len()).expect("a request is at most 1 GiB");
        if part.iter().any(|atom| *atom >= ANY) {
            if masked.len() + part.len() > MASKED_LEN_MAX {
                return Err(TOO_LONG_TO_SEARCH);
            }
            masked.extend(part);
            self.middle.push(Part::Masked(len));
        } else if len > 0 {
            self.literals.extend(literals(part.iter()));
            self.middle.push(Part::Literal(len));
        }
        Ok(())
    }

    fn masks_of(&self, masked: &[Atom]) -> Vec<u64> {
        let row_len = masked.len().div_ceil(WORD_BITS);
        let mut masks = vec![0; MASK_ROWS * row_len];
        for (index, &atom) in masked.iter().enumerate() {
            let candidates = u8::try_from(atom).map_or(0..=u8::MAX, |byte| byte..=byte);
            for byte in candidates.filter(|byte| self.atom_matches(atom, *byte)) {
                masks[usize::from(byte) * row_len + index / WORD_BITS] |= 1 << (index % WORD_BITS);
            }
        }
        masks
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        if text.len() < self.atoms.len() {
            return false;
        }
        let (head, rest) = text.split_at(self.head_len);
        if !self.matches_at(0, head) {
            return false;
        }
        let Some(tail_len) = self.tail_len else {
            return rest.is_empty();
        };
        let (between, tail) = rest.split_at(rest.len() - tail_len);
        self.matches_at(self.atoms.len() - tail_len, tail) && self.has_middle_in(between)
    }

    fn matches_at(&self, first_atom: usize, text: &[u8]) -> bool {
        let mut pairs = self.atoms[first_atom..].iter().zip(text);
        pairs.all(|(atom, byte)| self.atom_matches(*atom, *byte))
    }

    #[inline]
    fn atom_matches(&self, atom: Atom, byte: u8) -> bool {
        match atom {
            ..ANY => atom == Atom::from(byte),
            ANY => true,
            _ => self.classes[usize::from(atom - FIRST_CLASS)].contains(byte),
        }
    }

    fn has_middle_in(&self, mut text: &[u8]) -> bool {
        let mut literals = &self.literals[..];
        let mut first_bit = 0;
        for part in &self.middle {
            let end = match *part {
                Part::Literal(len) => {
                    let needle;
                    (needle, literals) = literals.split_at(len as usize);
                    memmem::find(text, needle).map(|start| start + needle.len())
                }
                Part::Masked(len) => {
                    first_bit += len as usize;
                    self.find_masked(first_bit - len as usize, first_bit - 1, text)
                }
            };
            let Some(end) = end else { return false };
            text = &text[end..];
        }
        true
    }

    /// Searches for the part that owns `first_bit..=last_bit` in the masks, and returns where its
    /// first occurrence ends. A bit of `state` is set while the text read so far ends with the
    /// part's atoms up to that bit.
    fn find_masked(&self, first_bit: usize, last_bit: usize, text: &[u8]) -> Option<usize> {
        let row_len = self.masks.len() / MASK_ROWS;
        let first_word = first_bit / WORD_BITS;
        let last_word = last_bit / WORD_BITS;
        let mut state = [0; MASKED_LEN_MAX / WORD_BITS];
        let state = &mut state[..=last_word - first_word];
        let last = text.iter().position(|&byte| {
            let row = &self.masks[usize::from(byte) * row_len + first_word..];
            let mut carry = 1 << (first_bit % WORD_BITS);
            for (word, mask) in state.iter_mut().zip(row) {
                let shifted: u64 = *word << 1 | carry;
                carry = *word >> (WORD_BITS - 1);
                *word = shifted & mask;
            }
            state[last_word - first_word] >> (last_bit % WORD_BITS) & 1 == 1
        });
        last.map(|index| index + 1)
    }

    /// Returns the bytes that every matching text starts with.
    pub fn literal_prefix(&self) -> impl Iterator<Item = u8> {
        literals(self.atoms[..self.head_len].iter())
    }

    /// Returns the bytes that every matching text ends with, from the last byte backwards.
    pub fn literal_suffix(&self) -> impl Iterator<Item = u8> {
        let tail_len = self.tail_len.unwrap_or(self.head_len);
        literals(self.atoms.iter().rev().take(tail_len))
    }

    /// Returns roughly the most steps that `matches` takes on a text of this length.
    pub fn cost(&self, text_len: usize) -> usize {
        if self.middle.is_empty() {
            return text_len.min(self.atoms.len());
        }
        text_len * (self.masks.len() / MASK_ROWS).max(1)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.atoms.capacity() * size_of::<Atom>()
            + self.classes.capacity() * size_of::<ByteSet>()
            + self.middle.capacity() * size_of::<Part>()
            + self.literals.capacity()
            + self.masks.capacity() * size_of::<u64>()
    }
}

/// Returns the bytes of the atoms, up to the first atom that is not a literal.
fn literals<'a>(atoms: impl Iterator<Item = &'a Atom>) -> impl Iterator<Item = u8> {
    atoms.map_while(|atom| u8::try_from(*atom).ok())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn matches(pattern: &str, text: &str) -> bool {
        let glob = Glob::new(pattern.as_bytes()).unwrap();
        glob.matches(text.as_bytes())
    }

    /// Reads the pattern as it goes, and keeps every offset of the text that it can have reached.
    fn matches_naively(mut pattern: &[u8], text: &[u8]) -> bool {
        let mut offsets = vec![0];
        while !pattern.is_empty() && !offsets.is_empty() {
            if pattern[0] == b'*' {
                offsets = (offsets[0]..=text.len()).collect();
            } else {
                offsets.retain(|&at| {
                    text.get(at)
                        .is_some_and(|&byte| first_item(pattern, byte).0)
                });
                for offset in &mut offsets {
                    *offset += 1;
                }
            }
            pattern = first_item(pattern, 0).1;
        }
        offsets.contains(&text.len())
    }

    /// Returns whether the pattern's first item matches `byte`, and the rest of the pattern.
    fn first_item(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
        let (wanted, mut class) = match pattern {
            [b'?', rest @ ..] => return (true, rest),
            [b'[', b'^', class @ ..] => (false, class),
            [b'[', class @ ..] => (true, class),
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => return (*literal == byte, rest),
            [] => unreachable!(),
        };
        let mut members = Vec::new();
        loop {
            let len = match *class {
                [b']', ref rest @ ..] | ref rest @ [] => {
                    return (members.contains(&byte) == wanted, rest);
                }
                [b'\\', member, ..] => {
                    members.push(member);
                    2
                }
                [a, b'-', b, ..] => {
                    members.extend((a..=b).chain(b..=a));
                    3
                }
                [member, ..] => {
                    members.push(member);
                    1
                }
            };
            class = &class[len..];
        }
    }

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, matching, other) in [
            ("h?llo", "hello", "hllo"),
            ("h*o*", "hoo", "hell"),
            ("*a", "aba", "ab"),
            ("a*a", "aa", "a"),
            ("h[ae]y", "hay", "hiy"),
            ("h[^e]y", "hay", "hey"),
            ("[z-a]", "m", "A"),
            (r"a\*", "a*", "ab"),
            (r"a\", r"a\", "a"),
            (r"[\]]", "]", r"\"),
            ("a[bc", "ab", "a["),
            ("*a?c*ab*", "abcab", "axabc"),
            ("", "", "a"),
        ] {
            assert!(matches(pattern, matching), "{pattern}");
            assert!(!matches(pattern, other), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn any_pattern_matches_as_a_naive_matcher_says(
            pattern in vec(select(&b"aab***??[[]]^-\\\x00\x3f\x40\xff"[..]), 0..10),
            texts in vec(vec(select(&b"aaaabb*]^-\\\x00\x40\x80\xff"[..]), 0..8), 8),
        ) {
            let glob = Glob::new(&pattern).unwrap();
            for text in texts {
                prop_assert_eq!(glob.matches(&text), matches_naively(&pattern, &text), "{:?}", text);
                if glob.matches(&text) {
                    prop_assert!(text.starts_with(&Vec::from_iter(glob.literal_prefix())));
                    prop_assert!(glob.literal_suffix().zip(text.iter().rev()).all(|(a, b)| a == *b));
                }
            }
        }
    }

    proptest! {
        /// The pattern is made from the text, so that long parts match, or only just fail to.
        #[test]
        fn parts_that_span_several_words_match_as_a_naive_matcher_says(
            places in vec((select(&b"aaab"[..]), 0..100), 0..300),
            changed in any::<prop::sample::Index>(),
        ) {
            let mut pattern = vec![b'*'];
            for &(byte, choice) in &places {
                match choice {
                    0 => pattern.push(b'*'),
                    1..10 => pattern.push(b'?'),
                    10..15 => pattern.extend([b'[', byte, b'c', b']']),
                    _ => pattern.push(byte),
                }
            }
            pattern.push(b'*');
            let glob = Glob::new(&pattern).unwrap();
            let mut text = b"aaba".to_vec();
            text.extend(places.iter().map(|(byte, _)| byte));
            prop_assert!(glob.matches(&text));
            *changed.get_mut(&mut text) ^= b'a' ^ b'b';
            prop_assert_eq!(glob.matches(&text), matches_naively(&pattern, &text));
        }
    }

    /// Trying each part at each offset would take hours.
    #[test]
    fn long_patterns_meet_long_texts() {
        let text = "a".repeat(1 << 20);
        let run = "a".repeat(1 << 19);
        for pattern in [
            format!("*{run}b"),
            format!("*{run}b*"),
            format!("*{}b", "?".repeat(1 << 19)),
            format!("*[{run}]b*"),
            format!("{}b*", "*a".repeat(1 << 16)),
        ] {
            assert!(!matches(&pattern, &text));
            assert!(matches(&pattern, &format!("{text}b")));
        }
    }

    #[test]
    fn each_limit_holds_at_its_value() {
        let refusal = |pattern: String| Glob::new(pattern.as_bytes()).err();
        assert!(matches(&"[ab]".repeat(1024), &"a".repeat(1024)));
        assert_eq!(refusal("[ab]".repeat(1025)), Some(TOO_MANY_CLASSES));

        let two_parts = |len: usize| format!("*{}*a?{}*", "?".repeat(1000), "b".repeat(len - 1002));
        let text = "a".repeat(1100) + &"b".repeat(22);
        assert!(matches(&two_parts(1024), &text));
        assert_eq!(refusal(two_parts(1025)), Some(TOO_LONG_TO_SEARCH));
    }
}
