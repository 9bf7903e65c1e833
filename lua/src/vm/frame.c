/* Stops the build unless the structures in frame.rs are laid out as Lua's are. */

#include <stddef.h>

#include "lstate.h"

_Static_assert(sizeof(TValue) == 16 && offsetof(TValue, tt) == 8, "see Value in frame.rs");
_Static_assert(offsetof(CallInfo, top) == 16, "see CallInfo in frame.rs");
_Static_assert(offsetof(lua_State, top) == 16 && offsetof(lua_State, base) == 24
                   && offsetof(lua_State, ci) == 40,
               "see State in frame.rs");
