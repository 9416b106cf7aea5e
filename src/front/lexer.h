// The text of a formula as tokens, and errors that point into it.
#pragma once

#include "base/text.h"
#include "ir/ops.h"

// A break is a semicolon, or the end of a line that does not go on.
typedef enum { TOKEN_NAME, TOKEN_NUMBER, TOKEN_SYMBOL, TOKEN_BREAK, TOKEN_END } TokenKind;

typedef struct {
  TokenKind kind;
  const char *text;
  Number number;
  const char *source, *place; // the whole text, and where in it the token starts
} Token;

// The last token is of kind TOKEN_END.
const Token *tokenize(Context *context, const char *source);

static inline bool token_is(const Token *token, const char *text) { return same_string(token->text, text); }
// The token quoted, or in words.
const char *describe_token(Context *context, const Token *token);
// Fails with the message, the token's line and a caret under it.
_Noreturn void fail_at(Context *context, const Token *token, const char *format, ...) PRINTF_LIKE(3);
