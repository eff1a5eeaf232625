// Faults that only a sanitizer sees.
#include <stdlib.h>

static char *label;

void make_label(void) { label = calloc(8, 1); }  // allocated here
void drop_label(void) { free(label); }           // freed here
int read_label(void) { return label[2]; }
int widen(int width) { return width * 1000000; }
void *lose_label(void) { return (void *)((size_t)malloc(12345) & 1); }
