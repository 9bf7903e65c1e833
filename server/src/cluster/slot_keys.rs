//! A table's keys by slot, found by walking it.

use ostraca_keyspace::slot_of;
use ostraca_storage::{Entry, Table};
use std::collections::BTreeMap;

pub trait SlotKeys {
    fn groups(&self) -> impl Iterator<Item = (u16, usize)>;
    fn group(&self, slot: u16) -> impl Iterator<Item = Entry<'_>>;

    fn group_len(&self, slot: u16) -> usize {
        self.group(slot).count()
    }
}

impl SlotKeys for Table {
    fn groups(&self) -> impl Iterator<Item = (u16, usize)> {
        let mut counts = BTreeMap::new();
        for entry in self.iter() {
            *counts.entry(slot_of(entry.key())).or_default() += 1;
        }
        counts.into_iter()
    }

    fn group(&self, slot: u16) -> impl Iterator<Item = Entry<'_>> {
        self.iter().filter(move |entry| slot_of(entry.key()) == slot)
    }
}
