/* What the unit tests share. */
#pragma once

#include "daemon/base/alloc.h"
#include "tests/integration/harness/check.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)
