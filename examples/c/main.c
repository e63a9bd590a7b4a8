/* Runs a built model of one input and one output on raw float32 from standard input, and prints the best class.
 *
 *     nncc build examples/digits/digits.prototxt --weights examples/digits/digits.caffemodel -o build --name net
 *     cc -Ibuild examples/c/main.c build/net.o -o build/classify
 *     build/classify < input.raw
 *
 * With any argument, it writes the raw output instead.
 */
#include <stdio.h>

#include "net.h"

static _Alignas(NET_ARENA_ALIGNMENT) unsigned char arena[NET_ARENA_BYTES];
static float input[NET_INPUT0_ELEMENTS], output[NET_OUTPUT0_ELEMENTS];

int main(int argc, char **argv) {
    if (fread(input, sizeof input, 1, stdin) != 1) {
        fprintf(stderr, "%s: expected %d floats on standard input\n", argv[0], NET_INPUT0_ELEMENTS);
        return 1;
    }
    if (net_run(input, output, arena) != 0) return 1;
    if (argc > 1) return fwrite(output, sizeof output, 1, stdout) != 1;
    int best = 0;
    for (int i = 1; i < NET_OUTPUT0_ELEMENTS; i++)
        if (output[i] > output[best]) best = i;
    printf("%d\t%g\n", best, output[best]);
    return 0;
}
