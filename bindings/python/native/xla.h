// As much of XLA's foreign function interface, version 0.3, as a handler needs. Each struct starts with its
// size and a list of extensions, and later versions only append to it.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR_VERSION = 0, XLA_MINOR_VERSION = 3, XLA_ASKS_FOR_METADATA = 1, XLA_SCALAR_ATTRIBUTE = 3 };
enum {
  XLA_INVALID_ARGUMENT = 3,
  XLA_NOT_FOUND = 5,
  XLA_EXHAUSTED = 8,
  XLA_OUT_OF_RANGE = 11,
  XLA_INTERNAL = 13
};

typedef struct XlaError XlaError;

typedef struct XlaExtension {
  size_t size;
  int type;
  struct XlaExtension *next;
} XlaExtension;

typedef struct {
  size_t size;
  XlaExtension *extensions;
} XlaHead;

typedef struct {
  XlaHead head;
  int major, minor;
} XlaVersion;

typedef struct {
  size_t size;
  XlaVersion version;
  uint32_t traits;
} XlaMetadata;

typedef struct {
  XlaExtension base;
  XlaMetadata *metadata;
} XlaMetadataRequest;

typedef struct {
  XlaHead head;
  int type;
  void *data;
  int64_t rank, *shape;
} XlaBuffer;

typedef struct {
  XlaHead head;
  int64_t count;
  int *kinds;
  XlaBuffer **items;
} XlaBuffers;

typedef struct {
  int type;
  void *value;
} XlaScalar;

typedef struct {
  XlaHead head;
  int64_t count;
  int *kinds;
  void *names, **items;
} XlaAttributes;

typedef struct {
  XlaHead head;
  const char *message;
  int code;
} XlaErrorRequest;

typedef struct {
  XlaHead head;
  void *context, *stream;
} XlaStreamRequest;

typedef struct {
  XlaHead head;
  void *context;
  int32_t device;
} XlaDeviceRequest;

typedef struct {
  XlaHead head;
  void *context;
  size_t bytes, alignment;
  void *memory;
} XlaAllocation;

typedef struct {
  XlaHead head;
  void *context;
  size_t bytes;
  void *memory;
} XlaRelease;

typedef struct {
  XlaHead head;
  XlaError *error;
} XlaErrorRelease;

typedef struct {
  XlaHead head;
  XlaVersion version;
  const void *internal;
  XlaError *(*create_error)(XlaErrorRequest *);
  void *get_message;
  void (*destroy_error)(XlaErrorRelease *);
  void *register_handler;
  XlaError *(*get_stream)(XlaStreamRequest *);
  void *register_type, *get_context, *set_state, *get_state;
  XlaError *(*allocate)(XlaAllocation *);
  XlaError *(*release)(XlaRelease *);
  void *schedule, *count_threads, *create_future, *set_available, *set_error, *get_run;
  XlaError *(*get_device)(XlaDeviceRequest *);
} XlaApi;

typedef struct {
  XlaHead head;
  const XlaApi *api;
  void *context;
  int stage;
  XlaBuffers arguments, results;
  XlaAttributes attributes;
} XlaFrame;
