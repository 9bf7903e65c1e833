//! The state's one scratch buffer, in which a native builds a string. A `Vec` of its own would leak
//! if an error were raised meanwhile.
//!
//! Invariant: the buffer is borrowed only inside a method here, around code that cannot come back.

use std::fmt;

use super::Lua;

impl Lua<'_> {
    /// Starts a new string.
    #[inline]
    pub fn start_text(&self) {
        // SAFETY: no other borrow of the buffer exists, by the module's invariant.
        unsafe { (*self.context.text.get()).clear() }
    }

    #[inline]
    pub fn append(&self, bytes: &[u8]) {
        // SAFETY: as in `start_text`. `bytes` cannot be part of the buffer, which is never lent.
        let length = unsafe { &*self.context.text.get() }.len();
        if length + bytes.len() > self.context.limit.get() {
            self.fail("not enough memory");
        }
        if length + bytes.len() > self.context.text_capacity.get() {
            self.grow_text(length + bytes.len());
        }
        // SAFETY: as above.
        unsafe { (*self.context.text.get()).extend_from_slice(bytes) };
    }

    #[cold]
    fn grow_text(&self, length: usize) {
        let capacity = length.next_power_of_two();
        self.context.text_capacity.set(capacity);
        self.context.update_meter();
        // SAFETY: as in `start_text`.
        let text = unsafe { &mut *self.context.text.get() };
        text.reserve_exact(capacity - text.len());
    }

    /// Appends a number as C's `%.*g` prints it.
    pub fn append_number(&self, number: f64, precision: i32) {
        let mut digits = [0u8; 40];
        // SAFETY: the format matches its arguments, and `snprintf` stays within the size given.
        let length = unsafe {
            libc::snprintf(
                digits.as_mut_ptr().cast(),
                digits.len(),
                c"%.*g".as_ptr(),
                precision,
                number,
            )
        };
        self.append(&digits[..(length as usize).min(digits.len() - 1)]);
    }

    pub fn append_display(&self, value: impl fmt::Display) {
        struct Appender<'a>(&'a Lua<'a>);
        impl fmt::Write for Appender<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.append(text.as_bytes());
                Ok(())
            }
        }
        // `Appender` reports failure by raising, never through the result.
        let _ = fmt::write(&mut Appender(self), format_args!("{value}"));
    }

    /// Pushes what was appended since `start_text`.
    pub fn push_text(&self) {
        // Failing for lack of room uses the buffer, so that must come before the borrow.
        self.make_room(1);
        // SAFETY: as in `start_text`. With room made, a push runs no code that uses the buffer.
        self.push(unsafe { (*self.context.text.get()).as_slice() });
    }
}
