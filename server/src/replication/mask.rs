//! Hides ostraca's own commands from a stock replica, which would drop their whole transaction.
//!
//! Invariant: a stand-in is as long as the command, so every replica counts the same offsets.

use ostraca_protocol::{Args, Limits, Parsed, encode_command, parse};
use ostraca_text::quote;
use std::borrow::Cow;
use std::collections::HashSet;

pub const UNLIMITED: Limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
/// The log names this many Bloom filters before it may name one again.
const REMEMBERED_FILTERS: usize = 10_000;

#[derive(Default)]
pub struct Mask {
    reported: HashSet<Vec<u8>>,
}

impl Mask {
    pub fn apply<'b>(&mut self, stream: &'b [u8]) -> Cow<'b, [u8]> {
        let (mut masked, mut spans, mut at) = (Cow::Borrowed(stream), Vec::new(), 0);
        while let Ok(Parsed::Array { end }) = parse(&stream[at..], 0, UNLIMITED, &mut spans) {
            let args = Args::new(&stream[at..], &spans);
            let is_in = |family: &[u8]| {
                args.len() > 1
                    && args[0].get(..family.len()).is_some_and(|it| it.eq_ignore_ascii_case(family))
            };
            if is_in(b"bf.") {
                self.report(&args[1]);
            }
            if (is_in(b"bf.") || is_in(b"cache."))
                && let Some(stand_in) = stand_in(end)
            {
                masked.to_mut()[at..at + end].copy_from_slice(&stand_in);
            }
            spans.clear();
            at += end;
        }
        masked
    }

    fn report(&mut self, key: &[u8]) {
        let key = &key[..key.len().min(200)];
        if !self.reported.contains(key) {
            if self.reported.len() == REMEMBERED_FILTERS {
                self.reported.clear();
            }
            self.reported.insert(key.into());
            log::warn!(
                "Only ostraca replicas get writes to the Bloom filter {}",
                crate::logging::user_data(quote(key))
            );
        }
    }
}

/// One name alone would miss a length wherever its argument's gains a digit.
fn stand_in(length: usize) -> Option<Vec<u8>> {
    let mut candidates =
        ["PING", "EXISTS"].into_iter().flat_map(|name| (1..=10).map(move |digits| (name, digits)));
    let (name, padding) = candidates.find_map(|(name, digits)| {
        let padding =
            length.checked_sub("*2\r\n$4\r\n\r\n$\r\n\r\n".len() + name.len() + digits)?;
        (padding.max(1).ilog10() as usize + 1 == digits).then_some((name, padding))
    })?;
    let mut bytes = Vec::new();
    encode_command(&mut bytes, [name, &"-".repeat(padding)].iter());
    Some(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn there_is_a_stand_in_of_every_length() {
        for length in (20..1100).chain(9_990..10_050) {
            assert_eq!(super::stand_in(length).unwrap().len(), length);
        }
    }
}
