use crate::script;

#[test]
fn locks_and_rate_limiters_keep_to_their_keys() {
    for source in [
        r#"if redis.call("get",KEYS[1]) == ARGV[1] then return redis.call("del",KEYS[1]) else return 0 end"#,
        "local left = redis.call('pttl', KEYS[1]) if left < 0 then return 0 end redis.call('pexpire', KEYS[1], ARGV[2] + left)",
        "local n = redis.call('INCR', KEYS[1]) -- _G\n if n == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end return n",
        "local key = KEYS[1] local now = redis.call('TIME') redis.call('ZREMRANGEBYSCORE', key, 0, now[1] - ARGV[1])
         if redis.call('ZCARD', key) < 5 then redis.call('ZADD', key, now[1], now[2]) end",
        "local tokens, stamp = KEYS[1], KEYS[2] local left = tonumber(redis.call('get', tokens))
         redis.call('setex', stamp, 5, math.max(0, left)) return redis.call('del', tokens, stamp)",
        "for i = 1, #KEYS do redis.pcall('del', KEYS[i]) end return redis.status_reply('OK')",
    ] {
        assert!(script(source).touches_only_declared_keys(), "{source}");
    }
}

#[test]
fn anything_doubtful_is_refused() {
    let direct = [
        "redis.call('get', ARGV[1])",
        "redis.call('get', KEYS[1] .. 'x')",
        "redis.call('del', KEYS[1], 'x')",
        "redis.call('rename', KEYS[1], 'x')",
        r"redis.call('\114ename', KEYS[1], 'x')",
        "redis.call('re' .. 'name', KEYS[1], 'x')",
        "local call = redis.call call('get', 'x')",
        "redis['call']('get', 'x')",
        "_G.redis.call('get', 'x')",
        "loadstring(ARGV[1])()",
        "-- comment\rredis.call('get', 'x')",
        "local s = 'a' ..redis.call('get', 'x')",
    ];
    let before_key = [
        "KEYS[1] = 'x'",
        "local a KEYS[1], a = 'x', 1",
        "KEYS[1], ({}).a = 'x', 1",
        "local KEYS = ARGV",
        "local n = #KEYS ^ setmetatable({}, {__pow = function(t) t[1] = 'x' end})",
        "table.insert(KEYS, 1, 'x')",
    ]
    .map(|start| format!("{start}; redis.call('get', KEYS[1])"));
    let before_alias = [
        "k = 'x' do",
        "local a k, a = 'x', 1 do",
        "local k = KEYS[1] .. 'x' do",
        "local k = KEYS[9] or 'x' do",
        "local a, k = 1, 'x' do",
        "for _, k in ipairs(ARGV) do",
        "for k = 1, 2 do",
        "local function f(a, k)",
        "local t = {} function t.f(k)",
    ]
    .map(|start| format!("local k = KEYS[1] {start} redis.call('get', k) end"));
    for source in
        direct.into_iter().chain(before_key.iter().chain(&before_alias).map(String::as_str))
    {
        assert!(!script(source).touches_only_declared_keys(), "{source}");
    }
}

#[test]
fn a_script_that_may_configure_cjson_runs_alone() {
    for source in ["cjson.encode_max_depth(1)", "local c = cjson", "cjson[ARGV[1]](1)"] {
        assert!(!script(source).touches_only_declared_keys(), "{source}");
    }
    for source in ["cjson.encode(cjson.decode('1'), cjson.null)", "cjson.new().encode_max_depth(1)"]
    {
        assert!(script(source).touches_only_declared_keys(), "{source}");
    }
}
