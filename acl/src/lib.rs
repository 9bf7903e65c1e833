//! Users, their passwords and what they may do.

mod categories;

pub use categories::Categories;
