//! A scratch map for set algebra, from borrowed members to values, in order of arrival.
//!
//! Invariant: the slots, a power of two and never half full, hold each entry's hash and number.

use super::member::Hashed;

const VACANT: (u32, u32) = (0, u32::MAX);

pub struct Gather<'a, T> {
    pub entries: Vec<(Hashed<'a>, T)>,
    slots: Vec<(u32, u32)>,
}

impl<'a, T> Gather<'a, T> {
    pub fn with_capacity(entries: usize) -> Self {
        let slots = vec![VACANT; (entries * 2 + 2).next_power_of_two()];
        Self { entries: Vec::with_capacity(entries), slots }
    }

    /// The first slot for this hash that is vacant or that `accept` takes.
    #[inline]
    fn probe(&self, hash: u32, accept: impl Fn(u32, usize) -> bool) -> usize {
        let mask = self.slots.len() - 1;
        let mut place = hash as usize & mask;
        while self.slots[place] != VACANT
            && !accept(self.slots[place].0, self.slots[place].1 as usize)
        {
            place = (place + 1) & mask;
        }
        place
    }

    #[inline]
    pub fn position(&self, member: &mut Hashed<'_>) -> Option<usize> {
        let hash = member.hash();
        let same = |other, at: usize| other == hash && *self.entries[at].0.bytes == *member.bytes;
        Some(self.slots[self.probe(hash, same)])
            .filter(|&slot| slot != VACANT)
            .map(|slot| slot.1 as usize)
    }

    #[inline]
    fn put(&mut self, slot: (u32, u32)) {
        let place = self.probe(slot.0, |_, _| false);
        self.slots[place] = slot;
    }

    /// Adds a member, or returns the value that it already has.
    #[inline]
    pub fn add(&mut self, mut member: Hashed<'a>, value: T) -> Option<&mut T> {
        if let Some(at) = self.position(&mut member) {
            return Some(&mut self.entries[at].1);
        }
        self.put((member.hash(), self.entries.len() as u32));
        self.entries.push((member, value));
        if self.entries.len() * 2 >= self.slots.len() {
            let doubled = vec![VACANT; self.slots.len() * 2];
            let old = std::mem::replace(&mut self.slots, doubled);
            old.into_iter().filter(|&slot| slot != VACANT).for_each(|slot| self.put(slot));
        }
        None
    }
}
