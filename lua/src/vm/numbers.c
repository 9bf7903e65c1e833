/* A number as text, exactly as lua_number2str writes it, but quickly for a whole one. */

#include <stdio.h>
#include <string.h>

#include "lua.h"

/* `text` has LUAI_MAXNUMBER2STR bytes. From 15 digits on, "%.14g" uses an exponent. */
void ostraca_number_to_text(char *text, double number) {
    if (!(number >= 1 && number < 1e14 && number == (double)(long long)number)) {
        snprintf(text, LUAI_MAXNUMBER2STR, LUA_NUMBER_FMT, number);
        return;
    }
    char digits[16];
    char *start = digits + sizeof digits;
    *--start = '\0';
    for (long long rest = (long long)number; rest > 0; rest /= 10) {
        *--start = (char)('0' + rest % 10);
    }
    memcpy(text, start, (size_t)(digits + sizeof digits - start));
}
