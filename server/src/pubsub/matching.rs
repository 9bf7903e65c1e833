//! Matches a round's channels against the patterns, and its changed keys against the prefixes of
//! BCAST tracking, before the round's turn to commit. Many rounds do that at once.
//!
//! Invariant: commit uses the matches only if the patterns and prefixes at its position are those
//! that they were made with. Otherwise it matches by itself, and publishes the current ones.

use super::events::Notification;
use ostraca_buffers::Chain;
use ostraca_keyspace::Effect;
use ostraca_text::glob_match;
use std::collections::VecDeque;
use std::sync::Arc;

/// The patterns and prefixes, in the router's order.
#[derive(Default)]
pub(super) struct Filters {
    /// How many times the router had changed them.
    pub version: u64,
    pub patterns: Vec<Arc<[u8]>>,
    pub prefixes: Vec<Arc<[u8]>>,
}

/// For each message and each change of a round, in order, the indexes of the filters that it passes.
pub struct Matches {
    pub(super) filters: Arc<Filters>,
    /// `None` ends the indexes of one message or change.
    indexes: VecDeque<Option<u32>>,
}

impl Matches {
    /// `None` if there is nothing to match against.
    pub(super) fn of(filters: &Arc<Filters>, effects: &[(&Effect, &Chain)]) -> Option<Self> {
        let Filters { patterns, prefixes, .. } = &**filters;
        if patterns.is_empty() && prefixes.is_empty() {
            return None;
        }
        let mut indexes = VecDeque::new();
        let mut add = |list: &[Arc<[u8]>], passes: &dyn Fn(&[u8]) -> bool| {
            if !list.is_empty() {
                let passed = (0..).zip(list).filter(|(_, filter)| passes(filter));
                indexes.extend(passed.map(|(index, _)| Some(index)).chain([None]));
            }
        };
        for (effect, bytes) in effects {
            let bytes = bytes.copied();
            match effect {
                Effect::Publish { is_sharded: false, channel, .. } => {
                    add(patterns, &|pattern| glob_match(pattern, &bytes[channel.clone()]));
                }
                &&Effect::Event { db, event, channels, ref key, ref fields }
                    if !patterns.is_empty() =>
                {
                    let (event, key, fields) = (event.name, &bytes[key.clone()], fields.as_deref());
                    Notification { channels, db, event, key, fields }.for_each_message(
                        |channel, _| {
                            add(patterns, &|pattern| glob_match(pattern, channel));
                        },
                    );
                }
                Effect::Changed { key: Some(key), .. } => {
                    add(prefixes, &|prefix| bytes[key.clone()].starts_with(prefix));
                }
                _ => {}
            }
        }
        Some(Self { filters: Arc::clone(filters), indexes })
    }

    /// Takes the indexes of the patterns that the next message matches.
    pub(super) fn next_patterns(&mut self) -> impl Iterator<Item = usize> {
        next(&mut self.indexes, &self.filters.patterns)
    }

    /// Takes the prefixes of the next changed key.
    pub(super) fn next_prefixes(&mut self) -> impl Iterator<Item = &Arc<[u8]>> {
        let prefixes = &self.filters.prefixes;
        next(&mut self.indexes, prefixes).map(|index| &prefixes[index])
    }
}

fn next(indexes: &mut VecDeque<Option<u32>>, list: &[Arc<[u8]>]) -> impl Iterator<Item = usize> {
    let has_entry = !list.is_empty();
    let pop = move || has_entry.then(|| indexes.pop_front().expect("every effect was matched"))?;
    std::iter::from_fn(pop).map(|index| index as usize)
}
