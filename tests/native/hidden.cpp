// These mistakes do not crash by themselves. The checks must find each of them.
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#define KEPT extern "C" __attribute__((noinline, noipa))

KEPT char* copy_of(const char* text) {
  char* copy = static_cast<char*>(malloc(strlen(text)));  // no room for the terminator
  for (volatile char* at = copy; (*at = *text++); ++at) {}  // writes the terminator
  return copy;
}
// Any fixed byte would equal glibc's guard byte, and go unseen, once in 256 runs.
KEPT char* inverts_one_too_many() {
  volatile char* bytes = static_cast<char*>(memset(malloc(12), 0x80, 12));
  for (int at = 0; at <= 12; ++at) bytes[at] = ~bytes[at];
  return const_cast<char*>(bytes);
}
KEPT void release(char* copy) { free(copy); }
KEPT void overrun(char* bytes, long size) { memset(bytes, 1, size + 2); }

KEPT int after_growth() {
  std::vector<int> values{1};
  volatile int* first = values.data();
  values.resize(1000);  // moves the values
  return *first;  // reads the old place
}
KEPT int tolerated() {
  volatile char* byte = static_cast<char*>(malloc(1));
  int next = byte[1];
  free(const_cast<char*>(byte));
  return next;
}
KEPT void gives_up() { abort(); }

KEPT void* open_view() { return mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
KEPT void close_view(void* view) { mprotect(view, 1, PROT_NONE); }
KEPT int read_view(volatile char* view) { return *view; }

static volatile int balance, guarded;
static std::atomic<bool> flag;
static std::mutex guard;

KEPT void deposit() {
  for (int count = 0; count < 200000; ++count) balance = balance + 1;  // has no lock
}
KEPT void cooperate() {
  auto shared = std::make_shared<int>(0);
  auto work = [shared] {
    flag.store(!flag.load(std::memory_order_relaxed), std::memory_order_relaxed);
    std::lock_guard<std::mutex> lock(guard);
    guarded = guarded + *shared;
  };
  std::thread one(work), other(work);
  one.join();
  other.join();
}
