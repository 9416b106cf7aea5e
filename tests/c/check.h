// What the C tests share.
#pragma once

#include <ricci/ricci.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local ricci_error error;
static const DLDevice cpu = {kDLCPU, 0};

#define CHECK(condition)                                                                                       \
  do {                                                                                                         \
    if (condition) break;                                                                                      \
    fprintf(stderr, "line %d: %s is false; the last error was '%s'\n", __LINE__, #condition, error.message);   \
    exit(1);                                                                                                   \
  } while (0)
