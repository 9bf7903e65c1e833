//! What a user of the binary can observe, one module per topic. These tests need only Rust.

mod access;
mod bad_input;
mod blocking;
mod bloom;
mod clients;
mod clock;
mod collections;
mod compat;
mod connections;
mod expiry;
mod leases;
mod memcached;
mod memory;
mod metrics;
mod observing;
mod order;
mod pipelines;
mod pushes;
mod recipes;
mod requests;
mod scan;
mod scripts;
mod service;
mod startup;
mod streams;
