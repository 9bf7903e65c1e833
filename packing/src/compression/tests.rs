//! The bounds on families and dictionaries, and what a flush leaves.

use super::{Attempt, Families};
use crate::{Packed, PackedRef};

fn value(family: usize, number: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(family as u64);
    let schema: String = (0..1500).map(|_| random.alphanumeric()).collect();
    format!("{number} {schema} {number}").into()
}

fn key(family: usize, number: usize) -> Vec<u8> {
    let letters = [family / 26, family % 26].map(|letter| char::from(b'a' + letter as u8));
    format!("{}{}:{number}", letters[0], letters[1]).into()
}

/// Offers each value until it has an answer, and trains what is asked for.
fn compress(families: &Families, family: usize, count: usize) -> Vec<Packed> {
    let (mut left, mut done) = (Vec::from_iter(0..count), Vec::new());
    for _ in 0..4 {
        left.retain(|&number| {
            let plain = value(family, number);
            let attempt = families.compressor().compress(&key(family, number), &plain);
            match attempt {
                Attempt::Done(packed) => {
                    assert_eq!(PackedRef::Object(&packed).unpack().unwrap(), plain);
                    done.push(packed);
                }
                Attempt::Useless => {}
                Attempt::Sampled => return true,
                Attempt::Training(training) => {
                    families.train(training.expect("nobody else trains"));
                    return true;
                }
            }
            false
        });
    }
    assert!(left.is_empty(), "a value is put off for ever");
    done
}

fn frame_bytes(packed: &Packed) -> usize {
    PackedRef::Object(packed).frame().unwrap().len()
}

#[test]
fn a_small_family_is_trained_once_it_has_shown_all_its_values() {
    let families = Families::default();
    assert!(compress(&families, 0, 3).iter().all(|packed| frame_bytes(packed) > 1000));
    assert_eq!(families.dictionaries(), 0);
    let values = compress(&families, 1, 60);
    assert!(values.len() == 60 && values.iter().all(|packed| frame_bytes(packed) < 100));

    families.cron(3_600_000);
    assert_eq!(families.dictionaries(), 1);
    let (inline, frame) = values[0].to_inline(1000).unwrap();
    let inline = [&inline, frame].concat();
    let plain = PackedRef::Object(&values[0]).unpack().unwrap();
    drop(values);
    families.forget();
    assert_eq!(PackedRef::Inline(&inline).unpack().unwrap(), plain);
    Packed::release_inline(&inline);
    assert_eq!((families.dictionaries(), families.dictionary_bytes()), (0, 0));
}

#[test]
fn a_training_that_a_flush_overtakes_leaves_no_dictionary() {
    let families = Families::default();
    let training = (0..).find_map(|number| {
        match families.compressor().compress(&key(0, number), &value(0, number)) {
            Attempt::Training(training) => training,
            _ => None,
        }
    });
    families.forget();
    families.train(training.unwrap());
    assert_eq!(families.dictionaries(), 0);
}

#[test]
fn dictionaries_are_bounded() {
    let families = Families::default();
    let values: Vec<_> = (0..300).map(|family| compress(&families, family, 34)).collect();
    assert_eq!(families.dictionaries(), 128);
    assert!(values.iter().all(|values| values.len() == 34));
}
