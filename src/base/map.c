#include "base/map.h"

#include <string.h>

#include "base/text.h"

static inline struct MapEntry *find_entry(const Map *map, const void *key, bool by_text) {
  size_t at = by_text ? hash_bytes(0, key, strlen(key)) : ((uintptr_t)key * 0x9e3779b97f4a7c15U) >> 32;
  for (;; at++) {
    struct MapEntry *entry = &map->entries[at & (map->capacity - 1)];
    if (entry->key == key || !entry->key || (by_text && same_string(entry->key, key))) return entry;
  }
}

static inline void put(Context *context, Map *map, const void *key, void *value, bool by_text) {
  if (2 * map->count >= map->capacity) {
    Map grown = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
    grown.entries = NEW(context, struct MapEntry, grown.capacity);
    for (size_t i = 0; i < map->capacity; i++)
      if (map->entries[i].key) *find_entry(&grown, map->entries[i].key, by_text) = map->entries[i];
    *map = grown;
  }
  struct MapEntry *entry = find_entry(map, key, by_text);
  map->count += !entry->key;
  *entry = (struct MapEntry){key, value};
}

void *map_get(const Map *map, const void *key) {
  return map->capacity ? find_entry(map, key, false)->value : NULL;
}

void map_put(Context *context, Map *map, const void *key, void *value) { put(context, map, key, value, false); }

bool map_visit(Context *context, Map *map, const void *key) {
  if (map_get(map, key)) return false;
  map_put(context, map, key, (void *)key);
  return true;
}

void *name_map_get(const NameMap *names, const char *name) {
  return names->map.capacity ? find_entry(&names->map, name, true)->value : NULL;
}

void name_map_put(Context *context, NameMap *names, const char *name, void *value) {
  put(context, &names->map, name, value, true);
}
