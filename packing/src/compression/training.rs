//! Makes a dictionary from samples, and compresses with one.

use super::Dictionary;
use super::dictionary::Totals;
use crate::{INLINE_HEADER, Packed};
use std::collections::HashSet;
use std::sync::Arc;
use zstd_safe::{CCtx, CDict, CParameter, FrameFormat};

const LEVEL: i32 = 3;
const DICTIONARY_BYTES: usize = 32 * 1024;
/// A dictionary helps most at the start of a value.
const LONGEST_SAMPLE: usize = 16 * 1024;
/// A family is trained once it has this much, or less if it has no more values.
const ENOUGH_BYTES: usize = 768 * 1024;
const ENOUGH_SAMPLES: usize = 4096;
const FEWEST_BYTES: usize = 48 * 1024;
const FEWEST_SAMPLES: usize = 16;
/// One sample in so many is kept out of the training, to judge its result.
const HELD_OUT: usize = 8;
/// A longer value is tried on so many of its bytes first, before memory is taken for all of it.
const TRIAL_BYTES: usize = 256 * 1024;

/// The longest frame that is worth keeping: it must save an eighth.
fn longest_frame(length: usize) -> usize {
    (length - length / 8).saturating_sub(INLINE_HEADER)
}

/// zstd's state for compressing. Its frames leave out all that a [`Packed`] knows already.
pub(super) struct Context(CCtx<'static>);

impl Default for Context {
    fn default() -> Self {
        let mut context = CCtx::create();
        for parameter in [
            CParameter::CompressionLevel(LEVEL),
            CParameter::Format(FrameFormat::Magicless),
            CParameter::ContentSizeFlag(false),
            CParameter::DictIdFlag(false),
        ] {
            context.set_parameter(parameter).expect("it is valid");
        }
        Self(context)
    }
}

/// A way to compress: with one dictionary, or with none.
#[derive(Clone)]
pub struct Method {
    dictionary: Dictionary,
    tables: Option<CDict<'static>>,
}

impl Method {
    pub const PLAIN: Self = Self { dictionary: Dictionary::NONE, tables: None };

    pub(super) fn of(dictionary: &Dictionary) -> Self {
        let tables = dictionary.bytes().map(|bytes| CDict::create(&bytes, LEVEL));
        Self { dictionary: dictionary.clone(), tables }
    }

    pub(super) fn number(&self) -> u16 {
        self.dictionary.number()
    }

    fn frame(&self, Context(context): &mut Context, value: &[u8]) -> Vec<u8> {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(value.len()));
        match &self.tables {
            Some(tables) => context.compress_with_cdict(&mut frame, value, tables),
            None => context.compress2(&mut frame, value),
        }
        .expect("the frame has room for any outcome");
        frame
    }

    /// `None` if the value does not shrink enough.
    pub(super) fn compress(&self, context: &mut Context, value: &[u8]) -> Option<Packed> {
        let mut shrink = |bytes: &[u8]| {
            Some(self.frame(context, bytes)).filter(|it| it.len() <= longest_frame(bytes.len()))
        };
        u32::try_from(value.len()).ok()?;
        if value.len() > 4 * TRIAL_BYTES {
            shrink(&value[value.len() / 2..][..TRIAL_BYTES])?;
        }
        // Shrinking the frame in place might leave it in its much larger block.
        let frame = shrink(value)?.as_slice().to_vec();
        Some(Packed::compressed(self.dictionary.clone(), value.len(), frame))
    }

    /// Compresses a long value, on any thread. `None` if it does not shrink enough.
    pub fn compress_alone(&self, value: &[u8]) -> Option<Packed> {
        self.compress(&mut Context::default(), value)
    }

    /// For tests: the value compressed, even if that makes it longer.
    pub(super) fn compress_anyway(&self, context: &mut Context, value: &[u8]) -> Packed {
        Packed::compressed(self.dictionary.clone(), value.len(), self.frame(context, value))
    }
}

/// The starts of some values of one family.
#[derive(Default)]
pub(super) struct Samples {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    keys: HashSet<u64>,
}

impl Samples {
    /// Returns false if it has this key's value already.
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> bool {
        let is_new = self.keys.insert(xxhash_rust::xxh3::xxh3_64(key));
        if is_new {
            self.lengths.push(value.len().min(LONGEST_SAMPLE));
            self.bytes.extend_from_slice(&value[..value.len().min(LONGEST_SAMPLE)]);
        }
        is_new
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn are_enough(&self) -> bool {
        self.bytes.len() >= ENOUGH_BYTES || self.lengths.len() >= ENOUGH_SAMPLES
    }

    pub fn would_do(&self) -> bool {
        self.bytes.len() >= FEWEST_BYTES && self.lengths.len() >= FEWEST_SAMPLES
    }
}

/// A dictionary that is yet to be trained, for [`super::Families::train`].
pub struct Training {
    pub(super) family: u64,
    /// The number of flushes before it began.
    pub(super) epoch: u64,
    pub(super) samples: Samples,
}

/// The best dictionary for some samples, and the share of their size that it leaves. `None` if the
/// values do not shrink.
pub(super) fn train(samples: &Samples, totals: &Arc<Totals>) -> Option<(Dictionary, f64)> {
    let (held_lengths, lengths) = samples.lengths.split_at(samples.lengths.len() / HELD_OUT);
    let (held_out, bytes) = samples.bytes.split_at(held_lengths.iter().sum());
    let mut context = Context::default();
    let mut share_left_by = |dictionary: &Dictionary| {
        let (method, mut rest, mut left) = (Method::of(dictionary), held_out, 0);
        for length in held_lengths {
            let value = rest.split_off(..*length).expect("the lengths add up");
            left += value.len().min(INLINE_HEADER + method.frame(&mut context, value).len());
        }
        left as f64 / held_out.len() as f64
    };
    let mut best = (Dictionary::NONE, share_left_by(&Dictionary::NONE));
    let mut trained = Vec::with_capacity(DICTIONARY_BYTES.min(bytes.len() / 8));
    // The trainer refuses samples that have nothing in common.
    if zstd_safe::train_from_buffer(&mut trained, bytes, lengths).is_ok()
        && let Some(dictionary) = Dictionary::new(&trained, totals)
        && let share = share_left_by(&dictionary)
        && share < 0.97 * best.1
    {
        best = (dictionary, share);
    }
    (best.1 < 0.9).then_some(best)
}
