use crate::*;

fn library(name: &str, function: &str, body: &str) -> Vec<u8> {
    format!(
        "#!lua name={name}\nredis.register_function('{function}', function(keys, args) {body} end)"
    )
    .into_bytes()
}

fn call(libraries: &mut Libraries, name: &str) -> String {
    let mut out = Vec::new();
    libraries.call(name.as_bytes(), &CALL, &mut Mock::default(), &mut out);
    flatten(&out)
}

#[test]
fn functions_are_loaded_replaced_and_deleted() {
    let mut all = Libraries::new(DEFAULT_MEMORY_LIMIT);
    let first = library("a", "f", "return {keys[1], redis.call('echo', args[1])}");
    assert_eq!(all.load(&first, false, false, &mut |_, _| {}).unwrap(), "a");
    assert_eq!(call(&mut all, "F"), "*2 $3 key $3 arg");
    assert_eq!(
        all.load(&first, false, false, &mut |_, _| {}).unwrap_err().to_string(),
        "ERR Library 'a' already exists"
    );
    let second = b"#!lua name=a\nredis.register_function{function_name='g', description='d', flags={'no-writes'}, callback=function() error('x') end}";
    all.load(second, true, false, &mut |_, _| {}).unwrap();
    assert_eq!(call(&mut all, "f"), "-ERR Function not found");
    assert_eq!(call(&mut all, "g"), "-ERR user_function:2: x script: g, on @user_function:2.");
    let function = all.function(b"g").unwrap();
    assert_eq!(
        (function.flags, function.description.as_deref()),
        (Flags::NO_WRITES, Some(&b"d"[..]))
    );
    all.delete(b"a").unwrap();
    assert_eq!(all.list().len(), 0);
}

#[test]
fn loading_is_restricted() {
    let mut all = Libraries::new(DEFAULT_MEMORY_LIMIT);
    for (body, message) in [
        ("", "No functions registered"),
        ("redis.call('ping')", "nonexistent global variable 'call'"),
        ("math.random()", "nonexistent global variable 'math'"),
        ("redis.a = 1", "Attempt to modify a readonly table"),
        ("while true do end", "Error registering functions: ERR FUNCTION LOAD timeout"),
    ] {
        let error = all
            .load(format!("#!lua name=a\n{body}").as_bytes(), false, false, &mut |_, _| {})
            .unwrap_err();
        assert!(error.to_string().ends_with(message), "{error}");
    }
}

#[test]
fn a_restore_is_all_or_nothing() {
    let mut all = Libraries::new(DEFAULT_MEMORY_LIMIT);
    all.load(&library("a", "f", "return 1"), false, false, &mut |_, _| {}).unwrap();
    all.load(&library("b", "g", "return 2"), false, false, &mut |_, _| {}).unwrap();
    let sources = [&library("a", "f", "return 3")[..], &library("c", "g", "return 4")];
    for (policy, error, replies) in [
        (RestorePolicy::Append, Some("ERR Library a already exists"), [":1", ":2"]),
        (RestorePolicy::Replace, Some("ERR Function g already exists"), [":1", ":2"]),
        (RestorePolicy::Flush, None, [":3", ":4"]),
    ] {
        let result = all.restore(&sources, policy, false, &mut |_, _| {});
        assert_eq!(result.err().map(|error| error.to_string()).as_deref(), error);
        assert_eq!([call(&mut all, "f"), call(&mut all, "g")], replies);
    }
}
