// Callers of `probe`, which stands for a CUDA call. The test runs each function named read_* or unread_*.
#include <alloca.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <string>

#define CASE extern "C" __attribute__((noinline)) void
#define OPAQUE __attribute__((noipa))
#define NOINLINE __attribute__((noinline))

extern "C" {
int (*probe)();
}
volatile int sink, two = 2;
OPAQUE int other(void* = nullptr) { return sink; }
OPAQUE void use(int value) { sink = value; }
OPAQUE void use_pointer(const void* pointer) { sink = *static_cast<const int*>(pointer); }

template <class T> static int allocate(T** pointer) { *pointer = nullptr; return probe(); }
NOINLINE static int forwards() { int status = probe(); use(1); return status; }
NOINLINE static void drops() { probe(); }
NOINLINE static void leaves_scratch_alone() { sink = 1; }
// The shape of nvcc's launch stub: a void function with an argument array, and so a stack protector.
NOINLINE static void stub(int value) { void* arguments[] = {&value}; if (other(arguments) >= 0) probe(); }
NOINLINE static void kernel(int value) { stub(value); }
struct Result { int id, status; };
NOINLINE static Result packs() { return {1, probe()}; }

CASE unread_ignored() { probe(); other(); }
CASE unread_before_tail_call() { probe(); sink = 0; (void)std::strtol("1", nullptr, 10); }
CASE unread_template_wrapper() { float* pointer; allocate(&pointer); other(pointer); }
CASE unread_forwarded() { forwards(); other(); }
CASE unread_void_wrapper() { drops(); other(); }
CASE unread_launch() { kernel(1); other(); }
CASE unread_overwritten() { int status = probe(); status = other(); use(status); }
CASE unread_overwritten_beside_out_parameter() { void* p; int status = probe(); status = other(&p); use(status); }
CASE unread_unused_variable() { [[maybe_unused]] int status = probe(); use(1); other(); }
CASE unread_in_loop() { for (int i = 0; i < two; i++) probe(); other(); }
CASE unread_on_both_branches() { int status = probe(); if (two) status = other(); else status = 3; use(status); }
CASE unread_before_comparison() { probe(); bool less = sink < two; use(less); }
CASE unread_beside_destructor() { std::string text(two * 20, 'x'); probe(); other(&text); }

CASE read_compared() { if (probe() != 0) use(1); }
CASE read_passed() { use(probe()); }
CASE read_stored() { sink = probe(); }
CASE read_later() { int status = probe(); other(); use(1); if (status) use(2); }
CASE read_on_one_branch() { int status = probe(); if (two == 7) use(status); other(); }
CASE read_forwarded() { if (forwards()) use(1); }
CASE read_template_wrapper() { float* pointer; if (allocate(&pointer)) use(1); }
CASE read_next_iteration() { int status = 0; for (int i = 0; i < two; i++) { use(status); status = probe(); } }
CASE read_by_address() { int status = probe(); use_pointer(&status); }
CASE read_by_earlier_address() { int status; int* volatile pointer = &status; status = probe(); use(*pointer); }
CASE read_as_field() { Result result; result.id = 0; result.status = probe(); use_pointer(&result); }
CASE read_by_earlier_struct_address() { Result r; Result* volatile p = &r; r.status = probe(); use(p->status); }
CASE read_as_element() { int all[3] = {}; all[1] = probe(); use(all[two - 1]); }
CASE read_returned_in_struct() { use(packs().status); }
CASE read_by_lambda() { int status; auto check = [&] { use(status); }; status = probe(); check(); }
CASE read_accumulated() { int status = other(); status |= probe(); use(status); }
CASE read_across_known_callee() { int status = probe(); leaves_scratch_alone(); if (status) use(1); }

// Stack shapes. Each function does something after its call, so that it keeps its frame.
OPAQUE static void leaf() { probe(); use(0); }
OPAQUE static void left() { leaf(); use(1); }
OPAQUE static void right() { leaf(); use(2); }
CASE siblings() { for (int i = 0; i < two; i++) { left(); right(); } use(0); }

// Both orders reach `leaf` with the same stack pointer, and only saved frame pointers tell where the frames are.
OPAQUE static void inner(int size) { other(alloca(size)); leaf(); use(0); }
OPAQUE static void outer_a(int size) { other(alloca(size)); inner(1024 - size); use(1); }
OPAQUE static void outer_b(int size) { other(alloca(size)); inner(1024 - size); use(2); }
CASE variable_frames() { for (int i = 0; i < two; i++) { outer_a(256); outer_b(768); } use(0); }

OPAQUE static void descend(int depth) { if (depth) descend(depth - 1); else leaf(); use(0); }
CASE deep() { descend(500); }

CASE coroutine() {
    const size_t size = 1 << 20;
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = {mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, size};
    callee.uc_link = &caller;
    makecontext(&callee, siblings, 0);
    swapcontext(&caller, &callee);
    munmap(callee.uc_stack.ss_sp, size);
}

CASE generated_code() {
    // push rbp; mov rbp, -256; call rdi; pop rbp; ret
    const unsigned char code[] = {0x55, 0x48, 0xc7, 0xc5, 0x00, 0xff, 0xff, 0xff, 0xff, 0xd7, 0x5d, 0xc3};
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    reinterpret_cast<void (*)(int (*)())>(page)(probe);
    munmap(page, 4096);
}

CASE traps() { __asm__ volatile("int3; nop"); use(0); }
