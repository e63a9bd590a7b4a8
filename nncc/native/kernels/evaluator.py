"""The kernel that works out a plan's numbers. It runs instructions on the words of the table."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from nncc.execution import table as layout
from nncc.native.codegen.function import Function, Variable
from nncc.native.codegen.kernel import Kernel, Word, job_of, read_arguments, report_fault
from nncc.native.codegen.values import WORD, CodeValue, Pointer


class EvaluatorArguments(NamedTuple, Generic[Word]):
    first: Word
    end: Word
    """Of the instructions."""
    block: Word
    block_words: Word
    """If there are any, they are copied to the frame, and the work item's number is put behind them."""


@dataclass(frozen=True)
class Evaluator(Kernel):
    """An overflow is a fault, but the other instructions still run, so that every guard has its answer."""

    def emit(self, f: Function, item: CodeValue) -> None:
        a = read_arguments(f, EvaluatorArguments[CodeValue])
        job = job_of(f)
        table = job[layout.TABLE].as_address(WORD)
        frame = f.pointer("scratch")
        with f.when(a.block_words > 0):
            for index in f.range(a.block_words):
                frame[index] = table[a.block + index]
            frame[a.block_words] = item

        def word_at(place: CodeValue) -> Pointer:
            return (table + place).unless(place < 0, frame + ~place)

        instructions = job[layout.INSTRUCTIONS].as_address("i32")
        for number in f.range(a.first, a.end):
            fields = (instructions + number * layout.INSTRUCTION_WORDS).read(layout.INSTRUCTION_WORDS)
            operation, *places = (field.convert("sext", WORD) for field in fields)
            result, *operands = map(word_at, places)
            result[0] = _outcome(f, operation, *(operand[0] for operand in operands))


def _outcome(f: Function, operation: CodeValue, a: CodeValue, b: CodeValue, c: CodeValue) -> CodeValue:
    outcome = Variable(f.word(0))
    for is_arithmetic in f.cases(operation.equals(layout.MULTIPLY_ADD)):
        if is_arithmetic:
            outcome.value = _checked(f, "sadd", _checked(f, "smul", a, b), c)
            continue
        for name, code in layout.COMPARING.items():
            outcome.value = operation.equals(code).select(derived(name, a, b), outcome.value)
        with f.when(operation.equals(layout.QUOTIENT)):
            outcome.value = derived("quotient", a, b)
        with f.when(operation.equals(layout.LOAD)):
            outcome.value = (f.pointer("bases")[a] + b).as_address(WORD)[0]
    return outcome.value


def derived(operation: str, a: CodeValue, b: CodeValue) -> CodeValue:
    """One of `numbers.OPERATIONS`, in generated code."""
    match operation:
        case "quotient":
            return _rounded_down(a, b.at_least(1))
        case "min":
            return a.at_most(b)
        case "max":
            return a.at_least(b)
        case "less" | "equal":
            return (a < b if operation == "less" else a.equals(b)).convert("zext", WORD)
    return a + b


def _rounded_down(dividend: CodeValue, divisor: CodeValue) -> CodeValue:
    # The complement of a negative number is not negative, and rounds the other way.
    sign = dividend >> 63
    return (dividend ^ sign) // divisor ^ sign


def _checked(f: Function, operation: str, a: CodeValue, b: CodeValue) -> CodeValue:
    result, overflows = checked(f, operation, a, b)
    report_fault(f, overflows)
    return result


def checked(f: Function, operation: str, a: CodeValue, b: CodeValue) -> tuple[CodeValue, CodeValue]:
    """The result, and whether it has overflowed."""
    pair = f"{{{WORD}, i1}}"
    outcome = f.call(pair, f"llvm.{operation}.with.overflow.{WORD}", a, b)
    return f.value(WORD, f"extractvalue {pair} {outcome}, 0"), f.value("i1", f"extractvalue {pair} {outcome}, 1")
