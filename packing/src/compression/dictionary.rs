//! The process's dictionaries, by number, so that a value spends only two bytes on naming its own.
//!
//! Invariant: a number has its dictionary for as long as any [`Dictionary`], or any number from
//! [`Dictionary::into_number`], stands for it.

use crate::lock;
use arc_swap::ArcSwapOption;
use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex};
use zstd_safe::{DCtx, DDict, DParameter, FrameFormat};

/// Far more than one server has, since tests run many in a process.
const NUMBERS: usize = 4096;

struct Slot {
    holders: AtomicUsize,
    contents: ArcSwapOption<Contents>,
}

static SLOTS: [Slot; NUMBERS] =
    [const { Slot { holders: AtomicUsize::new(0), contents: ArcSwapOption::const_empty() } }; _];
/// Held while a free number is found and taken.
static CHOOSING: Mutex<()> = Mutex::new(());

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new({
        let mut context = DCtx::create();
        context.set_parameter(DParameter::Format(FrameFormat::Magicless)).expect("it is valid");
        context
    });
}

/// What one server's dictionaries add up to.
#[derive(Default)]
pub(crate) struct Totals {
    pub count: AtomicUsize,
    pub bytes: AtomicUsize,
}

struct Contents {
    bytes: Arc<[u8]>,
    decoder: DDict<'static>,
    totals: Arc<Totals>,
}

impl Contents {
    fn heap_bytes(&self) -> usize {
        self.bytes.len() + self.decoder.sizeof()
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.totals.count.fetch_sub(1, Relaxed);
        self.totals.bytes.fetch_sub(self.heap_bytes(), Relaxed);
    }
}

/// A counted reference to a dictionary.
pub(crate) struct Dictionary(u16);

impl Dictionary {
    /// For a value that is compressed without one.
    pub const NONE: Self = Self(0);

    /// `None` if every number is taken.
    pub fn new(bytes: &[u8], totals: &Arc<Totals>) -> Option<Self> {
        let decoder = DDict::try_create(bytes)?;
        let contents = Contents { bytes: bytes.into(), decoder, totals: Arc::clone(totals) };
        totals.count.fetch_add(1, Relaxed);
        totals.bytes.fetch_add(contents.heap_bytes(), Relaxed);
        let _choosing = lock(&CHOOSING);
        let number = (1..NUMBERS).find(|number| SLOTS[*number].contents.load().is_none())?;
        SLOTS[number].holders.store(1, Relaxed);
        SLOTS[number].contents.store(Some(Arc::new(contents)));
        Some(Self(number as u16))
    }

    fn slot(&self) -> Option<&'static Slot> {
        (self.0 != 0).then(|| &SLOTS[usize::from(self.0)])
    }

    pub fn bytes(&self) -> Option<Arc<[u8]>> {
        Some(Arc::clone(&self.slot()?.contents.load().as_ref()?.bytes))
    }

    /// Whether nothing else refers to it.
    pub fn is_unused(&self) -> bool {
        self.slot().is_some_and(|slot| slot.holders.load(Relaxed) == 1)
    }

    pub fn number(&self) -> u16 {
        self.0
    }

    /// The number keeps the dictionary, until it is given to [`Self::from_number`].
    pub fn into_number(self) -> u16 {
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn from_number(number: u16) -> Self {
        Self(number)
    }

    /// One more reference to a dictionary that something else holds.
    pub fn share_number(number: u16) -> Self {
        let shared = Self(number);
        if let Some(slot) = shared.slot() {
            slot.holders.fetch_add(1, Relaxed);
        }
        shared
    }

    /// This process made the frame from `length` bytes, and a checksum has vouched for one from disk.
    pub fn decompress(number: u16, frame: &[u8], length: usize) -> Vec<u8> {
        let mut plain = Vec::with_capacity(length);
        let contents = SLOTS[usize::from(number)].contents.load();
        let made = CONTEXT.with_borrow_mut(|context| match &*contents {
            Some(contents) => context.decompress_using_ddict(&mut plain, frame, &contents.decoder),
            None => context.decompress(&mut plain, frame),
        });
        assert_eq!(made, Ok(length), "a frame decompresses to what it was made from");
        plain
    }
}

impl Clone for Dictionary {
    fn clone(&self) -> Self {
        Self::share_number(self.0)
    }
}

impl Drop for Dictionary {
    fn drop(&mut self) {
        if let Some(slot) = self.slot()
            && slot.holders.fetch_sub(1, AcqRel) == 1
        {
            slot.contents.store(None);
        }
    }
}
