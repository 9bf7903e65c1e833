//! The copy-on-write parts of large values, and the count of those that a write leaves to a clone.
//!
//! Invariant: when a value copies or drops a part that a clone still holds, this thread's
//! [`Observer`] is told the part's size, before any copy is allocated. So a snapshot knows how much
//! memory it alone keeps alive, without a pass over the value.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

pub trait Observer {
    /// The value that is being changed has left `bytes` to its clones.
    fn left_behind(&self, bytes: usize);
}

thread_local! {
    static OBSERVER: RefCell<Option<Arc<dyn Observer>>> = const { RefCell::new(None) };
}

/// Sets the observer of the changes that this thread makes from now on.
pub fn observe(observer: Option<Arc<dyn Observer>>) {
    OBSERVER.set(observer);
}

#[cold]
pub(crate) fn leave_behind(bytes: impl FnOnce() -> usize) {
    // A thread that is ending has no observer.
    _ = OBSERVER.try_with(|observer| {
        if let Some(observer) = &*observer.borrow() {
            observer.left_behind(bytes());
        }
    });
}

/// What a [`CowArc`] holds.
pub trait Part: Clone {
    /// The memory that it holds beside `Self`, without the parts within, which a copy shares.
    fn own_bytes(&self) -> usize;

    /// The same with the parts within, unless those usually move on to another part.
    fn whole_bytes(&self) -> usize {
        self.own_bytes()
    }
}

/// A part that clones of a value share until one of them writes to it. Only a clone of the value
/// may clone it: dropping a temporary clone would count as leaving the part behind.
///
/// `triomphe::Arc` has no weak count, so a write finds out that it is the only holder without a
/// locked instruction.
#[derive(Clone, Default)]
pub struct CowArc<T: Part>(triomphe::Arc<T>);

impl<T: Part> CowArc<T> {
    #[inline]
    pub fn new(part: T) -> Self {
        Self(triomphe::Arc::new(part))
    }

    #[inline]
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        triomphe::Arc::get_mut(&mut this.0)
    }

    #[inline]
    pub fn make_mut(this: &mut Self) -> &mut T {
        if !this.0.is_unique() {
            leave_behind(|| shared_bytes::<T>() + this.own_bytes());
        }
        triomphe::Arc::make_mut(&mut this.0)
    }
}

impl<T: Part> Deref for CowArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Part> Drop for CowArc<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_unique() {
            leave_behind(|| shared_bytes::<T>() + self.whole_bytes());
        }
    }
}

/// The allocation behind a `CowArc<T>`.
pub(crate) fn shared_bytes<T>() -> usize {
    crate::memory::rounded(size_of::<usize>() + size_of::<T>())
}

/// The allocation for `count` items.
pub(crate) fn array_bytes<T>(count: usize) -> usize {
    if count == 0 { 0 } else { crate::memory::rounded(count * size_of::<T>()) }
}
