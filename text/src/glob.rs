//! Glob patterns, as KEYS, SCAN, PSUBSCRIBE and ACLs take them.
//!
//! Invariant: a match takes constant space, and time at most in proportion to the pattern's length
//! times the text's. Every token but `*` takes one byte, so only the latest `*` is ever retried.

/// Redis gives up on a pattern with more runs of stars than this before its last token.
const MAX_STARS: usize = 1000;

/// Matches `*`, `?`, `[a-z]`, `[^a]` and `\` escapes against the whole of `text`.
///
/// As in Redis, only the empty pattern matches the empty text. KEYS and SCAN return an empty key
/// for `*` because they take that pattern to mean "no filter".
pub fn glob_match(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte)
}

/// Like [`glob_match`], with ASCII letters of either case alike.
pub fn glob_match_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |byte| byte.to_ascii_lowercase())
}

fn matches(mut pattern: &[u8], mut text: &[u8], fold: impl Fn(u8) -> u8 + Copy) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    // The pattern after the latest star, and the text it was last tried on.
    let (mut retry, mut stars) = (None, 0);
    while let [byte, later @ ..] = text {
        let (matched, rest) = match pattern {
            [b'*'] => return true,
            [b'*', rest @ ..] => {
                stars += usize::from(rest[0] != b'*');
                if stars > MAX_STARS {
                    return false;
                }
                pattern = rest;
                retry = Some((pattern, text));
                continue;
            }
            [] => (false, pattern),
            [b'?', rest @ ..] => (true, rest),
            [b'[', b'^', class @ ..] => {
                let (found, rest) = in_class(class, *byte, fold);
                (!found, rest)
            }
            [b'[', class @ ..] => in_class(class, *byte, fold),
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
                (fold(*literal) == fold(*byte), rest)
            }
        };
        if matched {
            (pattern, text) = (rest, later);
        } else if let Some((after_star, [_, shorter @ ..])) = retry {
            (pattern, text) = (after_star, shorter);
            retry = Some((pattern, text));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&token| token == b'*')
}

/// Whether the class that opens `class` holds `byte`, and the pattern after it. A class that is
/// never closed runs to the end.
fn in_class(mut class: &[u8], byte: u8, fold: impl Fn(u8) -> u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (holds, length) = match *class {
            [] => return (found, class),
            [b'\\', literal, ..] => (literal == byte, 2),
            [b']', ..] => return (found, &class[1..]),
            // Ranges compare signed bytes, as C's `char` does on x86.
            [from, b'-', to, ..] => {
                let [from, to] = [from, to].map(u8::cast_signed);
                let [low, high, byte] = [from.min(to), from.max(to), byte.cast_signed()]
                    .map(|value| fold(value.cast_unsigned()).cast_signed());
                ((low..=high).contains(&byte), 3)
            }
            [literal, ..] => (fold(literal) == fold(byte), 1),
        };
        found |= holds;
        class = &class[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, text, expected) in [
            ("", "", true),
            ("*", "", false),
            ("a**", "a", true),
            ("h?llo", "hllo", false),
            ("*a*b", "xaybab", true),
            ("*a*b", "xaybaa", false),
            ("[z-a]", "m", true),
            ("[^a]", "a", false),
            ("[]", "]", false),
            ("[^]", "x", true),
            ("[\\]]", "]", true),
            ("[ab", "b", true),
            ("[a-]", "_", true),
            ("\\*", "a", false),
            ("a\\", "a\\", true),
            ("A", "a", false),
        ] {
            assert_eq!(glob_match(pattern.as_bytes(), text.as_bytes()), expected, "{pattern}");
        }
        assert!(glob_match_ignoring_case(b"MAX[A-Z]*", b"maxmemory"));
    }

    #[test]
    fn many_stars_take_neither_stack_nor_exponential_time() {
        let text = vec![b'a'; 100_000];
        assert!(!glob_match(("a*".repeat(900) + "b").as_bytes(), &text));
    }

    #[test]
    fn over_a_thousand_runs_of_stars_match_nothing() {
        let matches = |runs| glob_match(("**?".repeat(runs) + "**").as_bytes(), &[b'a'; 2000]);
        assert!(matches(1000) && !matches(1001));
    }
}
