/*
 * Of an index's amd64 variants, the lowest that was saved is taken, and the processor must support
 * it. An emulated microVM supports v2.
 */
#include "programs/unpack/platform.h"

#include "base/memory.h"
#include "base/text.h"

bool platform_is_native(const json_t *platform)
{
    const char *os = json_get_string(platform, "os");
    const char *architecture = json_get_string(platform, "architecture");
    return (!os || !*os || text_equal(os, "linux")) &&
           (!architecture || !*architecture || text_equal(architecture, PLATFORM_ARCHITECTURE));
}

#if defined(__x86_64__)
#include <sys/platform/x86.h>

/* An unknown variant is above every level that a processor can have. */
int platform_level(const json_t *platform)
{
    static const char *const variants[] = {"v1", "v2", "v3", "v4"};
    const char *variant = json_get_string(platform, "variant");
    size_t index = 0;
    while (variant && *variant && index < COUNT_OF(variants) &&
           !text_equal(variant, variants[index]))
        index++;
    return (int)index + 1;
}

#define HAS CPU_FEATURE_ACTIVE

/* The microarchitecture levels of the x86-64 psABI. */
int platform_host_level(void)
{
    if (!(HAS(CMPXCHG16B) && HAS(LAHF64_SAHF64) && HAS(POPCNT) && HAS(SSE3) && HAS(SSSE3) &&
          HAS(SSE4_1) && HAS(SSE4_2)))
        return 1;
    if (!(HAS(AVX) && HAS(AVX2) && HAS(BMI1) && HAS(BMI2) && HAS(F16C) && HAS(FMA) && HAS(LZCNT) &&
          HAS(MOVBE)))
        return 2;
    /* AVX512VL is bit 31, for which glibc 2.36's macro overflows an int. */
    if (!(HAS(AVX512F) && HAS(AVX512BW) && HAS(AVX512CD) && HAS(AVX512DQ) &&
          __builtin_cpu_supports("avx512vl")))
        return 3;
    return 4;
}
#else
/* Variants after v8 are not checked against the processor. They only come last in a choice. */
int platform_level(const json_t *platform)
{
    const char *variant = json_get_string(platform, "variant");
    return !variant || !*variant || text_equal(variant, "v8") ? 1 : 2;
}

int platform_host_level(void)
{
    return 2;
}
#endif
