use crate::script;
use ostraca_lua::{CommandKeys, Library, Reach};

fn keeps_to_its_keys(source: &str) -> bool {
    script(source).reach() == Reach::DeclaredKeys
}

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
        assert!(keeps_to_its_keys(source), "{source}");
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
        "local f f = function(a, k) f(1, 'x')",
        "local t = {} function t.f(k)",
    ]
    .map(|start| format!("local k = KEYS[1] {start} redis.call('get', k) end"));
    for source in
        direct.into_iter().chain(before_key.iter().chain(&before_alias).map(String::as_str))
    {
        assert!(!keeps_to_its_keys(source), "{source}");
    }
}

#[test]
fn a_script_that_may_configure_cjson_runs_alone() {
    for source in
        ["cjson.encode_max_depth(1)", "local c = cjson c.encode_max_depth(1)", "cjson[ARGV[1]](1)"]
    {
        assert!(!keeps_to_its_keys(source), "{source}");
    }
    for source in ["cjson.encode(cjson.decode('1'), cjson.null)", "cjson.new().encode_max_depth(1)"]
    {
        assert!(keeps_to_its_keys(source), "{source}");
    }
}

#[test]
fn keys_are_followed_through_loops_variables_and_functions() {
    for source in [
        "for _, key in ipairs(KEYS) do redis.call('set', key, ARGV[1]) end return #KEYS",
        "local each, all = pairs, KEYS for _, key in each(all) do redis.pcall('get', key) end",
        "return redis.call('del', unpack(KEYS))",
        "local a, b = unpack(KEYS) return redis.call('del', a, b)",
        "local rcall = redis.call local key if ARGV[1] then key = KEYS[1] else key = KEYS[2] end
         rcall('set', key, unpack(ARGV, 2))",
        "local call = redis.call
         local function touch(verb, key, ...) return call(verb, key, ...) end
         local function both(keys) touch('get', keys[1]) touch('set', keys[2], {a = 1; [2] = 3}) end
         repeat local done = true both(KEYS) until done",
        "while #KEYS > 0 and not ARGV[1]:find'x' do redis.call('get', (KEYS[#KEYS])) break end",
    ] {
        assert!(keeps_to_its_keys(source), "{source}");
    }
}

#[test]
fn a_value_that_is_lost_from_sight_ends_the_proof() {
    let get = "local function get(k) return redis.call('get', k) end";
    for rest in [
        "get(KEYS[1]) get(ARGV[1])",
        "pcall(get, 'x')",
        "local t = {get} t[1]('x')",
        "local t = {} t.f = get t.f('x')",
        "local function id(f) return f end id(get)('x')",
        "local f = nil or get f('x')",
        "local function apply(...) local f = ... f('x') end apply(get)",
        "for _ in get, 'x' do end",
        "for k in ipairs(KEYS) do get(k) end",
        "local ipairs = function() return pairs(ARGV) end for _, k in ipairs(KEYS) do get(k) end",
        "local _, t = ipairs(KEYS) t[1] = 'x' get(KEYS[1])",
        "local t = KEYS t[1] = 'x' get(KEYS[1])",
        "local function spoil(t) t[1] = 'x' end spoil(KEYS) get(KEYS[1])",
        "local a, b = KEYS[1], KEYS[1] for i = 1, 3 do get(a) a = b b = 'x' end",
        "local k = 'x' do local k = KEYS[1] end get(k)",
        "local k = KEYS[1] repeat local k = 'x' until get(k)",
        "local arg = KEYS local function f(...) get(arg[1]) end f('x')",
        "local self = KEYS local t = {'x'} function t:f() get(self[1]) end t:f()",
        "pcall(redis.call, 'get', 'x')",
        "redis.call(unpack(ARGV))",
        "redis.call('del', unpack(ARGV))",
        "redis.call('del', unpack(KEYS), 'x')",
        "local r = redis r.call('get', 'x')",
    ] {
        assert!(!keeps_to_its_keys(&format!("{get} {rest}")), "{rest}");
    }
    assert!(!keeps_to_its_keys(&format!("return {}1{}", "(".repeat(9000), ")".repeat(9000))));
}

#[test]
fn a_library_passes_unless_a_key_may_outlive_its_call() {
    let reach = |body: &str| {
        let source =
            format!("#!lua name=l\nlocal function get(k) return redis.call('get', k) end {body}");
        Library { name: "l".into(), source: source.into(), functions: Vec::new() }
            .reach(|_| CommandKeys::First)
    };
    for body in [
        "redis.register_function('f', function(keys, args) return get(keys[1]) end)",
        "local function f(keys) for _, k in ipairs(keys) do get(k) end end
         redis.register_function{function_name = 'f', callback = f, flags = {'no-writes'}}
         redis.register_function({function_name = 'g', callback = function() return 1 end})",
    ] {
        assert_eq!(reach(body), Reach::DeclaredKeys, "{body}");
    }
    for body in [
        "redis.register_function('f', function(keys, args) get(args[1]) end)",
        "local last redis.register_function('f', function(keys) get(last) last = keys[1] end)",
        "local later redis.register_function('f', function(keys)
         if later then later() end later = function() get(keys[1]) end end)",
        "redis.register_function('f', function(...) get((...)[1]) end)",
    ] {
        assert_eq!(reach(body), Reach::Anything, "{body}");
    }
}
