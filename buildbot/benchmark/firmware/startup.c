// Reset and faults of a Cortex-M, and output through semihosting.
#include <string.h>

#include "board.h"

enum { WRITE_TEXT = 0x04, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };

extern char stack_top[], data_start[], data_end[], data_load[], bss_start[], bss_end[];
int main(void);

static void semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { semihost(WRITE_TEXT, text); }

void board_exit(int failed) {
  for (;;) semihost(EXIT, (void *)(failed ? FAILED : FINISHED));
}

void reset(void) {
  memcpy(data_start, data_load, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);
  board_exit(main());
}

// The C library gets no heap: lwIP has its own.
void *_sbrk(int bytes) { return (void *)-1; }

// Debian's clang has no runtime library for this target, and lwIP needs only this much of one.
__attribute__((weak)) unsigned long long __aeabi_llsr(unsigned long long value, int bits) {
  for (volatile int left = bits; left > 0; left--) value >>= 1;
  return value;
}

static void fault(void) { board_exit(1); }

__attribute__((used, section(".vectors"))) static void *const vectors[] = {
    stack_top, reset, fault, fault};
