// A small image library with one bug for each exported function.
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cassert>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>
#include <stdexcept>
#include <thread>
#include <vector>

#ifdef __clang__
#define KEPT __attribute__((noinline, optnone))
#else
#define KEPT __attribute__((noinline, noipa))
#endif

namespace paint {

struct Pixel { long red, green, blue; };

KEPT long blue_of(const volatile Pixel* pixel) { return pixel->blue; }
KEPT long apply(long (*filter)(long)) { return 2 * filter(7); }
KEPT long per_row(long pixels, long rows) { return pixels / rows; }
KEPT void unsupported_depth() { abort(); }
KEPT void next_in_the_file() { puts("a bystander"); }
KEPT void set_alpha(int alpha) { assert(alpha <= 255); }
KEPT void unreachable_mode() { __builtin_trap(); }
KEPT void decode() { throw std::out_of_range("layer <2> & \"mask\" differ"); }
KEPT void reserve_canvas() { throw std::bad_alloc(); }
KEPT void leave(int status) { exit(status); }
KEPT void leave_at_once() { _exit(9); }

struct Layer {
  virtual void flush() = 0;
  KEPT void close() { flush(); puts("closed"); }
  KEPT virtual ~Layer() { close(); }
};
struct Mask : Layer { void flush() override {} };

KEPT int flood(int x);
KEPT int spread(int x) { volatile char row[128]; row[0] = x; return flood(x + 1) + row[0]; }
KEPT int flood(int x) { volatile char row[64]; row[0] = x; return spread(x) + row[0]; }

KEPT void drop_twice() {
  void* volatile buffer = malloc(3000);
  void* volatile guard = malloc(3000);
  free(buffer);
  free(buffer);  // the second
  free(guard);
}

KEPT void release(void* tile) { free(tile); sched_yield(); }
KEPT void write_to_released_tile() {
  // Between neighbours that stay, so that it is not merged into another free block.
  static volatile long* volatile tiles[64];
  for (auto& tile : tiles) tile = static_cast<volatile long*>(malloc(6000));
  release(const_cast<long*>(tiles[62]));
  tiles[62][1] = 0x20;  // the stray write
}
KEPT bool new_tile() { void* volatile tile = malloc(12000); return tile; }

KEPT char first_byte_of_empty_file() {
  return *static_cast<volatile char*>(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, fileno(tmpfile()), 0));
}

KEPT void lock_palette_twice() {
  static pthread_mutex_t palette = PTHREAD_MUTEX_INITIALIZER;
  for (int i = 0; i < 2; ++i) pthread_mutex_lock(&palette);
  puts("locked");
}

KEPT int overrun(int count) {
  std::vector<int> row(4);
  volatile int* cells = row.data();
  cells[count] = 1;  // past the end
  return cells[0];
}

// Its worker starts with the first job, and does not exist in a forked child.
KEPT int render_in_pool() {
  static sem_t job, result;
  static std::once_flag started;
  std::call_once(started, [] {
    sem_init(&job, 0, 0);
    sem_init(&result, 0, 0);
    std::thread([] { while (true) if (!sem_wait(&job)) sem_post(&result); }).detach();
  });
  sem_post(&job);
  while (sem_wait(&result)) {}
  return 1;
}

Pixel background;
Pixel* current = &background;
sigjmp_buf probe_failed;

}  // namespace paint

// As in Qt: a helper with a well-known name, above one of its own that a stripped build does not name.
static KEPT void print_and_abort(const char* text) { fprintf(stderr, "%s\n", text); abort(); }
extern "C" KEPT void qt_message_fatal(const char* text) { print_and_abort(text); }

template <class Work>
static void in_thread(Work work) { std::thread(work).join(); }

static void print_backtrace(int number) {
  void* addresses[12];
  int count = backtrace(addresses, 12);
  char** symbols = backtrace_symbols(addresses, count);
  fprintf(stderr, "\nSegmentation fault: %d\n\nStack trace:\n", number);
  for (int i = 0; i < count; ++i) fprintf(stderr, "  [bt] (%d) %s\n", i, symbols[i]);
}

extern "C" {
int null_pointer() { return 1 + paint::blue_of(nullptr); }
int wild_pointer() { return 1 + paint::blue_of(reinterpret_cast<paint::Pixel*>(0xabababababababab)); }
int null_function() { return 1 + paint::apply(nullptr); }
int zero_rows() { return 1 + paint::per_row(640, 0); }
int aborts() { paint::unsupported_depth(); return 1; }
int gives_up() { qt_message_fatal("Canvas: destroyed while painting"); return 1; }
int fails_assert() { paint::set_alpha(300); return 1; }
int traps() { paint::unreachable_mode(); return 1; }
int throws_in_thread() { in_thread(paint::decode); return 1; }
int bad_alloc_in_thread() { in_thread(paint::reserve_canvas); return 1; }
int pure_virtual() { { paint::Mask mask; } return 1; }
int pure_virtual_at_exit() { static paint::Mask mask; return 1; }
int recursion() { return 1 + paint::flood(0); }
int recursion_in_thread() { in_thread(recursion); return 1; }
int frees_twice() { paint::drop_twice(); return 1; }
int damages_heap() { in_thread([] { paint::write_to_released_tile(); paint::new_tile(); puts("lucky"); }); return 1; }
int empty_mapping() { return 1 + paint::first_byte_of_empty_file(); }
int exits(int status) { paint::leave(status); return 1; }
int exits_at_once() { paint::leave_at_once(); return 1; }
int deadlock() { paint::lock_palette_twice(); return 1; }
int uses_pool() { return 1 + paint::render_in_pool(); }
int overruns() { return 1 + paint::overrun(4); }
int forget_current() { paint::current = nullptr; return 1; }
int read_current() { return 1 + paint::blue_of(paint::current); }
int faults_in_thread() { in_thread(null_pointer); return 1; }
int calls_back(int (*callback)()) { return 1 + callback(); }
int status_at_exit() { return atexit([] { _exit(0); }); }

int faults_in_team() {
  std::atomic<int> waiting{3};
  std::vector<std::thread> team;
  for (int i = 0; i < 3; ++i) team.emplace_back([&] { for (--waiting; waiting;) {} null_pointer(); });
  for (auto& member : team) member.join();
  return 1;
}

int faults_with_signals_blocked() {
  in_thread([] {
    sigset_t everything;
    sigfillset(&everything);
    pthread_sigmask(SIG_SETMASK, &everything, nullptr);
    null_pointer();
  });
  return 1;
}

// 0: as MXNet's handler ends, 1: as glog's, 2: by abort.
int faults_under_own_handler(int ending) {
  static int chosen;
  chosen = ending;
  signal(SIGSEGV, [](int number) {
    print_backtrace(number);
    if (chosen == 0) exit(255);
    if (chosen == 2) abort();
    signal(number, SIG_DFL);
  });
  return 1 + null_pointer();
}

int faults_in_alarm_handler() {
  signal(SIGUSR1, [](int) { null_pointer(); puts("handled"); });
  return 1 + raise(SIGUSR1);
}

// A runtime that probes memory and recovers, as the JVM does.
int start_probing_runtime() { return signal(SIGSEGV, [](int) { siglongjmp(paint::probe_failed, 1); }) != SIG_ERR; }
int probe() { return sigsetjmp(paint::probe_failed, 1) ? 42 : null_pointer(); }
}
