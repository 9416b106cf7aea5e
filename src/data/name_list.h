// Names in order, of which a file may have many thousands to look up. All zero is empty.
#pragma once

#include "base/map.h"
#include "base/text.h"

typedef struct {
  Names names;
  NameMap positions;
} NameList;

// The first position of the name, or -1.
static inline int name_position(const NameList *list, const char *name) {
  const int *position = name_map_get(&list->positions, name);
  return position ? *position : -1;
}

// The name is not copied.
static inline void add_name(Context *context, NameList *list, const char *name) {
  int *position = NEW(context, int, 1);
  *position = list->names.count;
  if (name_position(list, name) < 0) name_map_put(context, &list->positions, name, position);
  PUSH(context, list->names, name);
}
