//! Merges the replies of a round's shard batches.
//!
//! Invariant: a connection gets its replies in the order of its requests, whichever shards ran
//! them, and each push follows the reply of the op that caused it.

use crate::observe::large::PendingReply;
use crate::rounds::{Op, Replies, Scatter, Work};
use crate::{Batch, Engine, Round};
use ostraca_buffers::Part;
use ostraca_commands::Merge;
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::CallerFlags;
use ostraca_protocol::Reply;
use ostraca_runtime::lock;
use std::ops::Range;

const SHORT_REPLY: usize = 64;

#[derive(Default)]
struct Source {
    replies: Box<Replies>,
    next: usize,
    offset: usize,
    next_count: usize,
}

impl Source {
    #[inline]
    fn take(&mut self) -> Range<usize> {
        let start = std::mem::replace(&mut self.offset, self.replies.ends[self.next]);
        self.next += 1;
        start..self.offset
    }

    #[inline]
    fn append_to(&mut self, out: &mut Reply) {
        let range = self.take();
        let own = &mut self.replies.reply;
        if has_references(own) {
            out.append_from(own, range);
        } else {
            copy(own.bytes(), range, out);
        }
    }
}

#[inline]
fn has_references(reply: &Reply) -> bool {
    reply.chain().has_slices() | reply.has_pending()
}

#[inline(always)]
fn copy(bytes: &[u8], range: Range<usize>, out: &mut Reply) {
    let (length, out) = (range.end - range.start, out.chain_mut().copied_mut());
    // A fixed-size copy is a few moves. A variable one is a call and a mispredicted branch.
    match bytes[range.start..].first_chunk::<SHORT_REPLY>() {
        Some(chunk) if length <= SHORT_REPLY => {
            let end = out.len() + length;
            out.extend(chunk);
            out.truncate(end);
        }
        _ => out.extend(&bytes[range]),
    }
}

#[derive(Default)]
pub struct Merger {
    /// The replies of each shard batch.
    sources: Vec<Source>,
    /// Whether the batch being merged came to the memcached port.
    is_memcached: bool,
    /// Whether any reply of the round is pending, or holds a value by reference.
    has_references: bool,
    /// The bytes of all the round's replies.
    bytes: usize,
    /// Some reply may be large enough for COMMANDLOG, so each is measured.
    measures: bool,
}

impl Merger {
    /// Takes the replies out of a round that is done. Then each batch must be merged, in order.
    pub fn begin(&mut self, round: &Round) {
        self.sources.resize_with(round.shard_batches.len(), Source::default);
        self.has_references = false;
        self.bytes = 0;
        for shard_batch in round.used_batches() {
            let source = &mut self.sources[shard_batch];
            std::mem::swap(
                &mut source.replies,
                &mut lock(&round.shard_batches[shard_batch].output).replies,
            );
            source.next = 0;
            source.offset = 0;
            source.next_count = 0;
            self.has_references |= has_references(&source.replies.reply);
            self.bytes += source.replies.reply.size();
        }
    }

    pub fn end(&mut self, round: &Round) {
        for shard_batch in round.used_batches() {
            let replies = &mut self.sources[shard_batch].replies;
            replies.clear();
            // The round gets its buffers back, so its next use finds them in the CPU cache.
            std::mem::swap(replies, &mut lock(&round.shard_batches[shard_batch].output).replies);
        }
    }

    /// Appends a batch's replies to `out`, with each of the connection's pushes after its op.
    pub fn merge<'p>(
        &mut self,
        engine: &Engine,
        state: &RuntimeState,
        round: &Round,
        batch: &Batch,
        pushes: impl Iterator<Item = (u32, Part<'p>)>,
        out: &mut Reply,
    ) {
        self.is_memcached = batch.client.peer.is_memcached;
        self.measures = self.bytes > state.fast.large_reply;
        let Range { start: mut next, end } = batch.ops;
        for (op, bytes) in pushes {
            next = self.merge_ops(engine, state, round, next..end.min(op as usize + 1), out);
            out.chain_mut().append(bytes);
        }
        self.merge_ops(engine, state, round, next..end, out);
    }

