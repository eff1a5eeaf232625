// A data race, which only ThreadSanitizer sees.
#include <pthread.h>

static int tally;
static void *count(void *unused) { tally++; return unused; }

int race(void) {
    pthread_t threads[2];
    for (int n = 0; n < 2; n++) pthread_create(&threads[n], 0, count, 0);
    for (int n = 0; n < 2; n++) pthread_join(threads[n], 0);
    return tally;
}
