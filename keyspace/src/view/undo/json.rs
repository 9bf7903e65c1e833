//! Changes to a JSON document, each recorded with its inverse. See [`super::steps`].

use super::steps::{OTHER_KIND, Step};
use crate::view::Edit;
use ostraca_storage::json::{self, Change, Json};

impl Edit<'_, '_, Json> {
    pub fn apply(&mut self, location: &[json::Step], change: Change) {
        let removed = if let Change::Splice(range, _) = &change { range.len() } else { 0 };
        let length = self.node().weight();
        let document = self.recorded_removal(removed, length, |document, steps| {
            let inverse = change.inverse(document.node().at(location).expect("it exists"));
            steps.push(Step::Json(location.into(), Box::new(inverse)));
        });
        match change {
            Change::Replace(new) if location.is_empty() => {
                let old = std::mem::replace(document, new);
                self.db().shared.lazyfree.discard_value(Some(old.into()));
            }
            _ => document.apply(location, change),
        }
    }
}

pub(super) fn restore(document: &mut Json, steps: impl Iterator<Item = Step>) {
    for step in steps {
        let Step::Json(location, inverse) = step else { unreachable!("{OTHER_KIND}") };
        document.apply(&location, *inverse);
    }
}
