//! What SSCAN, HSCAN and ZSCAN share: the options, the filtering and the shape of the reply.

use crate::data::keys::scan::{ScanOptions, Scanned, cursor};
use crate::prelude::*;
use ostraca_storage::{Kind, Object};

/// One call's request, and its reply so far.
pub struct Page<'a> {
    pub cursor: u64,
    pub options: ScanOptions<'a>,
    reply: &'a mut Reply,
    written: usize,
}

impl Page<'_> {
    /// Shows a member and its value, as far as the options allow.
    pub fn show(&mut self, member: &[u8], value: Option<&[u8]>) {
        if self.options.pattern.matches(member) {
            let value = value.filter(|_| !self.options.without_values);
            for element in std::iter::once(member).chain(value) {
                self.reply.bulk(element);
                self.written += 1;
            }
        }
    }
}

/// `walk` fills the page, and returns the next cursor.
pub fn scan<T: Object>(
    db: &Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    walk: impl FnOnce(&T, &mut Page<'_>) -> u64,
) -> Outcome {
    let (cursor, start) = (cursor(&args[2])?, reply.mark());
    let (mut next, mut written) = (0, 0);
    if let Some(collection) = db.get::<T>(&args[1])? {
        let scanned = if T::KIND == Kind::Hash { Scanned::Hash } else { Scanned::Other };
        let options = ScanOptions::parse(args, 3, scanned)?;
        if db.is_costly(options.count) {
            db.offload_read(options.count.min(collection.heap_bytes() / 16), reply)?;
        }
        let mut page = Page { cursor, options, reply, written };
        next = walk(collection, &mut page);
        written = page.written;
    }
    reply.insert_header(start, |reply| {
        reply.array(2);
        reply.bulk_integer(next);
        reply.array(written);
    });
    Ok(())
}
