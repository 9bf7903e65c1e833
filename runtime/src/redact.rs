//! `hide-user-data-from-log`, for every crate that writes to the server log.

use ostraca_text::quote;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);

pub fn hide_user_data(hides: bool) {
    HIDES_USER_DATA.store(hides, Relaxed);
}

/// A key or a value, as the server log may show it.
pub fn user_data(text: String) -> String {
    if HIDES_USER_DATA.load(Relaxed) { "*redacted*".into() } else { text }
}

/// A command's name and what is most likely its key, as the server log may show them.
pub fn command<'a>(words: impl Iterator<Item = &'a [u8]>) -> String {
    let mut words = words.map(|word| quote(&word[..word.len().min(200)]));
    let (name, key) = (words.next(), words.next().map(user_data));
    name.into_iter().chain(key).collect::<Vec<_>>().join(" ")
}
