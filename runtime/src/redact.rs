//! `hide-user-data-from-log`, for every crate that writes to the server log.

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
