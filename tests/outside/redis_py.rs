//! redis-py works unchanged, in both protocols.

use std::process::Command;

use ostraca_test_support::at_1_and_4_workers;

use crate::output_of;

#[test]
fn redis_py_works() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut python = Command::new("python3");
        python.args(["-", &server.port().to_string()]);
        assert_eq!(output_of(&mut python, include_bytes!("redis_py.py")), "RESP2 ok\nRESP3 ok\n");
    });
}
