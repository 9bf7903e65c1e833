//! Hints that make the processor load memory before it is needed. None of them changes a result.
#![allow(unsafe_code)]

/// Starts loading the cache line at `address`.
#[inline]
pub fn prefetch_address(address: usize) {
    // SAFETY: a prefetch is a hint. It reads nothing, and faults on no address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

/// Starts loading the first cache line of `target`.
#[inline]
pub fn prefetch<T: ?Sized>(target: &T) {
    prefetch_address(std::ptr::from_ref(target).addr());
}

/// A part of a collection that lies on the way to a member.
pub trait PrefetchMember {
    /// Prefetches what lies `level` loads away, assuming that the earlier levels have arrived.
    /// Returns whether there is a further level.
    fn prefetch_member(&self, hash: u32, level: u8) -> bool;
}

impl<T: PrefetchMember> PrefetchMember for triomphe::Arc<T> {
    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        if level > 0 {
            return T::prefetch_member(self, hash, level - 1);
        }
        let start = std::ptr::from_ref::<T>(self).addr();
        prefetch_address(start);
        prefetch_address(start + size_of::<T>() - 1);
        true
    }
}
