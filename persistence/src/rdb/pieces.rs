//! Writes a long string that is read in pieces, in memory that does not grow with its length.
//!
//! The compressed length comes first in the file, so a string that compresses to more than
//! [`KEPT_BYTES`] is read and compressed twice. LZF pieces that stand alone make one valid stream.

use super::primitives::Output;
use std::io::{self, Write};
use std::ops::Range;

pub(super) const PIECE_BYTES: usize = 64 * 1024;
const KEPT_BYTES: usize = 256 * 1024;

/// The most memory that writing such a string takes: what is kept, a piece, and the compressor's
/// output and table.
pub fn buffer_bytes(length: usize) -> usize {
    length.min(KEPT_BYTES) + 3 * length.min(PIECE_BYTES) + PIECE_BYTES
}

impl<W: Write> Output<W> {
    /// `read(range, written, out)` appends a range of the string to `out`, and may then forget the
    /// bytes before the offset `written`.
    #[inline(never)]
    pub(super) fn string_in_pieces(
        &mut self,
        length: usize,
        mut read: impl FnMut(Range<usize>, usize, &mut Vec<u8>),
    ) -> io::Result<()> {
        let ranges = (0..length).step_by(PIECE_BYTES).map(|at| at..length.min(at + PIECE_BYTES));
        let mut piece = Vec::with_capacity(length.min(PIECE_BYTES));
        let mut kept = Vec::new();
        let mut packed_length = length;
        if let Some(compressor) = &mut self.compressor {
            kept.reserve_exact(length.min(KEPT_BYTES));
            packed_length = 0;
            for range in ranges.clone() {
                piece.clear();
                read(range, 0, &mut piece);
                let packed = compressor.compress_piece(&piece);
                packed_length += packed.len();
                if packed_length <= length.min(KEPT_BYTES) {
                    kept.extend_from_slice(packed);
                }
            }
        }
        let is_compressed = packed_length + 4 <= length && u32::try_from(length).is_ok();
        if is_compressed {
            self.compressed_lengths(packed_length, length)?;
            if packed_length == kept.len() {
                return self.bytes(&kept);
            }
        } else {
            self.count(length)?;
        }
        for range in ranges {
            piece.clear();
            read(range.clone(), range.end, &mut piece);
            match self.compressor.as_mut().filter(|_| is_compressed) {
                Some(compressor) => self.sink.write_all(compressor.compress_piece(&piece))?,
                None => self.sink.write_all(&piece)?,
            }
        }
        Ok(())
    }
}

#[test]
fn a_string_in_pieces_is_read_back_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    for (length, letters) in [(9000, 1), (65_537, 2), (700_000, 1), (900_000, 4), (300_000, 255)] {
        for compress in [false, true] {
            let mut string: Vec<u8> = (0..length).map(|_| random.u8(..letters)).collect();
            random.fill(&mut string[..length / 8]);
            let mut output = Output::new(Vec::new(), compress, super::Target::NEWEST);
            let mut forgotten = 0;
            let read = |range: Range<usize>, written, out: &mut Vec<u8>| {
                assert!(range.start >= std::mem::replace(&mut forgotten, written));
                out.extend_from_slice(&string[range]);
            };
            output.string_in_pieces(length, read).unwrap();
            assert_eq!(output.sink.len() < length, compress && letters < 255);
            let mut decoded = Vec::new();
            crate::Input::of_bytes(&output.sink).string(&mut decoded).unwrap();
            assert!(decoded == string, "{length} bytes of {letters} letters");
        }
    }
}
