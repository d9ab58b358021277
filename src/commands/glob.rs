//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

/// Takes at most pattern × text steps: only the last `*` is ever tried again.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    let mut after_star: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            (pattern, after_star) = (rest, Some((rest, text)));
            continue;
        }
        let Some((&byte, text_rest)) = text.split_first() else {
            return pattern.is_empty();
        };
        match (match_one(pattern, byte), after_star) {
            (Some(rest), _) => (pattern, text) = (rest, text_rest),
            (None, Some((retry, [_, from @ ..]))) => {
                (pattern, text, after_star) = (retry, from, Some((retry, from)));
            }
            (None, _) => return false,
        }
    }
}

/// What is left of `pattern` if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => match_class(class, byte, false),
        [b'[', class @ ..] => match_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// A class that is never closed ends with the pattern.
fn match_class(mut class: &[u8], byte: u8, wanted: bool) -> Option<&[u8]> {
    let mut found = false;
    loop {
        let (low, high, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] | rest @ [] => return (found == wanted).then_some(rest),
            [a, b'-', b, rest @ ..] => (a.min(b), a.max(b), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (*low..=*high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, matching, other) in [
            ("h?llo", "hello", "hllo"),
            ("h*o*", "hoo", "hell"),
            ("*a", "aba", "ab"),
            ("h[ae]y", "hay", "hiy"),
            ("h[^e]y", "hay", "hey"),
            ("[z-a]", "m", "A"),
            (r"a\*", "a*", "ab"),
            (r"[\]]", "]", r"\"),
            ("a[bc", "ab", "a["),
            ("", "", "a"),
        ] {
            assert!(
                matches(pattern.as_bytes(), matching.as_bytes()),
                "{pattern}"
            );
            assert!(!matches(pattern.as_bytes(), other.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(("a*".repeat(100) + "b").as_bytes(), &[b'a'; 1000]));
    }
}
