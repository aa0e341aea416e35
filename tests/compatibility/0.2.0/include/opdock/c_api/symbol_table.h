/* Symbolic sizes that are written as text, for a host that has no symbols of its own. */
#ifndef OPDOCK_C_API_SYMBOL_TABLE_H_
#define OPDOCK_C_API_SYMBOL_TABLE_H_

#include <opdock/c_api/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives each size that has a name in it a symbol, which is valid as long as the table is. Sizes are
 * simplified, so "n + n" and "2*n" get the same symbol. One thread at a time. */
typedef struct OpdockSymbolTable OpdockSymbolTable;

OPDOCK_EXPORT OpdockError* opdock_symbol_table_create(OpdockSymbolTable** table);
OPDOCK_EXPORT void opdock_symbol_table_destroy(OpdockSymbolTable* table);

/* Reads `length` bytes of names and integers, joined by parentheses, + - * // % and
 * broadcast(a, b), which is whichever of the two is not 1. The operators mean what they do in
 * Python. `size` becomes a symbol, or a number if no name is left, as in "n - n + 2". */
OPDOCK_EXPORT OpdockError* opdock_symbol_table_parse(OpdockSymbolTable* table, const char* text,
                                                     size_t length, int64_t* size);

/* The table's arithmetic, for opdock_op_infer. It belongs to the table. Its `name` gives a symbol's
 * text, which opdock_symbol_table_parse reads back. */
OPDOCK_EXPORT const OpdockSymbols* opdock_symbol_table_symbols(const OpdockSymbolTable* table);

/* That arithmetic gives an unknown size where it fails, as on a negative result or a division by
 * zero. This returns the first such failure since it was last called, or NULL. */
OPDOCK_EXPORT OpdockError* opdock_symbol_table_take_error(OpdockSymbolTable* table);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_SYMBOL_TABLE_H_ */
