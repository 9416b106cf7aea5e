#include "base/map.h"

static struct MapEntry *find_entry(const Map *map, const void *key) {
  size_t at = (size_t)(((uintptr_t)key * 0x9e3779b97f4a7c15U) >> 32);
  for (;; at++) {
    struct MapEntry *entry = &map->entries[at & (map->capacity - 1)];
    if (entry->key == key || !entry->key) return entry;
  }
}

void *map_get(const Map *map, const void *key) { return map->capacity ? find_entry(map, key)->value : NULL; }

void map_put(Context *context, Map *map, const void *key, void *value) {
  if (2 * map->count >= map->capacity) {
    Map grown = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
    grown.entries = NEW(context, struct MapEntry, grown.capacity);
    for (size_t i = 0; i < map->capacity; i++)
      if (map->entries[i].key) *find_entry(&grown, map->entries[i].key) = map->entries[i];
    *map = grown;
  }
  struct MapEntry *entry = find_entry(map, key);
  map->count += !entry->key;
  *entry = (struct MapEntry){key, value};
}

bool map_visit(Context *context, Map *map, const void *key) {
  if (map_get(map, key)) return false;
  map_put(context, map, key, (void *)key);
  return true;
}
