//! One test, since the count of bytes in transit belongs to the whole process.

use ostraca_buffers::{Blob, Chain, Queue, Slice, in_transit};
use std::io::IoSlice;
use std::sync::Arc;

#[test]
fn bytes_leave_in_order_and_are_counted_until_then() {
    for seed in 0..300 {
        queue_gives_what_a_flat_buffer_would(seed);
        assert_eq!(in_transit(), 0, "seed {seed}");
    }
    a_value_is_in_transit_once_only_slices_hold_it();
    a_request_becomes_its_value_in_place();
}

fn queue_gives_what_a_flat_buffer_would(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut queue, mut expected, mut written) = (Queue::default(), Vec::new(), Vec::new());
    for _ in 0..20 {
        let (mut chain, mut flat) = (Chain::default(), Vec::new());
        let mut marks = vec![(0, 0)];
        for _ in 0..random.usize(..6) {
            for piece in 0..random.usize(1..4) {
                let bytes: Vec<u8> = (0..random.usize(1..9)).map(|_| random.u8(..)).collect();
                flat.extend(&bytes);
                if piece > 0 && random.bool() {
                    chain.share(bytes.into())
                } else {
                    chain.extend(&bytes)
                }
            }
            marks.push((chain.mark(), flat.len()));
        }
        let (mark, length) = random.choice(marks).unwrap();
        match random.u8(..3) {
            0 => {
                chain.truncate(mark);
                flat.truncate(length);
            }
            1 => {
                chain.extend(b"head");
                chain.move_tail(4, mark);
                flat.splice(length..length, *b"head");
            }
            _ => assert_eq!(*chain.part(mark..chain.mark()).contiguous(), flat[length..]),
        }
        assert_eq!((chain.len(), chain.whole().len()), (flat.len(), flat.len()));
        queue.take(&mut chain);
        expected.extend(flat);
        write_some(&mut queue, random.usize(..40), &mut written);
        assert_eq!(queue.len(), expected.len() - written.len());
    }
    while !queue.is_empty() {
        write_some(&mut queue, 7, &mut written);
    }
    assert_eq!(written, expected, "seed {seed}");
}

fn write_some(queue: &mut Queue, most: usize, written: &mut Vec<u8>) {
    let before = written.len();
    for segment in queue.front(&mut [IoSlice::new(&[]); 3], most) {
        written.extend_from_slice(segment);
    }
    assert!(written.len() - before <= most);
    queue.advance(written.len() - before);
}

fn a_value_is_in_transit_once_only_slices_hold_it() {
    let mut stored = Arc::new(Blob::from(vec![7; 1000]));
    assert!(!stored.abandon());
    let slice = Slice::of(&stored, &stored[10..20]).unwrap();
    let other = slice.clone();
    assert_eq!(in_transit(), 0);
    Arc::make_mut(&mut stored)[10] = 8;
    assert_eq!((in_transit(), &*slice), (1000, &[7; 10][..]));
    drop(slice);
    assert_eq!(in_transit(), 1000);
    drop(other);
    assert_eq!(in_transit(), 0);
    assert!(Slice::of(&stored, &[7; 10]).is_none());
}

fn a_request_becomes_its_value_in_place() {
    let mut request = Blob::from(b"SET k value EX 9".to_vec());
    assert!(!request.narrow_to(b"value"));
    assert!(request.narrow_to(&request.whole()[6..11]));
    assert!(!request.narrow_to(&request.whole()[4..5]));
    assert_eq!((&*request, request.whole().len()), (&b"value"[..], 16));
    request.resize(7, 0);
    assert_eq!(&*request, b"value\0\0");
}
