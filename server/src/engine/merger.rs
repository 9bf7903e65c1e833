//! Puts the replies of a round's parts back in the order of each connection's requests.

use super::plan::{Batch, Replies, Round, Scatter, Step, Work};
use crate::client::CallerFlags;
use crate::commands::Merge;
use crate::lock;
use ostraca_protocol::Reply;
use std::ops::Range;

const SHORT_REPLY: usize = 64;

#[derive(Default)]
struct Source {
    replies: Replies,
    next: usize,
    offset: usize,
}

impl Source {
    #[inline]
    fn take(&mut self) -> &[u8] {
        let start = std::mem::replace(&mut self.offset, self.replies.ends[self.next]);
        self.next += 1;
        &self.replies.reply.bytes()[start..self.offset]
    }

    #[inline(always)]
    fn copy_to(&mut self, out: &mut Reply) {
        let start = self.offset;
        let (length, end) = (self.take().len(), out.mark());
        // A copy of a fixed size is a few moves, where one of any size is a call and a wrong guess.
        match self.replies.reply.bytes()[start..].first_chunk::<SHORT_REPLY>() {
            Some(chunk) if length <= SHORT_REPLY => out.raw(chunk),
            _ => out.raw(&self.replies.reply.bytes()[start..self.offset]),
        }
        out.truncate(end + length);
    }
}

#[derive(Default)]
pub struct Merger {
    /// By part.
    sources: Vec<Source>,
    /// Of the batch that is being merged.
    is_memcached: bool,
}

impl Merger {
    /// Takes the replies out of a round that is done. Then each batch must be merged, in order.
    pub fn begin(&mut self, round: &Round) {
        self.sources.resize_with(round.parts.len(), Source::default);
        for part in round.used_parts() {
            let source = &mut self.sources[part];
            std::mem::swap(&mut source.replies, &mut lock(&round.parts[part].output).replies);
            (source.next, source.offset) = (0, 0);
        }
    }

    pub fn end(&mut self, round: &Round) {
        for part in round.used_parts() {
            let replies = &mut self.sources[part].replies;
            replies.clear();
            // The round's next use finds the buffers in the cache.
            std::mem::swap(replies, &mut lock(&round.parts[part].output).replies);
        }
    }

    /// Appends a batch's replies to `out`, with each of the connection's pushes after its step.
    pub fn merge<'p>(
        &mut self,
        round: &Round,
        batch: &Batch,
        pushes: impl Iterator<Item = (u32, &'p [u8])>,
        out: &mut Reply,
    ) {
        self.is_memcached = batch.client.peer.is_memcached;
        let Range { start: mut next, end } = batch.steps;
        for (step, bytes) in pushes {
            next = self.merge_steps(round, next..end.min(step as usize + 1), out);
            out.raw(bytes);
        }
        self.merge_steps(round, next..end, out);
    }

    /// Returns the next step, which is past the range if that ended inside a scattered command.
    fn merge_steps(&mut self, round: &Round, steps: Range<usize>, out: &mut Reply) -> usize {
        let mut next = steps.start;
        while next < steps.end {
            next += self.copy_replies(&round.steps[next..steps.end], out);
            if next == steps.end {
                break;
            }
            let (step, start) = (&round.steps[next], out.mark());
            next += 1;
            match step.work {
                Work::Hint | Work::Task(_) => {}
                Work::Scatter(_, scatter) => {
                    let Scatter { merge, pieces, .. } = round.scatters[scatter as usize];
                    self.merge_pieces(merge, &round.steps[next - 1..][..pieces], out);
                    next += pieces - 1;
                }
                _ => out.raw(self.sources[usize::from(step.part)].take()),
            }
            if step.caller.flags.contains(CallerFlags::SILENT) {
                out.truncate(start);
            }
            // What the engine itself refuses, it refuses in RESP.
            if self.is_memcached && out.bytes().get(start) == Some(&b'-') {
                out.bytes_mut().splice(start..=start, *b"SERVER_ERROR ");
            }
        }
        next
    }

    /// Copies replies for as long as that is all there is to do. Returns the number of steps.
    #[inline]
    fn copy_replies(&mut self, steps: &[Step], out: &mut Reply) -> usize {
        let is_plain = |step: &&Step| {
            matches!(step.work, Work::Command(_)) & !step.caller.flags.contains(CallerFlags::SILENT)
        };
        let steps = if self.is_memcached { &[] } else { steps };
        let sources = self.sources.as_mut_slice();
        steps
            .iter()
            .take_while(is_plain)
            .map(|step| sources[usize::from(step.part)].copy_to(out))
            .count()
    }

    /// The first error among the pieces, if there is one, answers for them all.
    fn merge_pieces(&mut self, merge: Merge, pieces: &[Step], out: &mut Reply) {
        let start = out.mark();
        let (mut total, mut error) = (0, None);
        if merge == Merge::OneEach {
            out.array(pieces.len());
        }
        for piece in pieces {
            let reply = self.sources[usize::from(piece.part)].take();
            match (reply, merge) {
                ([b'-', ..], _) => _ = error.get_or_insert_with(|| reply.to_vec()),
                ([b'*', b'1', b'\r', b'\n', element @ ..], Merge::OneEach) => out.raw(element),
                ([b':' | b'*', rest @ ..], _) => {
                    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
                    total +=
                        digits.clone().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
                    out.raw(&rest[digits.count() + 2..]);
                }
                _ => {}
            }
        }
        match (error, merge) {
            (Some(error), _) => {
                out.truncate(start);
                out.raw(&error);
            }
            (None, Merge::Ok) => out.ok(),
            (None, Merge::Sum) => out.count(total),
            (None, Merge::Concatenate) => out.insert_array(start, total),
            (None, Merge::OneEach) => {}
        }
    }
}
