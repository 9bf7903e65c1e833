//! What is known of each family of keys, and the choice of a way to compress each value.
//!
//! Invariant: families, dictionaries and samples are all bounded. A value is put off at most twice
//! for sampling, so a caller that keeps offering it gets an answer.

use super::Dictionary;
use super::dictionary::Totals;
use super::names::{COMMON, family_of};
use super::training::{Context, Method, Samples, Training, train};
use crate::{INLINE_HEADER, Packed, PackedRef, lock};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const MOST_FAMILIES: usize = 256;
const MOST_DICTIONARIES: usize = 128;
/// Past this many, no family is retrained, so that new families can still have one.
const MOST_FOR_RETRAINING: usize = 96;
const MOST_SAMPLE_BYTES: usize = 8 << 20;
/// A family's results are judged after each so many bytes. It is retrained if they are worse than
/// expected by the factor [`DRIFT`].
const WINDOW_BYTES: usize = 1 << 20;
const DRIFT: f64 = 1.3;
/// A dictionary from too few samples is replaced once it has served this many times their size.
const OUTGROWN: usize = 16;

/// After so many idle milliseconds, what compressing needs is freed.
const IDLE: i64 = 5_000;
/// The same for samples, which hold users' values. A hopeless family is tried again this often.
const LONG_IDLE: i64 = 600_000;

#[derive(Default)]
pub struct Families {
    state: Mutex<State>,
    totals: Arc<Totals>,
}

#[derive(Default)]
struct State {
    families: BTreeMap<u64, Family>,
    /// The contexts that no [`Compressor`] has.
    contexts: Vec<Context>,
    sample_bytes: usize,
    trainings: usize,
    finished_trainings: u64,
    epoch: u64,
    /// In milliseconds, as of the last cron.
    now: i64,
    last_used: i64,
}

struct Family {
    stage: Stage,
    has_drifted: bool,
    /// When it was last used, or found hopeless.
    since: i64,
}

enum Stage {
    Sampling(Samples),
    Training,
    Compressing(Trained),
    Hopeless,
}

struct Trained {
    dictionary: Dictionary,
    method: Option<Method>,
    /// The share of a value's size that should be left. `None` until the first window ends.
    expected: Option<f64>,
    window: Tally,
    /// The bytes until it is retrained, if it had too few samples.
    lifetime: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    plain: usize,
    stored: usize,
}

impl Trained {
    /// Returns whether the family needs another dictionary.
    fn record(&mut self, tally: Tally) -> bool {
        self.window.plain += tally.plain;
        self.window.stored += tally.stored;
        self.lifetime = self.lifetime.map(|bytes| bytes.saturating_sub(tally.plain));
        if self.window.plain < WINDOW_BYTES {
            return false;
        }
        let Tally { plain, stored } = std::mem::take(&mut self.window);
        let share = stored as f64 / plain as f64;
        let expected = *self.expected.get_or_insert(share);
        share > (expected * DRIFT).clamp(0.05, 0.97) || self.lifetime == Some(0)
    }
}

/// What is to be done with a value, or has been.
pub enum Attempt<T> {
    Done(T),
    /// It does not shrink, or its family does not.
    Useless,
    /// It was taken as a sample, and should be offered again later.
    Sampled,
    /// Its family's dictionary is being trained. If that is given, the caller must see to it.
    Training(Option<Training>),
}

