//! The types that settings have, and their text.
//!
//! Invariant: `parse` reads what `save` writes back to the same value. Its errors are worded as
//! Redis's, because CONFIG SET replies with them, and never repeat the value, which may be secret.

pub(crate) mod choices;
pub(crate) mod events;
pub(crate) mod lists;
pub(crate) mod policies;
pub(crate) mod scalars;

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) trait Kind<T>: Send + Sync + 'static {
    /// Whether the text is several words, with the quoting of a configuration line.
    const IS_LIST: bool = false;

    /// Some settings change only a part of their `current` value.
    fn parse(&self, text: &[u8], current: &T) -> Parsed<T>;

    /// The text for CONFIG GET.
    fn show(&self, value: &T) -> Vec<u8>;

    /// The text for CONFIG REWRITE.
    fn save(&self, value: &T) -> Vec<u8> {
        self.show(value)
    }

    /// Whether `text` means something else on another machine, so that CONFIG REWRITE must write
    /// it as it was given.
    fn is_relative(&self, _text: &[u8]) -> bool {
        false
    }

    /// What the manual says it accepts.
    fn takes(&self) -> String;
}

/// `text` as one word of a configuration line, in quotes only if it needs them.
pub(crate) fn word(text: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
    if !text.is_empty() && text.iter().all(is_plain) {
        String::from_utf8_lossy(text).into_owned()
    } else {
        ostraca_text::quote(text)
    }
}

pub(crate) fn line_of(words: &[Vec<u8>]) -> String {
    words.iter().map(|text| word(text)).collect::<Vec<_>>().join(" ")
}

fn position(names: &[&str], text: &[u8]) -> Parsed<usize> {
    names
        .iter()
        .position(|name| name.as_bytes().eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("argument(s) must be one of the following: {}", names.join(", ")))
}
