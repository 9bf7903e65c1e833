//! The loops over whole bytes, compiled once for each family of vector instructions.
//!
//! They work on blocks of a fixed size, which the compiler keeps in vector registers.

use multiversion::multiversion;

const BLOCK: usize = 256;

type Block = [u8; BLOCK];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    Xor,
    /// Of the first source.
    Not,
    /// In the first source and in no other.
    Diff,
    /// In some other source and not in the first.
    Diff1,
    /// In the first source and in some other.
    AndOr,
    /// In exactly one source.
    One,
}

/// Gives `visit` the block that starts `at`, padded with zeros.
#[inline]
fn load(source: &[u8], at: usize, visit: impl FnOnce(Block)) {
    let rest = source.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(block) => visit(*block),
        None => visit(padded(rest)),
    }
}

#[cold]
fn padded(bytes: &[u8]) -> Block {
    let mut block = [0; BLOCK];
    block[..bytes.len()].copy_from_slice(bytes);
    block
}

#[inline]
fn fold(mut result: Block, sources: &[&[u8]], at: usize, step: impl Fn(u8, u8) -> u8) -> Block {
    for source in sources {
        load(source, at, |block| {
            for (byte, other) in result.iter_mut().zip(block) {
                *byte = step(*byte, other);
            }
        });
    }
    result
}

#[inline]
fn exactly_one(sources: &[&[u8]], at: usize) -> Block {
    let (mut any, mut once) = ([0; BLOCK], [0; BLOCK]);
    for source in sources {
        load(source, at, |block| {
            for index in 0..BLOCK {
                once[index] = once[index] & !block[index] | block[index] & !any[index];
                any[index] |= block[index];
            }
        });
    }
    once
}

/// The result is as long as the longest source.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub fn combine(operator: Operator, sources: &[&[u8]]) -> Vec<u8> {
    let length = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let (first, others) = sources.split_at(sources.len().min(1));
    let mut result = Vec::with_capacity(length);
    for at in (0..length).step_by(BLOCK) {
        let block = match operator {
            Operator::And => fold([0xff; BLOCK], sources, at, |a, b| a & b),
            Operator::Or => fold([0; BLOCK], sources, at, |a, b| a | b),
            Operator::Xor => fold([0; BLOCK], sources, at, |a, b| a ^ b),
            Operator::Not => fold([0xff; BLOCK], first, at, |a, b| a ^ b),
            Operator::One => exactly_one(sources, at),
            Operator::Diff | Operator::Diff1 | Operator::AndOr => {
                let any = fold([0; BLOCK], others, at, |a, b| a | b);
                match operator {
                    Operator::Diff => fold(any, first, at, |any, first| first & !any),
                    Operator::Diff1 => fold(any, first, at, |any, first| !first & any),
                    _ => fold(any, first, at, |any, first| first & any),
                }
            }
        };
        if length - at >= BLOCK {
            result.extend_from_slice(&block);
        } else {
            result.extend_from_slice(&block[..length - at]);
        }
    }
    result
}

#[multiversion(targets("x86_64+avx512f+avx512vpopcntdq", "x86_64+avx2+popcnt", "x86_64+popcnt"))]
pub fn count_ones(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mut ones = 0;
    for word in words {
        ones += u64::from(u64::from_ne_bytes(*word).count_ones());
    }
    ones + rest.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>()
}

/// The number of bytes at the start that equal `byte`.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub fn skip(byte: u8, bytes: &[u8]) -> usize {
    let mut skipped = 0;
    for block in bytes.as_chunks::<BLOCK>().0 {
        if block.iter().fold(0, |differences, other| differences | (other ^ byte)) != 0 {
            break;
        }
        skipped += BLOCK;
    }
    skipped + bytes[skipped..].iter().take_while(|other| **other == byte).count()
}