impl State {
    /// `None` if the family cannot have a dictionary of its own, for now.
    fn choose(
        &mut self,
        id: u64,
        (key, value): (&[u8], &[u8]),
        dictionaries: usize,
    ) -> Option<Attempt<Method>> {
        let may_train = dictionaries + self.trainings < MOST_DICTIONARIES;
        if !self.families.contains_key(&id) {
            if !may_train || self.families.len() >= MOST_FAMILIES && id != COMMON {
                return None;
            }
            let stage = Stage::Sampling(Samples::default());
            self.families.insert(id, Family { stage, has_drifted: false, since: self.now });
        }
        let family = self.families.get_mut(&id)?;
        let samples = match &mut family.stage {
            Stage::Hopeless => return Some(Attempt::Useless),
            Stage::Training => return Some(Attempt::Training(None)),
            Stage::Compressing(Trained { dictionary, method, .. }) => {
                family.since = self.now;
                let method = method.get_or_insert_with(|| Method::of(dictionary));
                return Some(Attempt::Done(method.clone()));
            }
            Stage::Sampling(_) if !may_train => return None,
            Stage::Sampling(samples) => samples,
        };
        family.since = self.now;
        let before = samples.bytes();
        // A key that comes again shows that the caller has been round all of them.
        let is_added = self.sample_bytes < MOST_SAMPLE_BYTES && samples.add(key, value);
        self.sample_bytes += samples.bytes() - before;
        if !samples.are_enough() && (is_added || !samples.would_do()) {
            return is_added.then_some(Attempt::Sampled);
        }
        let samples = std::mem::take(samples);
        family.stage = Stage::Training;
        self.sample_bytes -= samples.bytes();
        self.trainings += 1;
        Some(Attempt::Training(Some(Training { family: id, epoch: self.epoch, samples })))
    }

    fn record(&mut self, known: &Known, dictionaries: usize) {
        if let Some(family) = self.families.get_mut(&known.family)
            && let Stage::Compressing(trained) = &mut family.stage
            && trained.dictionary.number() == known.method.number()
            && trained.record(known.tally)
            && dictionaries + self.trainings < MOST_FOR_RETRAINING
        {
            family.has_drifted = trained.lifetime != Some(0);
            family.stage = Stage::Sampling(Samples::default());
        }
    }
}

impl Families {
    pub fn compressor(&self) -> Compressor<'_> {
        Compressor { families: self, context: None, known: Vec::new() }
    }

    /// Takes about a tenth of a second.
    pub fn train(&self, Training { family, epoch, samples }: Training) {
        let outcome = train(&samples, &self.totals);
        let state = &mut *lock(&self.state);
        state.trainings -= 1;
        state.finished_trainings += 1;
        let Some(family) = state.families.get_mut(&family).filter(|_| state.epoch == epoch) else {
            return;
        };
        family.since = state.now;
        family.stage = outcome.map_or(Stage::Hopeless, |(dictionary, share)| {
            Stage::Compressing(Trained {
                dictionary,
                method: None,
                // Samples may never foretell this family's results. It is then retrained only once.
                expected: (!family.has_drifted).then_some(share),
                window: Tally::default(),
                lifetime: (!samples.are_enough()).then(|| OUTGROWN * samples.bytes()),
            })
        });
    }

    /// Frees what has been idle. `now` is in milliseconds.
    pub fn cron(&self, now: i64) {
        let state = &mut *lock(&self.state);
        state.now = now;
        if now - state.last_used > IDLE {
            state.contexts = Vec::new();
        }
        let is_crowded =
            state.families.len() >= MOST_FAMILIES || state.sample_bytes >= MOST_SAMPLE_BYTES;
        state.families.retain(|_, Family { stage, since, .. }| match stage {
            Stage::Sampling(samples)
                if now - *since > if is_crowded { IDLE } else { LONG_IDLE } =>
            {
                state.sample_bytes -= samples.bytes();
                false
            }
            Stage::Compressing(trained) if now - *since > IDLE => {
                trained.method = None;
                let has_none = trained.dictionary.number() == Dictionary::NONE.number();
                !(trained.dictionary.is_unused() || has_none && now - *since > LONG_IDLE)
            }
            Stage::Hopeless => now - *since <= LONG_IDLE,
            _ => true,
        });
    }

    /// Forgets every family and sample. A dictionary then lasts only as long as its values.
    pub fn forget(&self) {
        let state = &mut *lock(&self.state);
        state.families.clear();
        state.contexts.clear();
        state.sample_bytes = 0;
        state.epoch += 1;
    }

    pub fn dictionaries(&self) -> usize {
        self.totals.count.load(Relaxed)
    }

    pub fn dictionary_bytes(&self) -> usize {
        self.totals.bytes.load(Relaxed)
    }

    pub fn finished_trainings(&self) -> u64 {
        lock(&self.state).finished_trainings
    }

    pub fn hopeless(&self) -> usize {
        lock(&self.state).families.values().filter(|it| matches!(it.stage, Stage::Hopeless)).count()
    }
}

