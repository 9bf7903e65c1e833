//! ARINFO. Its figures of slices describe the layout that Redis would give the same elements when it
//! loaded them, since the tree here has no slices.

use super::reply_index;
use crate::prelude::*;
use ostraca_storage::collections::array::Array;

pub(super) const COMMANDS: &[Command] = &[ARINFO];

/// Past so many slices, Redis's directory has two levels, with blocks of this many.
const SLICES_PER_BLOCK: u64 = 2048;
/// Finding a slice and its ends costs as much as showing so many elements.
const SLICE_COST: usize = 8;

#[derive(Default)]
struct Layout {
    blocks: u64,
    sparse_slices: u64,
    sparse_capacity: u64,
    dense_slices: u64,
    dense_capacity: u64,
    dense_elements: u64,
}

impl Layout {
    fn of(array: &Array, slice_size: u64, most_sparse: u64) -> Self {
        let (mut layout, mut last_block) = (Self::default(), None);
        let first_in = |from, to| array.range(from, to).next().map(|(index, _)| index);
        let mut next = first_in(0, u64::MAX);
        while let Some(first) = next {
            let end = first | (slice_size - 1);
            let count = array.measure(first, end).count as u64;
            if count <= most_sparse {
                layout.sparse_slices += 1;
                layout.sparse_capacity += count.next_power_of_two().max(4).min(most_sparse);
            } else {
                let span = first_in(end, first).unwrap_or(first) - first + 1;
                layout.dense_slices += 1;
                layout.dense_capacity += span.next_power_of_two().max(8);
                layout.dense_elements += count;
            }
            let block = first / slice_size / SLICES_PER_BLOCK;
            layout.blocks += u64::from(last_block.replace(block) != Some(block));
            next = end.checked_add(1).and_then(|start| first_in(start, u64::MAX));
        }
        layout
    }
}

const ARINFO: Command = Command {
    name: "arinfo",
    syntax: "key [FULL]",
    summary: "Describes an array.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: arinfo,
    ..Command::DEFAULT
};

fn arinfo(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let is_full = match args.len() {
        2 => false,
        3 if is(&args[2], "full") => true,
        _ => return Err(CommandError::Syntax),
    };
    let array = db.get::<Array>(&args[1])?.ok_or(CommandError::NoSuchKey)?;
    let slice_size = db.config().array_slice_size;
    let spanned = array.end().div_ceil(slice_size);
    db.offload_read(array.count().min(spanned as usize) * SLICE_COST, reply)?;
    let layout = Layout::of(array, slice_size, db.config().array_sparse_kmax);
    let (directory, blocks) = if spanned <= SLICES_PER_BLOCK {
        (spanned.next_power_of_two(), 0)
    } else {
        (layout.blocks.next_power_of_two().max(4), layout.blocks)
    };
    let counts = [
        ("count", array.count() as u64),
        ("len", array.end()),
        ("next-insert-index", if array.cursor() > Array::LAST_INDEX { 0 } else { array.cursor() }),
        ("slices", layout.dense_slices + layout.sparse_slices),
        ("directory-size", directory),
        ("super-dir-entries", blocks),
        ("slice-size", slice_size),
        ("dense-slices", layout.dense_slices),
        ("sparse-slices", layout.sparse_slices),
    ];
    let averages = [
        ("avg-dense-size", layout.dense_capacity, layout.dense_slices),
        ("avg-dense-fill", layout.dense_elements, layout.dense_capacity),
        ("avg-sparse-size", layout.sparse_capacity, layout.sparse_slices),
    ];
    let (counts, averages) =
        if is_full { (&counts[..], &averages[..]) } else { (&counts[..7], &averages[..0]) };
    reply.map(counts.len() + averages.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply_index(reply, *count);
    }
    for (name, sum, count) in averages {
        reply.bulk(name);
        reply.double(*sum as f64 / *count.max(&1) as f64);
    }
    Ok(())
}