    /// Returns the next op, which is past the range if that ended inside a scattered command.
    fn merge_ops(
        &mut self,
        engine: &Engine,
        state: &RuntimeState,
        round: &Round,
        ops: Range<usize>,
        out: &mut Reply,
    ) -> usize {
        let mut next = ops.start;
        while next < ops.end {
            let rest = &round.ops[next..ops.end];
            next += if self.is_memcached {
                self.copy_replies::<true>(rest, out)
            } else {
                self.copy_replies::<false>(rest, out)
            };
            if next == ops.end {
                break;
            }
            let (op, start, size) = (&round.ops[next], out.mark(), out.size());
            next += 1;
            match op.work {
                Work::Hint | Work::Task(_) => {}
                Work::Scatter(_, scatter) => {
                    let Scatter { merge, sub_ops, .. } = round.scatters[scatter as usize];
                    self.merge_sub_ops(merge, &round.ops[next - 1..][..sub_ops], out);
                    next += sub_ops - 1;
                }
                _ => self.sources[usize::from(op.shard_batch)].append_to(out),
            }
            if op.caller.flags.contains(CallerFlags::SILENT) {
                out.truncate(start);
            }
            let bytes = out.size() - size;
            if (bytes > state.fast.large_reply || out.has_pending_from(start)) && !self.is_memcached
            {
                log_reply(engine, state, round, op, start, bytes, out);
            }
            // The engine's own errors are in RESP, which a memcached client cannot read.
            if self.is_memcached {
                round.recode_error(next - 1, start, out);
            }
        }
        next
    }

    /// Copies the replies of leading ops that need no merging, dropping or recoding. Returns how many.
    #[inline]
    fn copy_replies<const IS_MEMCACHED: bool>(&mut self, ops: &[Op], out: &mut Reply) -> usize {
        let is_plain = |op: &&Op| {
            matches!(op.work, Work::Command(_)) & !op.caller.flags.contains(CallerFlags::SILENT)
        };
        let ops = if self.has_references | self.measures { &[] } else { ops };
        let sources = self.sources.as_mut_slice();
        let mut count = 0;
        for op in ops.iter().take_while(is_plain) {
            let source = &mut sources[usize::from(op.shard_batch)];
            if IS_MEMCACHED && source.replies.reply.bytes().get(source.offset) == Some(&b'-') {
                break;
            }
            let range = source.take();
            copy(source.replies.reply.bytes(), range, out);
            count += 1;
        }
        count
    }

    /// Merges the replies of a scattered command. If any sub-op failed, the first error is the
    /// reply.
    fn merge_sub_ops(&mut self, merge: Merge, sub_ops: &[Op], out: &mut Reply) {
        if merge == Merge::Last {
            for sub_op in sub_ops {
                let source = &mut self.sources[usize::from(sub_op.shard_batch)];
                source.next_count += 1;
                source.append_to(out);
            }
            return;
        }
        let start = merge.begin(sub_ops.len(), out);
        let (mut total, mut error) = (0, None);
        for sub_op in sub_ops {
            let source = &mut self.sources[usize::from(sub_op.shard_batch)];
            source.next_count += 1;
            match source.replies.counts[source.next_count - 1] {
                Some(count) => {
                    total += count;
                    source.append_to(out);
                }
                None => {
                    let range = source.take();
                    error.get_or_insert_with(|| source.replies.reply.bytes()[range].to_vec());
                }
            }
        }
        match error {
            Some(error) => {
                out.truncate(start);
                out.raw(&error);
            }
            None => merge.finish(start, total, out),
        }
    }
}

/// Shows COMMANDLOG the reply that begins at `start`, which is large or has yet to be made.
#[cold]
fn log_reply(
    engine: &Engine,
    state: &RuntimeState,
    round: &Round,
    op: &Op,
    start: usize,
    bytes: usize,
    out: &mut Reply,
) {
    let (command, spans) = match op.work {
        Work::Command(command) | Work::Exec(command, _) => (command, &op.spans),
        Work::Scatter(command, scatter) => (command, &round.scatters[scatter as usize].spans),
        _ => return,
    };
    let (client, args) = (&round.batches[usize::from(op.batch)].client, round.args(spans));
    if out.has_pending_from(start) {
        let reply = PendingReply::new(&engine.observations, state, client, command, args, bytes);
        out.wrap_pending(start, |part| reply.count(part));
    } else {
        engine.observations.note_large_reply(state, client, command, args, bytes);
    }
}
