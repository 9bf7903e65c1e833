//! What a change of users costs, counted in allocations.

use std::sync::Arc;

use ostraca_acl::{Catalogue, Users};

/// The allocations of one ACL SETUSER, made on a clone as the server makes it.
fn allocations_of_a_change(existing_users: usize) -> u64 {
    let mut users = Users::new(Arc::new(Catalogue::new(Vec::new())), false);
    for number in 0..existing_users {
        users.set(format!("user{number}").as_bytes(), &["on"]).unwrap();
    }
    let change = || users.clone().set(b"user5", &["~a*", "+@read"]).unwrap();
    allocation_counter::measure(change).count_total
}

#[test]
fn a_change_to_one_user_does_not_copy_the_others() {
    let (few, many) = (allocations_of_a_change(100), allocations_of_a_change(10_000));
    assert!(many < 2 * few, "{few} allocations among 100 users, and {many} among 10,000");
}
