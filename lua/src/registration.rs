//! What a library sees while it loads: `redis.register_function`, logging, and nothing else.
//!
//! Invariant: a function is recorded only once all of its arguments have been checked.

use crate::functions::Function;
use crate::script::Flags;
use crate::vm::{Kind, Lua, Reference, native};
use crate::{api, sandbox};

pub const INVALID_NAME: &str = "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";

/// Each new name is compared with all earlier ones, so their number needs a limit.
const MAX_FUNCTIONS_PER_LIBRARY: usize = 10_000;

pub fn valid_name(name: &[u8]) -> Option<&str> {
    let valid =
        !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    str::from_utf8(name).ok().filter(|_| valid)
}

pub fn install_loading_globals(lua: &mut Lua) -> Reference {
    lua.new_table(0, 1);
    api::push_common_functions(lua);
    lua.set_natives(&[("register_function", native!(register_function))]);
    sandbox::make_strict(lua);
    sandbox::make_read_only(lua);
    lua.set(-2, "redis");
    sandbox::make_strict(lua);
    lua.reference()
}

fn require(lua: &Lua, condition: bool, message: &str) {
    if !condition {
        lua.raise_error_table(format_args!("ERR {message}"));
    }
}

fn register_function(lua: &mut Lua) -> i32 {
    let registered = &lua.context().registered;
    let loading = registered.borrow().is_some();
    require(lua, loading, "redis.register_function can only be called on FUNCTION LOAD command");
    require(
        lua,
        matches!(lua.top(), 1 | 2),
        "wrong number of arguments to redis.register_function",
    );
    let flags = if lua.top() == 1 {
        unpack_named_arguments(lua)
    } else {
        require(
            lua,
            lua.text(1).is_some(),
            "first argument to redis.register_function must be a string",
        );
        require(
            lua,
            lua.kind(2) == Kind::Function,
            "second argument to redis.register_function must be a function",
        );
        Flags::default()
    };
    let name = valid_name(lua.check_and_pin_text(1)).unwrap_or_default();
    require(lua, !name.is_empty(), INVALID_NAME);
    let is_new =
        registered.borrow().iter().flatten().all(|known| !known.name.eq_ignore_ascii_case(name));
    require(lua, is_new, "Function already exists in the library");
    let count = registered.borrow().as_ref().map_or(0, Vec::len);
    require(lua, count < MAX_FUNCTIONS_PER_LIBRARY, "Too many functions in the library");
    let description = lua.pin_text(3);
    lua.push_copy(2);
    let callback = lua.reference();
    let function = Function {
        name: name.to_owned(),
        description: description.map(<[u8]>::to_vec),
        flags,
        callback,
    };
    registered.borrow_mut().get_or_insert_default().push(function);
    0
}

/// Leaves the name, the callback and the description as the first three values.
fn unpack_named_arguments(lua: &mut Lua) -> Flags {
    require(
        lua,
        lua.kind(1) == Kind::Table,
        "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).",
    );
    lua.set_top(3);
    lua.push_copy(1);
    lua.push_nil();
    lua.replace(1);
    let mut flags = Flags::default();
    lua.push_nil();
    while lua.next(4) {
        require(
            lua,
            matches!(lua.kind(-2), Kind::String | Kind::Number),
            "named argument key given to redis.register_function is not a string",
        );
        let key = lua.string(-2).unwrap_or_default();
        if key.eq_ignore_ascii_case(b"function_name") {
            require(
                lua,
                lua.text(-1).is_some(),
                "function_name argument given to redis.register_function must be a string",
            );
            lua.replace(1);
        } else if key.eq_ignore_ascii_case(b"callback") {
            require(
                lua,
                lua.kind(-1) == Kind::Function,
                "callback argument given to redis.register_function must be a function",
            );
            lua.replace(2);
        } else if key.eq_ignore_ascii_case(b"description") {
            require(
                lua,
                lua.text(-1).is_some(),
                "description argument given to redis.register_function must be a string",
            );
            lua.replace(3);
        } else {
            require(
                lua,
                key.eq_ignore_ascii_case(b"flags"),
                "unknown argument given to redis.register_function",
            );
            flags = pop_flags(lua);
        }
    }
    require(lua, lua.truthy(1), "redis.register_function must get a function name argument");
    require(lua, lua.truthy(2), "redis.register_function must get a callback argument");
    flags
}

fn pop_flags(lua: &mut Lua) -> Flags {
    require(
        lua,
        lua.kind(-1) == Kind::Table,
        "flags argument to redis.register_function must be a table representing function flags",
    );
    let mut flags = Flags::default();
    for position in 1.. {
        lua.get_item(-1, position);
        if lua.kind(-1) == Kind::Nil {
            break;
        }
        let name = lua.string(-1).unwrap_or_default();
        flags = flags
            .with(|known| known.eq_ignore_ascii_case(name))
            .unwrap_or_else(|| lua.raise_error_table("ERR unknown flag given"));
        lua.pop(1);
    }
    lua.pop(2);
    flags
}
