#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Throughout thaw, kInvalidArgument means that the user's input is at fault (exit status 2).

#define THAW_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status thaw_status = (expression); !thaw_status.ok()) return thaw_status; \
  } while (false)

#define THAW_CONCAT_INNER(a, b) a##b
#define THAW_CONCAT(a, b) THAW_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define THAW_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                   \
  if (!result.ok()) return result.status();                     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define THAW_ASSIGN_OR_RETURN(target, expression) \
  THAW_ASSIGN_OR_RETURN_INNER(THAW_CONCAT(thaw_result_, __LINE__), target, expression)
