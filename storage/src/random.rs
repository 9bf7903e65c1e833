//! Randomness for picks and samples, seeded by the caller so that a run can be replayed.

/// A fast generator. Not for secrets.
pub type Random = fastrand::Rng;
