// Hash maps to pointers, from pointers or from names; all zero is empty.
#pragma once

#include "base/context.h"

typedef struct {
  struct MapEntry {
    const void *key;
    void *value;
  } *entries;
  size_t count, capacity;
} Map;

// NULL if the key is absent.
void *map_get(const Map *map, const void *key);
void map_put(Context *context, Map *map, const void *key, void *value);
// Uses the map as a set: true the first time it is given `key`.
bool map_visit(Context *context, Map *map, const void *key);

// It keeps the names that it is given, and does not copy them.
typedef struct {
  Map map;
} NameMap;

void *name_map_get(const NameMap *names, const char *name);
void name_map_put(Context *context, NameMap *names, const char *name, void *value);
