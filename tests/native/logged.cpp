// A library that brings glog's own failure handler.
#include <glog/logging.h>
#include <unistd.h>

__attribute__((noinline)) int read_weight(volatile int* weight) { return getpid() + *weight; }

extern "C" int faults_under_glog() {
  google::InstallFailureSignalHandler();
  return read_weight(nullptr) + 1;
}

extern "C" int fails_check(int rank) {
  CHECK_EQ(rank, 2) << "not a matrix";
  return rank;
}
