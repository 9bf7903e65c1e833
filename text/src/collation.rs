//! The order of text in a locale, which SORT ALPHA and Lua's `<` follow in Redis.
//!
//! Redis sets the locale of its whole process. That is not safe beside other threads, so here each
//! thread sets its own, just before it compares. Only the order of text changes, never the form of
//! numbers or the classes of letters.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::CString;
use std::ptr;

/// A locale of the C library's. It is never null.
struct Locale(libc::locale_t);

impl Locale {
    fn new(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the name ends with a NUL, and a null base asks for a new locale.
        let locale =
            unsafe { libc::newlocale(libc::LC_COLLATE_MASK, name.as_ptr(), ptr::null_mut()) };
        (!locale.is_null()).then(|| Self(locale))
    }
}

impl Drop for Locale {
    fn drop(&mut self) {
        // SAFETY: it came from `newlocale`. Only `Installed` gives it to a thread, and takes it back
        // before this runs.
        unsafe { libc::freelocale(self.0) };
    }
}

/// A locale that this thread uses until the value is dropped. Its pointers keep it on that thread.
struct Installed {
    previous: libc::locale_t,
    _locale: Locale,
}

impl Installed {
    fn new(locale: Locale) -> Self {
        // SAFETY: the locale is valid, and stays so until `drop` has replaced it.
        Self { previous: unsafe { libc::uselocale(locale.0) }, _locale: locale }
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // SAFETY: a thread has one `Installed` at a time, so the previous locale is the process's.
        unsafe { libc::uselocale(self.previous) };
    }
}

thread_local! {
    /// The name that this thread was last given, and its locale unless that orders by bytes.
    static CURRENT: RefCell<Option<(String, Option<Installed>)>> = const { RefCell::new(None) };
}

fn orders_by_bytes(name: &str) -> bool {
    matches!(name, "C" | "POSIX") || name.starts_with("C.")
}

/// The name itself or, if it is empty, the one that the environment gives.
fn resolve(name: &str) -> String {
    let variables = ["LC_ALL", "LC_COLLATE", "LANG"].into_iter().flat_map(std::env::var);
    let mut names = std::iter::once(name.to_owned()).chain(variables);
    names.find(|name| !name.is_empty()).unwrap_or_else(|| "C".into())
}

/// Whether [`use_locale`] can follow this name.
pub fn is_locale(name: &str) -> bool {
    name.is_empty() || orders_by_bytes(name) || Locale::new(name).is_some()
}

/// Makes this thread order text as the named locale does. An empty name stands for the environment's.
/// Returns false if the order is that of the bytes, as it also is for a locale that is not installed.
pub fn use_locale(name: &str) -> bool {
    CURRENT.with_borrow_mut(|current| {
        current.take_if(|(known, _)| known != name);
        let (_, installed) = current.get_or_insert_with(|| {
            let resolved = resolve(name);
            let locale = if orders_by_bytes(&resolved) { None } else { Locale::new(&resolved) };
            (name.to_owned(), locale.map(Installed::new))
        });
        installed.is_some()
    })
}

/// Bytes that compare as `text` does in this thread's locale. As in Redis, a NUL ends the text.
pub fn collation_key(text: &[u8]) -> Vec<u8> {
    let text = CString::new(crate::until_nul(text)).unwrap_or_default();
    let mut key = vec![0_u8; 4 * text.count_bytes() + 8];
    loop {
        // SAFETY: the text ends with a NUL, and the call writes no more than the length it is given.
        let length = unsafe { libc::strxfrm(key.as_mut_ptr().cast(), text.as_ptr(), key.len()) };
        if length < key.len() {
            key.truncate(length);
            return key;
        }
        key.resize(length + 1, 0);
    }
}
