//! LZF, the compression of RDB strings.
//!
//! ```text
//! 000LLLLL                    L + 1 literal bytes follow
//! LLLddddd dddddddd           copy L + 2 bytes from d + 1 bytes back
//! 111ddddd LLLLLLLL dddddddd  copy L + 9 bytes
//! ```

const MAX_LITERALS: usize = 32;
const MAX_DISTANCE: usize = 1 << 13;
const MAX_COPY: usize = 264;

/// Holds what compression reuses from one string to the next.
#[derive(Default)]
pub struct Compressor {
    /// Where each hash of three bytes was last seen.
    seen: Vec<u32>,
    out: Vec<u8>,
}

impl Compressor {
    /// `None` unless that saves at least four bytes.
    pub fn compress(&mut self, input: &[u8]) -> Option<&[u8]> {
        let most = input.len().checked_sub(4).filter(|_| u32::try_from(input.len()).is_ok())?;
        let bits = input.len().ilog2().min(13) + 1;
        self.seen.clear();
        self.seen.resize(1 << bits, 0);
        self.out.clear();
        let mut at = 1;
        let mut literals_start = 0;
        let mut misses = 0;
        while let Some(&word) = input.get(at..).and_then(<[u8]>::first_chunk::<4>) {
            let hash = (u32::from_le_bytes(word) << 8).wrapping_mul(0x9e37_79b1) >> (32 - bits);
            let earlier = std::mem::replace(&mut self.seen[hash as usize], at as u32) as usize;
            if at - earlier > MAX_DISTANCE || input[earlier..earlier + 3] != word[..3] {
                // Longer strides through bytes that do not repeat keep them nearly free.
                misses += 1;
                at += 1 + (misses >> 5).min(64);
                continue;
            }
            let pairs = input[earlier + 3..].iter().zip(&input[at + 3..]).take(MAX_COPY - 3);
            let length = 3 + pairs.take_while(|(left, right)| left == right).count();
            self.literals(&input[literals_start..at]);
            let [low, high] = ((at - earlier - 1) as u16).to_le_bytes();
            match length - 2 {
                short @ ..7 => self.out.extend([(short as u8) << 5 | high, low]),
                long => self.out.extend([7 << 5 | high, (long - 7) as u8, low]),
            }
            at += length;
            literals_start = at;
            misses = 0;
        }
        let rest = &input[literals_start..];
        (self.out.len() + rest.len() + rest.len().div_ceil(MAX_LITERALS) <= most).then(|| {
            self.literals(rest);
            self.out.as_slice()
        })
    }

    /// The compressed form of one piece of a string, even if that is longer than the piece.
    pub fn compress_piece(&mut self, piece: &[u8]) -> &[u8] {
        if self.compress(piece).is_none() {
            self.out.clear();
            self.literals(piece);
        }
        &self.out
    }

    pub fn heap_bytes(&self) -> usize {
        self.seen.capacity() * size_of::<u32>() + self.out.capacity()
    }

    fn literals(&mut self, bytes: &[u8]) {
        for run in bytes.chunks(MAX_LITERALS) {
            self.out.push(run.len() as u8 - 1);
            self.out.extend_from_slice(run);
        }
    }
}

/// The most bytes that one compressed byte expands to.
pub const MAX_RATIO: u64 = MAX_COPY as u64 / 3;

/// Appends what a piece of a string expands to, and returns how much of the piece that took. Only
/// the last is taken whole. The string begins at `start` in `out`, and must not pass `length`.
pub fn expand(
    piece: &[u8],
    is_last: bool,
    out: &mut Vec<u8>,
    start: usize,
    length: u64,
) -> Option<usize> {
    let mut input = piece;
    while (is_last || input.len() > MAX_LITERALS)
        && let Some(&control) = input.split_off_first()
    {
        let control = usize::from(control);
        if control < MAX_LITERALS {
            out.extend_from_slice(input.split_off(..=control)?);
        } else {
            let mut count = (control >> 5) + 2;
            if count == 9 {
                count += usize::from(*input.split_off_first()?);
            }
            let distance = ((control & 0x1f) << 8 | usize::from(*input.split_off_first()?)) + 1;
            let from = start + (out.len() - start).checked_sub(distance)?;
            while count > 0 {
                let piece = count.min(out.len() - from);
                out.extend_from_within(from..from + piece);
                count -= piece;
            }
        }
        if (out.len() - start) as u64 > length {
            return None;
        }
    }
    (!is_last || (out.len() - start) as u64 == length).then_some(piece.len() - input.len())
}

#[test]
fn what_is_compressed_expands_to_itself() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut compressor = Compressor::default();
    let mut compressed = 0;
    for _ in 0..400 {
        let letters = 1 << random.u32(..5);
        let length = random.usize(..30_000) >> random.u32(..11);
        let input: Vec<u8> = (0..length).map(|_| random.u8(..letters)).collect();
        if let Some(packed) = compressor.compress(&input) {
            let mut out = vec![7];
            assert!(packed.len() + 4 <= input.len());
            let first = &packed[..random.usize(..=packed.len())];
            let rest = &packed[expand(first, false, &mut out, 1, length as u64).unwrap()..];
            assert_eq!(expand(rest, true, &mut out, 1, length as u64), Some(rest.len()));
            assert_eq!(out[1..], input);
            assert_eq!(expand(packed, true, &mut Vec::new(), 0, length as u64 + 1), None);
            compressed += 1;
        }
    }
    assert!(compressed > 200);
}
