//! Resident memory follows the data, however many workers and databases it is spread over.

use ostraca_test_support::{Client, Launch, Server, encode, wait_until};

const MIB: u64 = 1 << 20;
const WORKERS: [usize; 3] = [1, 16, 64];
/// What a worker may take for its stack, its buffers and its partly used allocator pages.
const WORKER_BYTES: u64 = MIB / 2;

/// Writes values of 10 to 1,000 bytes from 64 connections. Returns the bytes of keys and values.
fn spread(server: &Server, databases: usize, keys: usize) -> u64 {
    let mut clients: Vec<Client> = (0..64).map(|_| server.client()).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        client.ok(format!("SELECT {}", index % databases));
    }
    let value = |key: usize| "x".repeat(10 + key * 7919 % 991);
    // Every connection has a pipeline in flight, so that every worker needs its buffers at once.
    for keys in Vec::from_iter(0..keys).chunks(64 * 100) {
        for (client, keys) in clients.iter_mut().zip(keys.chunks(100)) {
            let set = |key: &usize| encode(["SET", &format!("{key:06}"), &value(*key)]);
            client.write(keys.iter().map(set).collect::<Vec<_>>().concat());
        }
        for (client, keys) in clients.iter_mut().zip(keys.chunks(100)) {
            for _ in keys {
                client.check_next("OK");
            }
        }
    }
    (0..keys).map(|key| 6 + value(key).len() as u64).sum()
}

#[test]
fn little_data_in_many_databases_takes_little_memory() {
    for workers in WORKERS {
        let server = Launch::ostraca().workers(workers).start();
        let empty = server.memory("VmRSS");
        let data = spread(&server, 16, 32_000);
        // Each table has a small page and a block of buckets. The last huge page may be empty.
        let most = data + data / 8 + 6 * MIB + workers as u64 * (WORKER_BYTES + 16 * (12 << 10));
        let grown = server.memory("VmHWM") - empty;
        assert!(grown < most, "{data} bytes take {grown} on {workers} workers");
    }
}

#[test]
fn an_idle_worker_takes_little_memory() {
    let [one, many] = [1, 64].map(|workers| {
        let server = Launch::ostraca().workers(workers).start();
        for mut client in Vec::from_iter((0..64).map(|_| server.client())) {
            client.check(["EVAL", "return 1", "0"], "1");
        }
        server.memory("VmHWM")
    });
    assert!(many < one + 63 * WORKER_BYTES, "{one} bytes on one worker, and {many} on 64");
}

#[test]
fn the_budget_holds_keys_and_not_the_cost_of_workers() {
    const BUDGET: u64 = 48 * MIB;
    for (workers, databases) in [(1, 1), (16, 16), (64, 1)] {
        let flags = format!("--maxmemory {BUDGET} --maxmemory-policy allkeys-lru");
        let server = Launch::ostraca().workers(workers).flags(&flags).start();
        let (empty, keys) = (server.memory("VmRSS"), 180_000);
        let data = spread(&server, databases, keys as usize);
        let kept = (keys - server.client().info_number("evicted_keys")) * (data / keys);
        let least = BUDGET * 5 / 6 - workers as u64 * WORKER_BYTES / 2;
        assert!(kept > least, "{kept} bytes are kept on {workers} workers");
        let grown = server.memory("VmHWM") - empty;
        let most = BUDGET + BUDGET / 6 + workers as u64 * WORKER_BYTES;
        assert!(grown < most, "the process grew by {grown} bytes on {workers} workers");
    }
}

#[test]
fn expired_values_go_back_to_the_system_without_traffic() {
    for workers in [1, 4, 64] {
        let server = Launch::ostraca().workers(workers).start();
        let (mut client, empty) = (server.client(), server.memory("VmRSS"));
        // One thread allocates for all shards in a transaction, and others free what expires.
        let value = "x".repeat(1200);
        for start in (0..60_000).step_by(1000) {
            let sets = (start..start + 1000).map(|key| format!("SET {key} {value}"));
            client.pipeline(["MULTI".into()].into_iter().chain(sets).chain(["EXEC".into()]));
        }
        let data = server.memory("VmRSS") - empty;
        assert!(data > 60 * MIB);
        client.call(["EVAL", "for i = 0, 59999 do redis.call('PEXPIRE', i, 1000) end", "0"]);
        wait_until("the memory is returned", || server.memory("VmRSS") < empty + data / 3);
    }
}
