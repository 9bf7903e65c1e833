//! What a user of the binary can observe, one module per topic. These tests need only Rust.
