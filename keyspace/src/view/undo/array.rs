//! Changes to an array, each recorded with what it replaced. See [`super::steps`].

use super::steps::{OTHER_KIND, Step};
use crate::view::Edit;
use ostraca_storage::collections::array::Array;

/// For more elements than this, a clone is the cheaper record: it costs one path of the tree.
const MOST_RECORDED: usize = 64;

impl Edit<'_, '_, Array> {
    #[inline]
    pub fn set(&mut self, index: u64, value: &[u8]) -> bool {
        self.recorded(|array, steps| {
            steps.push(Step::Element(index, array.get(index).map(Box::from)));
        })
        .set(index, value)
    }

    #[inline]
    pub fn seek(&mut self, cursor: u64) {
        self.recorded(|array, steps| steps.push(Step::Cursor(array.cursor()))).seek(cursor);
    }

    pub fn remove(&mut self, from: u64, to: u64) -> usize {
        if self.db().is_tentative() && self.measure(from, to).count > MOST_RECORDED {
            return Array::remove(self, from, to);
        }
        self.recorded(|array, steps| {
            // An array that loses its last element loses its cursor too.
            steps.push(Step::Cursor(array.cursor()));
            let removed = array.range(from, to);
            steps.extend(removed.map(|(index, value)| Step::Element(index, Some(value.into()))));
        })
        .remove(from, to)
    }
}

pub(super) fn restore(array: &mut Array, steps: impl Iterator<Item = Step>) {
    for step in steps {
        match step {
            Step::Element(index, Some(value)) => _ = array.set(index, &value),
            Step::Element(index, None) => _ = array.remove(index, index),
            Step::Cursor(cursor) => array.seek(cursor),
            _ => unreachable!("{OTHER_KIND}"),
        }
    }
}
