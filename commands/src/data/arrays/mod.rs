//! Commands on arrays.

mod grep;
mod info;
mod reads;
mod reduce;
mod regex;
mod writes;

use crate::prelude::*;
use ostraca_storage::collections::array::{Array, Totals};
use ostraca_text::parse_u64;
use std::sync::LazyLock;

pub(super) const GROUP: Group = Group {
    name: "array",
    categories: Categories::ARRAY,
    files: &[grep::COMMANDS, info::COMMANDS, reads::COMMANDS, reduce::COMMANDS, writes::COMMANDS],
};

const INVALID_INDEX: &str = "ERR invalid array index";

fn index(text: &[u8]) -> Result<u64, CommandError> {
    parse_u64(text).filter(|index| *index <= Array::LAST_INDEX).ok_or(INVALID_INDEX.into())
}

/// Checks indexes that will be read again, so that a bad one changes nothing.
fn check_indexes<'a>(mut texts: impl Iterator<Item = &'a [u8]>) -> Outcome {
    texts.try_for_each(|text| index(text).map(drop))
}

fn limit(text: &[u8]) -> Result<usize, CommandError> {
    match integer(text)? {
        limit @ 1.. => Ok(limit as usize),
        _ => Err("ERR LIMIT must be positive".into()),
    }
}

/// A missing key reads as an empty array.
fn or_empty(array: Option<&Array>) -> &Array {
    static EMPTY: LazyLock<Array> = LazyLock::new(Array::default);
    array.unwrap_or(&EMPTY)
}

/// The cost of a pass over some elements.
fn cost(totals: Totals) -> usize {
    totals.count + bytes_cost(totals.bytes)
}

/// An index that RESP's integers cannot hold is a big number, or in RESP2 a string.
#[inline]
fn reply_index(reply: &mut Reply, index: u64) {
    match i64::try_from(index) {
        Ok(index) => reply.integer(index),
        Err(_) if reply.is_resp3() => reply.raw(format!("({index}\r\n").as_bytes()),
        Err(_) => reply.bulk_integer(index),
    }
}

fn reply_element(reply: &mut Reply, (index, value): (u64, &[u8])) {
    reply.array(2);
    reply_index(reply, index);
    reply.bulk(value);
}
