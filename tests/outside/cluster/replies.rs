//! The same requests to a cluster of Redis nodes and to one of ostraca nodes get the same replies.

use super::ostraca;
use ostraca_test_support::Launch;
use ostraca_test_support::cluster::{self, id};

/// Requests go to the first primary, unless they start with `2` (the second) or `3` (the first's
/// replica). `@1` to `@3` stand for the nodes' ids, and `_` for a space in an argument.
const SCRIPT: &str = "
cluster addslots 1; cluster addslots x; cluster addslots 16384; cluster delslots 1 1
cluster addslotsrange 1 2 3; cluster addslotsrange 5 2; cluster delslotsrange 1 5 3 6
cluster countkeysinslot x; cluster countkeysinslot 16384; cluster getkeysinslot 1 -1
cluster getkeysinslot x 1; cluster count-failure-reports zz; cluster count-failure-reports @2
cluster forget zz; cluster forget @1; 3 cluster forget @1; cluster keyslot a{b}c
cluster replicate zz; cluster replicate @1; cluster replicate @3; cluster replicate @2
cluster replicas zz; cluster replicas @3; cluster replicas @2; 3 cluster addslots 1
cluster meet x 1; cluster meet 127.0.0.1 x; cluster meet 127.0.0.1 1 x; cluster meet 127.0.0.1 1 2 3
cluster failover; cluster failover x; cluster failover force x; cluster set-config-epoch -1
cluster set-config-epoch 1; cluster set-config-epoch x; cluster bumpepoch; cluster bumpepoch
cluster reset x; cluster reset a b; set b 1; cluster reset; cluster flushslots; cluster saveconfig
cluster setslot x stable; cluster setslot 1 foo; cluster setslot 1 stable x; 3 cluster setslot 1 stable
cluster setslot 9000 migrating @2; cluster setslot 1 migrating zz; cluster setslot 1 migrating @3
cluster setslot 1 importing @2; cluster setslot 1 node zz; cluster setslot 3300 node @2
cluster slot-stats slotsrange 3300 3301; cluster slot-stats orderby key-count limit 2
cluster slot-stats orderby cpu-usec; cluster slot-stats slotsrange 5 1; cluster slot-stats a b
cluster slot-stats orderby key-count limit 0; cluster slot-stats orderby key-count asc desc
select 1; select 0; swapdb 0 1; move b 1; copy b {b}c db 1; replicaof no one; failover
sort {b}l by x*; sort {b}l get x*; sort {b}l by {b}* get {b}x* get #; config get databases
mget a b; mget a {a}x; watch a; watch b; unwatch; get a; del b c; ssubscribe b c; spublish a x
multi; get b; get c; exec; multi; get a; exec; multi; get b; ping; exec
cluster setslot 3300 migrating @2; 2 cluster setslot 3300 importing @1
get b; get {b}x; set {b}x 1; mget b {b}x; mset b 1 {b}x 2; del b {b}x; blpop {b}x 1
2 get b; 2 asking; 2 get b; 2 get b; 2 asking; 2 mget b {b}x; 2 asking; 2 mget b b
2 asking; 2 multi; 2 get b; 2 get b; 2 exec; 2 get b; 2 asking; 2 ping; 2 get b
spublish b x; 2 spublish b x; 2 asking; 2 spublish b x; 2 restore-asking {b}r 0 x
eval return_redis.call('get','{b}x') 1 b; 2 asking; 2 eval return_redis.call('get','b') 1 b
2 migrate 127.0.0.1 1 b 0 10; cluster setslot 3300 stable; 2 cluster setslot 3300 stable
eval return_redis.call('get','a') 0; eval return_redis.call('get','c') 1 b
eval return_redis.call('mget','b','c') 0; eval #!lua_flags=no-cluster~return_1 0
eval #!lua~return_redis.call('get','c') 1 b; eval return_1 2 b c
eval #!lua_flags=allow-cross-slot-keys~return_redis.call('get','c') 1 b
wait 1 0; 3 get b; 3 set b 1; 3 flushall; 3 readonly; 3 get b; 3 get a; 3 set b 1; 3 eval return_1 1 b
3 eval #!lua~return_1 1 b; 3 spublish b x; 3 readwrite; 3 get b; 3 readonly; 3 reset; 3 get b
trimslots ranges 1 9000 9001; trimslots ranges 1 1 2; trimslots ranges 2 1 2; trimslots x 1 1 2
config set cluster-announce-hostname a/b; config set cluster-announce-human-nodename a_b
config set cluster-preferred-endpoint-type hostname; get a
config set cluster-preferred-endpoint-type unknown-endpoint; get a
cluster delslots 3300; get b; get c; publish a b; spublish c x; dbsize
config set cluster-allow-reads-when-down yes; get c; set c 1; cluster delslots 3300
";

fn transcript(launch: &Launch) -> Vec<String> {
    let mut nodes = cluster::primaries(launch, 2);
    nodes.push(cluster::replica(launch, &nodes[0], &nodes));
    let ids: Vec<_> = nodes.iter().map(id).collect();
    let mut clients: Vec<_> = nodes.iter().map(|node| node.client()).collect();
    let mut lines = Vec::new();
    for request in SCRIPT.split([';', '\n']).map(str::trim).filter(|it| !it.is_empty()) {
        let word = |word: &str| match word.strip_prefix('@') {
            Some(number) => ids[number.parse::<usize>().unwrap() - 1].clone(),
            None => word.replace('_', " ").replace('~', "\n"),
        };
        let mut words: Vec<_> = request.split(' ').map(word).collect();
        let node = words[0].parse::<usize>().ok().inspect(|_| drop(words.remove(0))).unwrap_or(1);
        let mut reply = format!("{:?}", clients[node - 1].call(words));
        for (index, node) in nodes.iter().enumerate() {
            reply = reply.replace(&format!(":{}", node.port()), &format!(":@{}", index + 1));
        }
        lines.push(format!("{request} => {reply}"));
    }
    lines
}

#[test]
fn replies_are_those_of_redis() {
    let (theirs, ours) = (transcript(&Launch::redis()), transcript(&ostraca()));
    let differing = theirs.iter().zip(&ours).filter(|(theirs, ours)| theirs != ours);
    let differences: Vec<_> =
        differing.map(|(theirs, ours)| format!("Redis: {theirs}\nours:  {ours}")).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
