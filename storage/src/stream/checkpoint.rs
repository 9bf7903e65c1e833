//! Takes back one append or one trim, at a cost that does not grow with the stream.

use super::{Counters, Id, Node, Stream, Threshold, Trim};
use crate::collections::End;
use crate::collections::cow::CowArc;

/// The nodes at one end that a change may touch, as they were before it.
pub struct Checkpoint {
    end: End,
    /// From that end inwards.
    nodes: Vec<CowArc<Node>>,
    untouched: usize,
    length: u64,
    counters: Counters,
}

impl Stream {
    pub fn before_append(&self, id: Id) -> Checkpoint {
        // After XSETID, deleted records from `id` on make way.
        let nodes = self.state().nodes.iter().rev();
        self.checkpoint(End::Back, 1 + nodes.take_while(|node| node.last_id() >= id).count())
    }

    /// The trim must leave the groups as they are.
    pub fn before_trim(&self, trim: Trim) -> Checkpoint {
        let mut removed = 0;
        let goes_whole = |node: &&Node| {
            removed += node.live() as u64;
            (trim.limit == 0 || removed <= trim.limit)
                && match trim.threshold {
                    Threshold::MaxLength(length) => self.len() - removed >= length,
                    Threshold::MinId(id) => node.last_id() < id,
                }
        };
        self.checkpoint(End::Front, 1 + self.nodes().take_while(goes_whole).count())
    }

    fn checkpoint(&self, end: End, count: usize) -> Checkpoint {
        let state = self.state();
        let mut all = state.nodes.iter();
        let nodes = std::iter::from_fn(|| end.next(&mut all)).take(count).cloned().collect();
        Checkpoint {
            end,
            nodes,
            untouched: all.len(),
            length: state.length,
            counters: state.counters,
        }
    }

    /// Takes back the one change that followed the checkpoint.
    pub fn roll_back(
        &mut self,
        Checkpoint { end, nodes, untouched, length, counters }: Checkpoint,
    ) {
        let state = self.state_mut();
        if end == End::Back {
            state.nodes.truncate(untouched);
            state.nodes.extend(nodes.into_iter().rev());
        } else {
            state.nodes.drain(..state.nodes.len() - untouched);
            for node in nodes.into_iter().rev() {
                state.nodes.push_front(node);
            }
        }
        state.length = length;
        state.counters = counters;
    }
}
