# From the float digits net to an int8 TFLite file, and to a C program that reads one of the samples.
#
#     make -C examples/device

OUT ?= build
NNCC ?= nncc
PYTHON ?= python
NET = ../digits/digits.prototxt --weights ../digits/digits.caffemodel

run: $(OUT)/classify
	$(PYTHON) -c 'import sys, numpy, PIL.Image as I; sys.stdout.buffer.write(numpy.float32(I.open("samples/3.png")) / 255)' | $<

$(OUT)/digits.tflite:
	mkdir -p $(OUT)
	$(NNCC) quantize $(NET) samples -o $@

$(OUT)/net.o: $(OUT)/digits.tflite
	$(NNCC) build $< -o $(OUT)

$(OUT)/classify: ../c/main.c $(OUT)/net.o
	$(CC) -I$(OUT) $^ -o $@

.PHONY: run
