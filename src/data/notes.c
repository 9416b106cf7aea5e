// What a reader tells about a file that it could read.
#include "data/formats.h"

enum { SHOWN_NOTES = 20 };

void add_note(Reading *reading, const char *format, ...) {
  Text text = {.context = reading->context};
  va_list values;
  text_add(&text, "'%s'", reading->path);
  va_start(values, format);
  text_add_list(&text, format, values);
  va_end(values);
  const Names *notes = &reading->notes;
  if (!notes->count || !same_string(notes->items[notes->count - 1], text_string(&text)))
    PUSH(reading->context, reading->notes, text_string(&text));
}

void hand_over_notes(const Reading *reading, ricci_array *array) {
  const Names *notes = &reading->notes;
  Text text = {.context = reading->context};
  for (int i = 0; i < smaller(notes->count, SHOWN_NOTES); i++)
    text_add(&text, "%s%s", i ? "\n" : "", notes->items[i]);
  if (notes->count > SHOWN_NOTES)
    text_add(&text, "\n'%s' has %d more notes", reading->path, notes->count - SHOWN_NOTES);
  if (notes->count) array->notes = export_string(reading->context, text_string(&text));
}

const char *ricci_array_notes(const ricci_array *array) { return array ? array->notes : NULL; }
