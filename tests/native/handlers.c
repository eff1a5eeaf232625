// A library that takes the fault signals for itself, in the ways that real ones do, and other deaths without a warning.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

KEPT long second_of(const volatile long* pair) { return pair[1]; }
KEPT int fault(void) { return 1 + second_of(NULL); }

static void* call(void* work) { return (void*)(long)((int (*)(void))work)(); }
static int in_thread(int (*work)(void)) {
  pthread_t thread;
  return pthread_create(&thread, NULL, call, work) || pthread_join(thread, NULL);
}
int fault_in_thread(void) { return in_thread(fault); }

static pthread_barrier_t together;
static int fault_with_the_others(void) { pthread_barrier_wait(&together); return 1 + fault(); }
int fault_in_team(void) {
  pthread_t thread;
  pthread_barrier_init(&together, NULL, 8);
  for (int member = 1; member < 8; ++member) pthread_create(&thread, NULL, call, fault_with_the_others);
  return 1 + fault_with_the_others();
}

static void exits(int number) { _exit(3); }
static void exits_by_system_call(int number) { syscall(SYS_exit_group, 3); }
static void runs_exit_handlers(int number) { exit(3); }
static void aborts(int number) { abort(); }
static void returns(int number) { signal(number, SIG_DFL); }
static void signals_the_process(int number) { signal(number, SIG_DFL); kill(getpid(), number); sleep(5); }
static void kills(int number) { raise(SIGKILL); }

// With a full mask, or with none, the blocked signals do not tell which one a handler is running for.
static int install(void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  if (!flags) sigfillset(&action.sa_mask);
  return sigaction(SIGSEGV, &action, NULL);
}
int handler_exits(void) { return install(exits, 0); }
int handler_exits_by_system_call(void) { return install(exits_by_system_call, SA_NODEFER); }
int handler_runs_exit_handlers(void) { return install(runs_exit_handlers, SA_NODEFER); }
int handler_aborts(void) { return install(aborts, SA_NODEFER); }
int handler_returns(void) { return install(returns, 0); }
int handler_signals_the_process(void) { return install(signals_the_process, 0); }
int handler_kills(void) { return install(kills, 0); }

KEPT int leave_by_system_call(void) { return 1 + syscall(SYS_exit_group, 4); }
int leave_from_thread(void) { return in_thread(leave_by_system_call); }

// The calling thread ends alone, before the other one begins its work.
static pthread_t caller;
static void* call_when_alone(void* work) { pthread_join(caller, NULL); usleep(50000); return call(work); }
static int without_caller(int (*work)(void)) {
  pthread_t thread;
  caller = pthread_self();
  return pthread_create(&thread, NULL, call_when_alone, work) || syscall(SYS_exit, 0);
}
int fault_without_main_thread(void) { return without_caller(fault); }
int leave_without_main_thread(void) { return without_caller(leave_by_system_call); }

// It takes 300 MiB at most.
KEPT int hoard(void) {
  for (int block = 0; block < 60; ++block) {
    void* volatile kept = malloc(5 << 20);
    memset(kept, 1, 5 << 20);
    usleep(50000);
  }
  return 1;
}
int hoard_in_thread(void) { return in_thread(hoard); }
