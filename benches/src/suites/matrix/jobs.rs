//! A job queue in Lua, shaped like BullMQ's: three scripts and 27 commands for each job.
//!
//! As there, the scripts build key names from a prefix and the job's id, take their options as
//! MessagePack or JSON, hold a lock while a job runs, and add every step to a stream of events.

use anyhow::Result;

use crate::contenders::Contender;

const ADD: &str = "
    local wait, meta, counter, events, marker = unpack(KEYS)
    local options = cmsgpack.unpack(cmsgpack.pack({attempts = 3, delay = 0, priority = 0}))
    local id = redis.call('INCR', counter)
    local kept = redis.call('HGET', meta, 'max-events') or 10000
    redis.call('HMSET', ARGV[1] .. id, 'name', 'mail', 'data', ARGV[2], 'opts', cjson.encode(options),
        'timestamp', ARGV[3], 'delay', options.delay, 'priority', options.priority)
    redis.call('XADD', events, 'MAXLEN', '~', kept, '*', 'event', 'added', 'id', id, 'name', 'mail')
    local state = redis.call('HMGET', meta, 'paused', 'concurrency')
    redis.call('LPUSH', wait, id)
    if not state[1] then redis.call('ZADD', marker, 0, '0') end
    redis.call('XADD', events, 'MAXLEN', '~', kept, '*', 'event', 'waiting', 'id', id)
    return id .. ''";
const TAKE: &str = "
    local wait, meta, active, events, delayed = unpack(KEYS)
    local state = redis.call('HMGET', meta, 'paused', 'concurrency')
    local due = redis.call('ZRANGEBYSCORE', delayed, 0, ARGV[2] * 4096, 'LIMIT', 0, 1000)
    if state[1] or #due > 0 then return redis.error_reply('not an idle queue') end
    local id = redis.call('RPOPLPUSH', wait, active)
    local job = ARGV[1] .. id
    redis.call('SET', job .. ':lock', 'token', 'PX', 30000)
    redis.call('XADD', events, '*', 'event', 'active', 'id', id, 'prev', 'waiting')
    redis.call('HMSET', job, 'processedOn', ARGV[2])
    redis.call('HINCRBY', job, 'started', 1)
    return {redis.call('HGETALL', job), id, 0, 0}";
const FINISH: &str = "
    local active, stalled, completed, events = unpack(KEYS)
    local id = redis.call('LINDEX', active, -1)
    local job = ARGV[1] .. id
    if redis.call('GET', job .. ':lock') ~= 'token' then return redis.error_reply('no lock') end
    redis.call('DEL', job .. ':lock')
    redis.call('SREM', stalled, id)
    redis.call('LREM', active, -1, id)
    local options = cjson.decode(redis.call('HGET', job, 'opts'))
    redis.call('ZADD', completed, ARGV[2] + id, id)
    redis.call('HSET', job, 'returnvalue', cjson.encode({sent = options.attempts}), 'finishedOn', ARGV[2])
    local oldest = redis.call('ZREMRANGEBYRANK', completed, 0, -101)
    if oldest > 0 then redis.call('DEL', ARGV[1] .. (id - 100)) end
    redis.call('XADD', events, '*', 'event', 'completed', 'id', id)
    return 0";

/// Loads the scripts, and returns the template of one job's three calls.
pub fn template(servers: &[Contender]) -> Result<String> {
    let mut calls = Vec::new();
    for (script, keys, arguments) in [
        (ADD, "wait meta id events marker", "@200 1700000000000"),
        (TAKE, "wait meta active events delayed", "1700000000000"),
        (FINISH, "active stalled completed events", "1700000000000"),
    ] {
        let mut sha = String::new();
        for server in servers.iter().filter(|server| server.is_full_redis) {
            sha = server.client()?.call(["SCRIPT", "LOAD", script]).text();
        }
        let keys: Vec<_> = keys.split(' ').map(|name| format!("queue:mail:{name}")).collect();
        calls.push(format!(
            "EVALSHA {sha} {} {} queue:mail: {arguments}",
            keys.len(),
            keys.join(" ")
        ));
    }
    Ok(calls.join(" ; "))
}
