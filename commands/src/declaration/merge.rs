//! How the results of a scattered command become its reply.

use ostraca_protocol::Reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Ok,
    /// The sum of the counts.
    Sum,
    /// An array with an element for each key.
    OneEach,
    /// An array of as many elements as the counts add up to.
    Concatenate,
    /// The sub-op that runs last writes the whole reply, from what the others left for it.
    Last,
}

impl Merge {
    /// Writes what comes before the elements, and returns where the reply starts.
    #[inline]
    pub fn begin(self, keys: usize, reply: &mut Reply) -> usize {
        let start = reply.mark();
        if self == Self::OneEach {
            reply.array(keys);
        }
        start
    }

    #[inline]
    pub fn finish(self, start: usize, total: usize, reply: &mut Reply) {
        match self {
            Self::Ok => reply.ok(),
            Self::Sum => reply.count(total),
            Self::OneEach | Self::Last => {}
            Self::Concatenate => reply.insert_counted_array(start, total),
        }
    }
}