struct Known {
    family: u64,
    method: Method,
    tally: Tally,
}

/// Compresses a few values in a row, and locks the families only once for each family.
pub struct Compressor<'f> {
    families: &'f Families,
    context: Option<Context>,
    known: Vec<Known>,
}

impl Compressor<'_> {
    fn find(&mut self, key: &[u8], value: &[u8]) -> Attempt<usize> {
        for family in [family_of(key), COMMON] {
            if let Some(index) = self.known.iter().position(|it| it.family == family) {
                return Attempt::Done(index);
            }
            let dictionaries = self.families.dictionaries();
            match lock(&self.families.state).choose(family, (key, value), dictionaries) {
                Some(attempt) => return attempt.and_then(|method| self.learn(family, method)),
                None if family == COMMON => break,
                None => {}
            }
        }
        /// Stands for no family, so that the common one is asked again for each value.
        const NOBODY: u64 = u64::MAX;
        let known = self.known.iter().position(|it| it.family == NOBODY);
        known.map_or_else(|| self.learn(NOBODY, Method::PLAIN), Attempt::Done)
    }

    fn learn(&mut self, family: u64, method: Method) -> Attempt<usize> {
        self.known.push(Known { family, method, tally: Tally::default() });
        Attempt::Done(self.known.len() - 1)
    }

    fn context<'c>(families: &Families, context: &'c mut Option<Context>) -> &'c mut Context {
        context.get_or_insert_with(|| lock(&families.state).contexts.pop().unwrap_or_default())
    }

    /// The way to compress a value that is too long to compress here.
    pub fn method(&mut self, key: &[u8], value: &[u8]) -> Attempt<Method> {
        self.find(key, value).and_then(|index| Attempt::Done(self.known[index].method.clone()))
    }

    pub fn compress(&mut self, key: &[u8], value: &[u8]) -> Attempt<Packed> {
        self.find(key, value).and_then(|index| {
            let Known { method, tally, .. } = &mut self.known[index];
            let packed = method.compress(Self::context(self.families, &mut self.context), value);
            let frame = packed.as_ref().and_then(|packed| PackedRef::Object(packed).frame());
            tally.plain += value.len();
            tally.stored += frame.map_or(value.len(), |frame| INLINE_HEADER + frame.len());
            packed.map_or(Attempt::Useless, Attempt::Done)
        })
    }

    /// For tests: the value compressed without a dictionary, even if that makes it longer.
    pub fn compress_anyway(&mut self, value: &[u8]) -> Packed {
        Method::PLAIN.compress_anyway(Self::context(self.families, &mut self.context), value)
    }
}

impl Drop for Compressor<'_> {
    fn drop(&mut self) {
        if let Some(context) = self.context.take() {
            let mut state = lock(&self.families.state);
            state.contexts.push(context);
            state.last_used = state.now;
            for known in &self.known {
                state.record(known, self.families.dictionaries());
            }
        }
    }
}

impl<T> Attempt<T> {
    pub fn and_then<U>(self, next: impl FnOnce(T) -> Attempt<U>) -> Attempt<U> {
        match self {
            Self::Done(done) => next(done),
            Self::Useless => Attempt::Useless,
            Self::Sampled => Attempt::Sampled,
            Self::Training(training) => Attempt::Training(training),
        }
    }
}
