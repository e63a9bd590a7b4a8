// Runs a built model of one input and one output on raw bytes from standard input, and writes the raw output.
//
//     nncc build digits.nncc -o build --target wasm32
//     wasm-ld --no-entry --export=net_run --export=__heap_base build/net.o -o build/net.wasm
//     node examples/wasm/run.mjs build/net.wasm ARENA_BYTES OUTPUT_BYTES < input.raw
import { readFileSync } from "node:fs";

const [path, arenaBytes, outputBytes] = process.argv.slice(2);
const { memory, net_run, __heap_base } = (await WebAssembly.instantiate(readFileSync(path))).instance.exports;
const bytes = readFileSync(0);

const aligned = (address) => Math.ceil(address / 64) * 64;
const input = aligned(__heap_base.value);
const output = aligned(input + bytes.length);
const arena = aligned(output + Number(outputBytes));
memory.grow(Math.ceil((arena + Number(arenaBytes) - input) / 65536) + 1);

new Uint8Array(memory.buffer).set(bytes, input);
process.exitCode = net_run(input, output, arena);
process.stdout.write(new Uint8Array(memory.buffer, output, Number(outputBytes)));
