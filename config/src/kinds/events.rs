//! The letters of `notify-keyspace-events`.
//!
//! Invariant: the bits rise in the order of `LETTERS`, which is the order Redis prints them in.

use super::{Kind, Parsed};

const LETTERS: &str = "g$lshzxetdanocKEmSTIV";

bitflags::bitflags! {
    /// Which events are published, and on which channels.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct KeyspaceEvents: u32 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const ARRAY = 1 << 10;
        const NEW = 1 << 11;
        const OVERWRITTEN = 1 << 12;
        const TYPE_CHANGED = 1 << 13;
        const KEYSPACE = 1 << 14;
        const KEYEVENT = 1 << 15;
        const KEY_MISS = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;
        /// The letter `A`: every class from `GENERIC` to `ARRAY`.
        const ALL_CLASSES = (1 << 11) - 1;
    }
}

pub(crate) struct EventLetters;

impl Kind<KeyspaceEvents> for EventLetters {
    fn parse(&self, text: &[u8], _: &KeyspaceEvents) -> Parsed<KeyspaceEvents> {
        let event = |&letter: &u8| match LETTERS.find(char::from(letter)) {
            Some(bit) => Ok(KeyspaceEvents::from_bits_retain(1 << bit)),
            None if letter == b'A' => Ok(KeyspaceEvents::ALL_CLASSES),
            None => Err("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into()),
        };
        text.iter().map(event).collect()
    }

    /// Redis leaves out `n`, `o` and `c` after `A`, although `A` does not imply them.
    fn show(&self, events: &KeyspaceEvents) -> Vec<u8> {
        let mut letters = self.save(events);
        if events.contains(KeyspaceEvents::ALL_CLASSES) {
            letters.retain(|letter| !b"noc".contains(letter));
        }
        letters
    }

    fn save(&self, events: &KeyspaceEvents) -> Vec<u8> {
        let (mut letters, rest) = if events.contains(KeyspaceEvents::ALL_CLASSES) {
            (vec![b'A'], events.difference(KeyspaceEvents::ALL_CLASSES))
        } else {
            (vec![], *events)
        };
        letters.extend(rest.iter().map(|event| LETTERS.as_bytes()[event.bits().ilog2() as usize]));
        letters
    }

    fn takes(&self) -> String {
        format!("letters of A{LETTERS}")
    }
}
