//! `math.random`, with the `rand48` sequence that Redis uses on every platform.
//!
//! Invariant: all runs draw from one sequence, as in Redis. A run that has set a seed goes on by
//! itself until it ends, so a script on another thread takes none of its numbers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::vm::{Lua, native};

const SEED_LOW_BITS: u64 = 0x330E;
static SHARED_STATE: AtomicU64 = AtomicU64::new(0x1234_ABCD << 16 | SEED_LOW_BITS);

/// Adds to the `math` table on top of the stack.
pub fn install(lua: &mut Lua) {
    lua.set_natives(&[("random", native!(random)), ("randomseed", native!(randomseed))]);
}

/// Lets later runs go on from where a seeded one has stopped.
pub fn share(state: u64) {
    SHARED_STATE.store(state, Relaxed);
}

fn advance(state: u64) -> u64 {
    state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) & ((1 << 48) - 1)
}

fn random(lua: &mut Lua) -> i32 {
    let seeded = &lua.context().run.random_state;
    seeded.set(seeded.get().map(advance));
    let state =
        seeded.get().unwrap_or_else(|| advance(SHARED_STATE.update(Relaxed, Relaxed, advance)));
    let fraction = f64::from((state >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let bound = |index| f64::from(lua.check_integer(index) as i32);
    let (low, high) = match lua.top() {
        0 => {
            lua.push_number(fraction);
            return 1;
        }
        1 => (1.0, bound(1)),
        2 => (bound(1), bound(2)),
        _ => lua.fail("wrong number of arguments"),
    };
    if low > high {
        lua.bad_argument(lua.top(), "interval is empty");
    }
    lua.push_number((fraction * (high - low + 1.0)).floor() + low);
    1
}

fn randomseed(lua: &mut Lua) -> i32 {
    let seed = u64::from(lua.check_integer(1) as u32);
    lua.context().run.random_state.set(Some(seed << 16 | SEED_LOW_BITS));
    0
}
