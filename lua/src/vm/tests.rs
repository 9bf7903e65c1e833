//! Misuse of the safe interface is a panic or a Lua error, never a wild access.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::*;

fn in_frame(mut job: impl FnMut(&mut Lua<'_>)) -> Result<(), Vec<u8>> {
    // SAFETY: the jobs that raise an error own nothing.
    unsafe { Vm::new(usize::MAX, Arc::default(), |_| {}).enter(None, &mut job) }
}

#[test]
fn a_call_whose_conditions_do_not_hold_panics_before_it_reaches_lua() {
    type Misuse = fn(&mut Lua<'_>);
    // The frame holds a pinned string, and then a number.
    let misuses: [Misuse; 19] = [
        |lua| lua.pop(2),
        |lua| lua.pop(-1),
        |lua| lua.set_top(0),
        |lua| lua.replace(1),
        |lua| lua.replace(3),
        |lua| lua.remove(1),
        |lua| lua.insert(REGISTRY),
        |lua| lua.push_copy(0),
        |lua| _ = lua.text(-3),
        |lua| lua.get_item(2, 1),
        |lua| _ = lua.get(1, "field"),
        |lua| lua.raw_set(GLOBALS),
        |lua| _ = lua.next(9),
        |lua| lua.set_metatable(GLOBALS),
        |lua| lua.replace_globals(),
        |lua| lua.call(1, 0),
        |lua| _ = lua.try_call(0, 0, 2),
        |lua| lua.concat(),
        |lua| _ = lua.delegate(),
    ];
    let mut refused = Vec::new();
    let result = in_frame(|lua| {
        lua.push("pinned");
        let pinned = lua.check_and_pin_text(1);
        lua.push_number(1.0);
        for misuse in misuses {
            refused.push(catch_unwind(AssertUnwindSafe(|| misuse(lua))).is_err() && lua.top() == 2);
        }
        lua.pop(1);
        lua.reset_collector();
        assert_eq!(pinned, b"pinned");
    });
    assert_eq!((result, refused), (Ok(()), vec![true; misuses.len()]));
}

#[test]
fn pushing_grows_the_stack_up_to_its_limit() {
    let mut pushed = 0;
    let result = in_frame(|lua| {
        loop {
            lua.push_bool(true);
            pushed = lua.top();
        }
    });
    assert_eq!((pushed, result), (8000, Err(b"stack overflow".to_vec())));
}

#[test]
fn a_new_state_has_no_function_that_could_corrupt_it() {
    let mut kinds = Vec::new();
    let result = in_frame(|lua| {
        kinds.extend(["load", "loadstring", "newproxy", "unpack"].map(|it| lua.get(GLOBALS, it)));
        lua.get(GLOBALS, "os");
        kinds.push(lua.get(-1, "setlocale"));
    });
    assert_eq!((result, kinds), (Ok(()), vec![Kind::Nil; 5]));
}

#[test]
fn long_strings_that_differ_in_a_few_bytes_get_different_hashes() {
    const RECORDS: usize = 20_000;
    let mut hashes = HashSet::new();
    let result = in_frame(|lua| {
        let mut record = [b'x'; 340];
        for number in 0..RECORDS {
            record[7..14]
                .copy_from_slice(itoa::Buffer::new().format(1_000_000 + number).as_bytes());
            lua.push(record);
            let bytes = lua.check_text(-1).as_ptr().addr();
            // SAFETY: a string's header lies just before its bytes, and ends with a hash of four
            // bytes and the length. `allocate` handed the block to C, which exposed it.
            let (hash, length) = unsafe {
                let length = ptr::with_exposed_provenance::<usize>(bytes).sub(1);
                (length.cast::<u32>().sub(1).read(), length.read())
            };
            assert_eq!(length, record.len());
            hashes.insert(hash);
            lua.pop(1);
        }
    });
    assert!(result.is_ok() && hashes.len() > RECORDS * 9 / 10, "{} hashes", hashes.len());
}
