// Text files that the build puts into the library: kernel skeletons and library formulas.
#pragma once

typedef struct {
  const char *name, *text;
} EmbeddedFile;

// Each ends with an entry of NULLs.
extern const EmbeddedFile embedded_kernels[], embedded_formulas[];

// NULL if there is no such file.
const char *embedded_text(const EmbeddedFile *files, const char *name);
