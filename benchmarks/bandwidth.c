/* Prints the best rate, in bytes a second, at which OpenMP's threads read a gibibyte. One stream a thread gets less. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES = 1 << 30, HUGE_PAGE = 1 << 21, STREAMS = 4, AHEAD = 16, ROUNDS = 30 };
typedef long Line __attribute__((vector_size(64)));

int main(void) {
    Line *lines = aligned_alloc(HUGE_PAGE, BYTES);
    madvise(lines, BYTES, MADV_HUGEPAGE);
    memset(lines, 1, BYTES);
    const long length = BYTES / sizeof(Line) / STREAMS - 67; /* so that the streams meet in no cache set */
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double began = omp_get_wtime();
#pragma omp parallel
        {
            Line total = {0};
#pragma omp for
            for (long line = 0; line < length; line++)
                for (int stream = 0; stream < STREAMS; stream++) {
                    __builtin_prefetch(&lines[stream * length + line + AHEAD]);
                    total += lines[stream * length + line];
                }
            lines[omp_get_thread_num()] = total; /* or the reads would be dropped */
        }
        double rate = BYTES / (omp_get_wtime() - began);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
}
