//! How much memory a request may take, so that a pipeline cannot outrun `maxmemory`.

use ostraca_protocol::Args;

#[derive(Clone, Copy)]
pub enum Growth {
    /// About as much as the request is long.
    Request,
    /// Usually as little, but nothing bounds it.
    Unbounded,
    /// Up to the bytes that this reads from the arguments.
    Stated(fn(Args<'_>) -> usize),
    /// As much as other keys hold, or more.
    Large,
}

impl Growth {
    /// The bytes to allow for, beyond the request's own.
    #[inline]
    pub fn estimate(self, args: Args<'_>) -> usize {
        match self {
            Self::Request | Self::Unbounded => 0,
            Self::Stated(bytes) => bytes(args),
            Self::Large => usize::MAX,
        }
    }

    #[inline]
    pub fn is_bounded_by_request(self) -> bool {
        matches!(self, Self::Request)
    }
}

/// An offset, for [`Growth::Stated`]. One that is invalid counts as 0, since its command will fail.
pub(crate) fn stated_offset(word: &[u8]) -> usize {
    ostraca_text::parse_i64(word).map_or(0, |offset| offset.max(0) as usize)
}
