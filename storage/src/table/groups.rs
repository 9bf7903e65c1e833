//! An index of a table's keys by group, for the slots of a cluster.
//!
//! A group lists the top 32 bits of each of its keys' hashes. Those lead to one bucket of the table,
//! and stay true when entries move. The lists are cut into short runs by linear hashing, so no
//! change costs more than one run, however many keys share a group.
//!
//! Invariant: a group lists a prefix once for each of its keys that has it.

use super::{Entry, Table};
use rustc_hash::FxHashMap;

/// The mean length of a run, past which a group gets another.
const RUN: usize = 128;

pub(super) struct Groups {
    group_of: fn(&[u8]) -> u16,
    groups: FxHashMap<u16, Group>,
}

#[derive(Default)]
struct Group {
    len: usize,
    runs: Vec<Vec<u32>>,
}

fn prefix_of(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// Which of `runs` runs a prefix belongs to.
fn run_of(prefix: u32, runs: usize) -> usize {
    let span = runs.next_power_of_two();
    let index = prefix as usize & (span - 1);
    if index < runs { index } else { index - span / 2 }
}

impl Group {
    fn add(&mut self, prefix: u32) {
        let count = self.runs.len();
        if self.len >= count * RUN {
            self.runs.reserve_exact(1 + count / 8);
            let mut moved = Vec::new();
            if count > 0 {
                let parent = &mut self.runs[run_of(count as u32, count)];
                moved.extend(parent.extract_if(.., |it| run_of(*it, count + 1) == count));
                parent.shrink_to_fit();
                moved.shrink_to_fit();
            }
            self.runs.push(moved);
        }
        let index = run_of(prefix, self.runs.len());
        let run = &mut self.runs[index];
        if run.len() == run.capacity() {
            // Doubling would leave a third of the index empty.
            run.reserve_exact(4 + run.len() / 8);
        }
        run.push(prefix);
        self.len += 1;
    }

    fn remove(&mut self, prefix: u32) {
        let count = self.runs.len();
        let run = &mut self.runs[run_of(prefix, count)];
        let at = run.iter().position(|it| *it == prefix).expect("every key is listed");
        run.swap_remove(at);
        if run.capacity() > 2 * run.len() + 8 {
            run.shrink_to_fit();
        }
        self.len -= 1;
        if self.len < (count - 1) * RUN / 4 {
            let last = self.runs.pop().expect("there are several");
            self.runs[run_of(count as u32 - 1, count - 1)].extend(last);
            self.runs.shrink_to(2 * count);
        }
    }
}

impl Groups {
    #[inline(never)]
    pub fn add(&mut self, hash: u64, key: &[u8]) {
        self.groups.entry((self.group_of)(key)).or_default().add(prefix_of(hash));
    }
}

impl Table {
    /// An empty table that can count and list its keys by `group_of`.
    pub fn grouped_by(group_of: fn(&[u8]) -> u16) -> Self {
        let mut table = Self::default();
        table.groups = Some(Box::new(Groups { group_of, groups: FxHashMap::default() }));
        table
    }

    #[inline(never)]
    pub(super) fn remove_from_group(&mut self, id: super::SlotId) {
        let Some(index) = &mut self.groups else { return };
        let key = self.segments[id.segment as usize].slot(id.place()).entry().key();
        let number = (index.group_of)(key);
        let group = index.groups.get_mut(&number).expect("every key is listed");
        group.remove(prefix_of(crate::hash(key)));
        if group.len == 0 {
            index.groups.remove(&number);
        }
    }

    /// Each group that has keys, and how many. A table without groups has none.
    pub fn groups(&self) -> impl Iterator<Item = (u16, usize)> {
        self.groups.iter().flat_map(|index| &index.groups).map(|(number, it)| (*number, it.len))
    }

    pub fn group_len(&self, number: u16) -> usize {
        self.groups.as_ref().and_then(|index| index.groups.get(&number)).map_or(0, |it| it.len)
    }

    /// The entries of one group. Each costs about a lookup.
    pub fn group(&self, number: u16) -> impl Iterator<Item = Entry<'_>> {
        let index = self.groups.as_deref();
        let runs = index.and_then(|it| it.groups.get(&number)).into_iter().flat_map(|it| &it.runs);
        let distinct = runs.flat_map(|run| {
            run.iter().enumerate().filter(|(at, it)| !run[..*at].contains(it)).map(|(_, it)| *it)
        });
        distinct
            .flat_map(|prefix| self.with_prefix(prefix))
            .filter(move |entry| index.is_some_and(|index| (index.group_of)(entry.key()) == number))
    }

    fn with_prefix(&self, prefix: u32) -> impl Iterator<Item = Entry<'_>> {
        let first = u64::from(prefix) << 32;
        // No table has 2^32 segments, so the whole range lies in one.
        let segment = &self.segments[self.segment_of(first)];
        let [low, high] =
            [first, first | u64::from(u32::MAX)].map(|it| usize::from(segment.tag(it)));
        let entries = segment.places(low..high + 1).map(|place| segment.slot(place).entry());
        entries.filter(move |entry| prefix_of(crate::hash(entry.key())) == prefix)
    }
}

#[test]
fn groups_follow_insertions_and_removals() {
    use std::collections::BTreeSet;
    // Most keys share group 0, so that it splits and merges its runs.
    let group_of = |key: &[u8]| u16::from(key[0].saturating_sub(250));
    let (mut table, mut model) = (Table::grouped_by(group_of), BTreeSet::new());
    let mut random = crate::Random::with_seed(1);
    for share in [90, 50, 10, 0, 0, 0, 0, 70] {
        for _ in 0..20_000 {
            let key = random.u16(..8000).to_le_bytes();
            let (hash, is_wanted) = (crate::hash(&key), random.u8(..100) < share);
            if is_wanted && model.insert(key) {
                table.insert(hash, &key, super::Content::String(b""), &super::Meta::default());
            } else if !is_wanted && model.remove(&key) {
                table.remove(table.find(hash, &key).unwrap().0);
            }
        }
        for number in 0..7 {
            let mut found: Vec<_> = table.group(number).map(Entry::key).collect();
            found.sort_unstable();
            assert_eq!(table.group_len(number), found.len());
            assert!(found.into_iter().eq(model.iter().filter(|key| group_of(*key) == number)));
        }
        assert_eq!(table.groups().map(|(_, len)| len).sum::<usize>(), model.len());
    }
}
