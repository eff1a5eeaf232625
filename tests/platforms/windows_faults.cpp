// A faulty library for Windows. It needs no headers, so that clang builds it for MSVC's ABI on any system.
// Each export has the signature of a Python function in C, since ctypes would catch the faults of one that it calls.

#define FAULT(name) extern "C" __declspec(dllexport) void *name(void *, void *argument)
#define KEEP __attribute__((noinline))

extern "C" {
__declspec(dllimport) void abort();
__declspec(dllimport) void Sleep(unsigned long);
__declspec(dllimport) void RaiseException(unsigned long, unsigned long, unsigned long, const void *);
__declspec(dllimport) void *CreateThread(void *, unsigned long long, unsigned long (*)(void *), void *, unsigned long, void *);
}

#ifdef _MSC_VER
// The first is the runtime's class, as far as its layout goes. The second stands in for the vtable of type_info.
namespace std {
class exception {
  public:
    exception(const char *text) : text(text) {}
    virtual const char *what() const { return text; }
    const char *text;
};
class runtime_error : public exception { using exception::exception; };
}
extern "C" void *type_info_vtable = nullptr;
#else
#include <stdexcept>
#endif

volatile int sink;

namespace grid {
struct bad_shape : std::runtime_error { using runtime_error::runtime_error; };

struct Shape {
    KEEP Shape() { measure(); }
    KEEP void measure() { sink = area(); }  // calls the pure virtual
    virtual int area() = 0;
};
struct Square : Shape { int area() override { return 4; } };

__attribute__((always_inline)) inline void store(volatile int *cell) {
    *cell = 1;  // writes through the bad pointer
}
KEEP void fill(volatile int *cell) {
    store(cell);
    sink = 1;
}
KEEP void give_up() {
    abort();  // aborts
}
KEEP void reshape() {
    throw bad_shape("3 is not 4");  // throws
}
KEEP int descend(int depth) {
    volatile char room[2000];
    room[0] = depth;
    return sink < 0 ? 0 : descend(depth + 1) + room[0];
}
KEEP void wait_for_ever() {
    while (sink >= 0) Sleep(1000);  // hangs
}
KEEP void check_cookie() {
    __asm__ volatile("int $0x29" : : "c"(2));  // fails fast
}
KEEP void release() {
    RaiseException(0xC0000374, 1, 0, nullptr);  // reports the heap
    sink = 1;
}
KEEP void trap() { __builtin_trap(); }
KEEP void call_nothing() {
    ((void (*)())(long long)sink)();
    sink = 1;
}
KEEP unsigned long work(void *) {
    fill((int *)24);
    return 0;
}
}

FAULT(violation) { grid::fill((int *)24); return argument; }
FAULT(aborts) { grid::give_up(); return argument; }
FAULT(throws) { grid::reshape(); return argument; }
FAULT(pure_virtual) { grid::Square square; return argument; }
FAULT(overflow) { sink = grid::descend(0); return argument; }
FAULT(hang) { grid::wait_for_ever(); return argument; }
FAULT(fail_fast) { grid::check_cookie(); return argument; }
FAULT(heap) { grid::release(); return argument; }
FAULT(illegal) { grid::trap(); return argument; }
FAULT(astray) { grid::call_nothing(); return argument; }
FAULT(in_thread) {
    CreateThread(nullptr, 0, grid::work, nullptr, 0, nullptr);
    grid::wait_for_ever();
    return argument;
}
