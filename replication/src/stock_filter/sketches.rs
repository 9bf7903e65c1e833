//! Keeps filters and sketches from a replica that cannot hold them.
//!
//! Invariant: such a replica has no key under a name that holds one on the primary, and every other
//! key is the same. So a write that puts one in another key's place removes that key there.

use super::{Form, StockFilter, command, is_any};
use ostraca_persistence::rdb::{self, Feature, Needs, Target};
use ostraca_protocol::Args;
use ostraca_runtime::redact::user_data;
use ostraca_text::quote;

/// The server log names this many keys before it may name one again.
const REMEMBERED_KEYS: usize = 10_000;
const PREFIXES: [&[u8]; 5] = [b"bf.", b"cf.", b"cms.", b"topk.", b"tdigest."];
const COPY: Feature = Feature::new("COPY of a filter or a sketch", (u16::MAX, 0), None);

/// What this command says that the next one needs.
pub(super) fn announced_by(args: Args<'_>) -> Option<Needs> {
    let is_ping = args.len() == 2 && &args[0] == b"PING";
    [Needs::Module, Needs::Ostraca]
        .into_iter()
        .find(|it| is_ping && &args[1] == rdb::announcement(*it))
}

impl StockFilter {
    /// What `target` gets for a write of a filter or a sketch. `None` if this is none, or if the
    /// replica takes it like any other write.
    pub(super) fn sketch_form(
        &mut self,
        name: &[u8],
        args: Args<'_>,
        target: Target,
    ) -> Result<Option<Form>, Feature> {
        let needs = match name {
            _ if self.announced.is_some() => self.announced,
            b"restore" => args.get(3).and_then(rdb::sketch_needs),
            _ => PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then_some(Needs::Module),
        };
        let Some(needs) = needs else { return Ok(None) };
        let is_met = target.meets(needs);
        // No command of the same length can stand for these, but a full sync brings their result.
        if name == b"copy" && (is_met || args.iter().skip(3).any(|it| is_any(it, &["replace"]))) {
            return Err(COPY);
        } else if is_met {
            return Ok(None);
        }
        let unlink =
            |keys| command([&b"UNLINK"[..]].into_iter().chain(args.iter().skip(1).take(keys)));
        let (index, form) = match name {
            b"rename" => (2, unlink(2)),
            b"restore" => (1, unlink(1)),
            b"copy" => (2, Form::Nothing),
            _ => (1, Form::Nothing),
        };
        self.report(args.get(index).unwrap_or_default(), needs, target);
        Ok(Some(form))
    }

    fn report(&mut self, key: &[u8], needs: Needs, target: Target) {
        let key = &key[..key.len().min(200)];
        if !self.reported_keys.contains(key) {
            if self.reported_keys.len() == REMEMBERED_KEYS {
                self.reported_keys.clear();
            }
            self.reported_keys.insert(key.into());
            let (key, reason) = (user_data(quote(key)), target.explain(needs));
            log::warn!("A replica goes without the writes to {key}, which {reason}");
        }
    }
}
