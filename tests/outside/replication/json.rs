//! A server without the JSON module is never left with less than its primary has.

use super::{assert_same_data, await_online, ostraca, replica_of};
use ostraca_test_support::{Launch, wait_until};

#[test]
fn a_replica_without_the_module_is_refused_while_a_document_exists() {
    let primary = ostraca("");
    let mut client = primary.client();
    client.ok("SET text 1");
    client.ok("JSON.SET doc $ []");
    let payload = client.call("DUMP doc");
    client.check("DEL doc", "1");
    for launch in [Launch::redis(), Launch::valkey()] {
        let replica = replica_of(&primary, launch);
        let writes: [&[&[u8]]; 2] =
            [&[b"JSON.SET", b"doc", b"$", b"1"], &[b"RESTORE", b"doc", b"0", payload.bytes()]];
        for write in writes {
            let refusals = || primary.log().matches("Refusing").count();
            let before = refusals();
            client.ok(write.to_vec());
            wait_until("its full sync is refused", || refusals() > before);
            client.check("WAIT 1 1", "0");
            client.check("DEL doc", "1");
            await_online(&primary, &replica);
            assert_same_data(&primary, &replica);
        }
    }
    let log = primary.log();
    assert!(log.lines().any(|line| line.contains("\"doc\"") && line.contains("JSON module")));
}
