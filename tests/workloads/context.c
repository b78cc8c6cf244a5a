// Publishes OpenTelemetry's thread context, as a program or as a library that the program loads.
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

#ifdef LOADER
int main(int count, char **words) {
    void (*serve)(void) = (void (*)(void))dlsym(dlopen(words[count - 1], RTLD_NOW), "serve");
    serve();
}
#else
#ifndef BALLAST
#define BALLAST 8
#endif

struct record {
    uint8_t bytes[28];
};

__thread const struct record *volatile otel_thread_ctx_v1;
// With much of this, a library that is loaded late gets no static place.
__thread volatile char ballast[BALLAST];

static inline __attribute__((always_inline)) void spin(void) {
    for (volatile int turn = 0; turn < 200000; turn++) {
    }
}

__attribute__((noinline)) void in_trace(void) { spin(); }
__attribute__((noinline)) void being_changed(void) { spin(); }

void serve(void) {
    static const struct record valid __attribute__((aligned(8))) = {{[0] = 0xab, [15] = 1, [23] = 2, [24] = 1}};
    static const struct record invalid __attribute__((aligned(8))) = {{[0] = 0xcd, [23] = 3}};
    ballast[0] = *(const volatile uint8_t *)valid.bytes;
    while (clock() < CLOCKS_PER_SEC / 2) {
        otel_thread_ctx_v1 = &valid;
        in_trace();
        otel_thread_ctx_v1 = &invalid;
        being_changed();
    }
}

int main(void) { serve(); }
#endif
