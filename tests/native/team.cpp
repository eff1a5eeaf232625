// Uses an OpenMP team, whose threads a forked child would wait for in vain.
extern "C" int team_size() {
  int size = 0;
#pragma omp parallel num_threads(3) reduction(+ : size)
  size += 1;
  return size;
}

extern "C" int team_faults(volatile int* cell) {
#pragma omp parallel
  *cell = 1;
  return 0;
}
