#include "native.h"

PyMethodDef minimize_methods[] = {{NULL, NULL, 0, NULL}};
