//! The same checksum by carry-less multiplication. On several workers at pipeline 64, it saves 4%
//! of the instructions of a GET with a 14-byte key, and 9% with a 40-byte key.
//!
//! The bytes are a polynomial M, and the checksum is M·x¹⁶ modulo the generator P. M is folded to
//! 128 bits and divided by P through a reciprocal (Barrett's method).
#![allow(unsafe_code)]

use std::arch::x86_64::*;

const GENERATOR: u32 = 0x1_1021;

/// The low 128 bits of the quotient of this power of x by the generator, and the remainder.
const fn divide(power: u32) -> (u128, u32) {
    let (mut quotient, mut remainder, mut bit) = (0, 1, 0);
    while bit < power {
        let goes = remainder >> 15;
        quotient = quotient << 1 | goes as u128;
        remainder = remainder << 1 ^ (goes * GENERATOR);
        bit += 1;
    }
    (quotient, remainder)
}

/// Without its leading term, x¹²⁸.
const RECIPROCAL: u128 = divide(128 + 16).0;
const FOLD: u32 = divide(128).1;

/// Proof that the processor has PCLMULQDQ: only [`Multiplier::detect`] makes one.
#[derive(Clone, Copy)]
pub struct Multiplier(());

impl Multiplier {
    pub fn detect() -> Option<Self> {
        is_x86_feature_detected!("pclmulqdq").then_some(Self(()))
    }

    /// Runs `work` where [`Self::crc16`] can be inlined into it.
    #[inline(always)]
    pub fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "pclmulqdq")]
        fn enabled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `enabled` needs PCLMULQDQ, and `self` exists only if `detect` found it.
        unsafe { enabled(work) }
    }

    /// The checksum, and whether the bytes hold a `{`. `None` for fewer than eight bytes.
    #[inline(always)]
    pub fn crc16(self, bytes: &[u8]) -> Option<(u16, bool)> {
        // SAFETY: `multiply` needs PCLMULQDQ, and `self` exists only if `detect` found it.
        (bytes.len() >= 8).then(|| unsafe { multiply(bytes) })
    }
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
fn multiply(bytes: &[u8]) -> (u16, bool) {
    let (Some(start), (head, [first, rest @ ..])) = (bytes.first_chunk(), bytes.as_rchunks())
    else {
        unreachable!("there is a whole word")
    };
    let head = u64::from_be_bytes(*start) >> 8 >> (56 - 8 * head.len());
    let braces = |bytes| _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'{' as i8)));
    let mut message = _mm_set_epi64x(head as i64, i64::from_be_bytes(*first));
    let mut found = braces(message);
    for word in rest {
        let word = _mm_cvtsi64_si128(i64::from_be_bytes(*word));
        let folded = _mm_clmulepi64_si128::<0x01>(message, _mm_cvtsi32_si128(FOLD as i32));
        message = _mm_xor_si128(_mm_unpacklo_epi64(word, message), folded);
        found |= braces(word);
    }
    // The quotient is the product's terms from x¹²⁸ up. Only its low 16 bits reach the remainder.
    let reciprocal = _mm_set_epi64x((RECIPROCAL >> 64) as i64, RECIPROCAL as i64);
    let middle = _mm_xor_si128(
        _mm_clmulepi64_si128::<0x01>(message, reciprocal),
        _mm_clmulepi64_si128::<0x10>(message, reciprocal),
    );
    let high = _mm_xor_si128(message, _mm_clmulepi64_si128::<0x11>(message, reciprocal));
    let quotient = _mm_cvtsi128_si32(_mm_xor_si128(high, _mm_srli_si128::<8>(middle)));
    ((quotient << 12 ^ quotient << 5 ^ quotient) as u16, found != 0)
}
