// One bug for each exported function. In C, since Debian has no C++ library for musl.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

KEPT long third_of(const volatile long* row) { return row[2]; }
KEPT long apply(long (*filter)(long)) { return 2 * filter(7); }
KEPT void give_up(void) { abort(); }
KEPT void unreachable_mode(void) { __builtin_trap(); }
KEPT void leave_at_once(void) { _exit(9); }
KEPT int flood(int x) { volatile char row[128]; row[0] = x; return x < 0 ? 0 : flood(x + 1) + row[0]; }
KEPT char first_byte(int file) { return *(volatile char*)mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0); }

KEPT void lock_twice(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  for (int i = 0; i < 2; ++i) pthread_mutex_lock(&lock);
  puts("locked");
}

int works(void) { return 1; }
KEPT int null_pointer(void) { return 1 + third_of(NULL); }
int null_function(void) { return 1 + apply(NULL); }
int empty_mapping(void) { return 1 + first_byte(fileno(tmpfile())); }
int recursion(void) { return 1 + flood(0); }
KEPT int aborts(void) { give_up(); return 1; }
int traps(void) { unreachable_mode(); return 1; }
int exits_at_once(void) { leave_at_once(); return 1; }
int deadlock(void) { lock_twice(); return 1; }
int sends_segv(void) { return 1 + raise(SIGSEGV); }

static void* call(void* work) { return (void*)(long)((int (*)(void))work)(); }
static int in_thread(int (*work)(void)) {
  pthread_t thread;
  return pthread_create(&thread, NULL, call, work) || pthread_join(thread, NULL);
}
int faults_in_thread(void) { return in_thread(null_pointer); }
int aborts_in_thread(void) { return in_thread(aborts); }

static void fault(int number) { null_pointer(); puts("handled"); }
int faults_in_alarm_handler(void) { signal(SIGUSR1, fault); return 1 + raise(SIGUSR1); }

static void abort_instead(int number) { abort(); }
static void exit_instead(int number) { _exit(3); }
int install_exiting_handler(void) { return signal(SIGSEGV, exit_instead) != SIG_ERR; }
int faults_under_own_handler(void) { signal(SIGSEGV, abort_instead); return 1 + null_pointer(); }
