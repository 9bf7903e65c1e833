//! A function that can be suspended at any depth, which is how one thread plays many.
//!
//! Invariant: `YIELDER` is set only while the fiber that it belongs to is running.

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

const STACK_BYTES: usize = 2 << 20;

/// Why a fiber gave way. Times are nanoseconds on the simulated clock.
#[derive(Clone, Copy)]
pub enum Wait {
    /// It has work in hand, and goes on from this time.
    Stalled(u64),
    /// It has nothing to do before this time.
    Asleep(u64),
    /// It looks again when another has done something, or at the deadline.
    Blocked { deadline: u64, has_worked: bool },
}

thread_local! {
    static YIELDER: Cell<Option<NonNull<Yielder<(), Wait>>>> = const { Cell::new(None) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub struct Fiber(Option<Coroutine<(), Wait, ()>>);

impl Fiber {
    pub fn new(work: impl FnOnce() + 'static) -> Self {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
        Self(Some(Coroutine::with_stack(stack, |yielder, ()| {
            YIELDER.set(Some(NonNull::from(yielder)));
            let _unset = Unset;
            work();
        })))
    }

    /// Returns nothing once the function has ended.
    pub fn resume(&mut self) -> Option<Wait> {
        match self.0.as_mut()?.resume(()) {
            CoroutineResult::Yield(wait) => Some(wait),
            CoroutineResult::Return(()) => None,
        }
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        let mut coroutine = self.0.take().expect("only this takes it");
        coroutine.force_unwind();
        SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
    }
}

struct Unset;

impl Drop for Unset {
    fn drop(&mut self) {
        YIELDER.set(None);
    }
}

/// Whether the caller runs in a fiber, and so can be suspended.
pub fn is_inside() -> bool {
    YIELDER.get().is_some() && !std::thread::panicking()
}

#[allow(unsafe_code)]
pub fn suspend(wait: Wait) {
    let yielder = YIELDER.take().expect("only a fiber waits");
    // SAFETY: the yielder lives as long as its fiber's function runs. The pointer is stored only by
    // that function, and is taken away here before every suspension and by `Unset` when it returns
    // or unwinds. So it was set because that fiber is the one running.
    unsafe { yielder.as_ref() }.suspend(wait);
    YIELDER.set(Some(yielder));
}
