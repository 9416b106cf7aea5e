#pragma once

#include "base/text.h"

// Pinned memory is CPU memory like any other.
static inline DLDevice plain_device(DLDevice device) {
  return device.device_type == kDLCUDAHost || device.device_type == kDLCPU ? (DLDevice){kDLCPU, 0} : device;
}
static inline bool same_device(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}
const char *device_name(Context *context, DLDevice device);
