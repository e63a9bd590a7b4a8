import pytest

from nncc.passes import lookups
from nncc.passes.transformer import REWRITES
from tests.support.graphs import check_pass

HEAD = """
    %x = input : f32[2,3,5,8]
    %k = input : f32[2,3,8,7]
    %v = input : f32[2,3,7,4]
    %mask = input : f32[2,1,1,7]
    %seen = input : bool[5,7]
    %cos = input : f32[5,8]
    %sin = input : f32[5,8]
    %free = input : f32[4,n]
    %gain = constant : f32[8]
    %shift = constant : f32[8]
"""


def check(before, after):
    check_pass(REWRITES, f"{HEAD}{before}\nreturn %y", after)


def mean(name, x, axis=-1):
    return f"%{name} = reduce %{x}, %[{axis}] kind=mean keep_axes=true"


LAYER_NORM = f"""
    {mean("mean", "x")}
    %centred = sub %x, %mean
    %squares = pow %centred, %(2.0)
    {mean("variance", "squares", 3)}
    %sum = add %variance, %(0.5)
    %root = sqrt %sum
    %normal = div %centred, %root
"""
RMS_NORM = f"""
    %squares = mul %x, %x
    {mean("variance", "squares")}
    %sum = add %(0.5), %variance
    %root = sqrt %sum
    %inverse = div %(1.0), %root
    %normal = mul %inverse, %x
"""


def test_norms_take_their_gain_and_their_shift():
    affine = "%scaled = mul %gain, %normal\n%y = add %scaled, %shift"
    check(LAYER_NORM + affine, "%y = layer_norm %x, %gain, %shift epsilon=0.5")
    check(f"{RMS_NORM}%y = mul %normal, %gain", "%y = layer_norm %x, %gain epsilon=0.5 rms=true")
    check(
        f"{RMS_NORM}%y = add %normal, %shift", "%normal = layer_norm %x epsilon=0.5 rms=true\n%y = add %normal, %shift"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [("%[-1]", "%[2]"), ("kind=mean", "kind=sum"), ("%x, %x", "%x, %gain"), ("%(1.0)", "%(2.0)"), ("%x", "%free")],
)
def test_what_is_no_norm(old, new):
    check(
        RMS_NORM.replace("%normal", "%y")
        .replace(old, new)
        .replace("%x, %gain", "%x, %[1.0,1,1,1,1,1,1,1]")
        .replace("add %(0.5)", "add %(9.5)"),
        None,
    )


ERF = "%scaled = div %x, %(1.4142135)\n%curve = erf %scaled\n%share = add %curve, %(1.0)\n"
TANH = """%cube = pow %x, %(3.0)
    %small = mul %cube, %(0.044715)
    %sum = add %x, %small
    %scaled = mul %(0.7978846), %sum
    %curve = tanh %scaled
    %share = add %(1.0), %curve
"""


@pytest.mark.parametrize(("curve", "attribute"), [(ERF, ""), (TANH, " tanh=true")])
@pytest.mark.parametrize(
    "product",
    [
        "%p = mul %x, %share\n%y = mul %p, %(0.5)",
        "%p = mul %x, %(0.5)\n%y = mul %p, %share",
        "%p = mul %(0.5), %share\n%y = mul %x, %p",
    ],
)
def test_gelu_in_any_order(curve, attribute, product):
    check(curve + product, f"%y = gelu %x{attribute}")
    check(curve + product.replace("0.5", "0.51"), None)
    check(curve + product.replace("%x", "%cos"), None)
    check(curve.replace("1.4142135", "1.4").replace("0.044715", "0.04") + product, None)


ROTARY = """
    %first = slice %x, %[3], %[0], %[4]
    %second = slice %x, %[-1], %[4], %[END], %[1]
    %negated = neg %second
    %partners = concat %negated, %first axis=-1
    %crossed = mul %partners, %sin
    %straight = mul %x, %cos
    %y = add %straight, %crossed
"""


def test_rotary():
    check(ROTARY, "%y = rotary %x, %cos, %sin by_element=true")
    check(ROTARY.replace("%[4]", "%[3]"), None)
    check(ROTARY.replace("neg", "abs"), None)
    check(ROTARY.replace("%x, %cos", "%x, %(0.5)"), None)


KEYS = "%t.0 = transpose %k perm=[0,1,3,2]\n"
PRODUCT = "%p = mat_mul %x, %k\n"
SOFTMAX = "\n%shares = softmax %scores axes=[-1]\n"
MIXED = "%y = mat_mul %shares, %v"


@pytest.mark.parametrize(
    ("scores", "after"),
    [
        (
            f"{PRODUCT}%s = div %p, %(4.0)\n%scores = add %s, %mask",
            f"{KEYS}%y = attention %x, %t.0, %v, %mask scale=0.25",
        ),
        (
            "%q = mul %x, %(0.5)\n%r = mul %k, %(0.25)\n%scores = mat_mul %q, %r",
            f"{KEYS}%y = attention %x, %t.0, %v scale=0.125",
        ),
        (
            f"{PRODUCT}%s = div %p, %(8.0)\n%c = tanh %s\n%scores = mul %c, %(2.0)",
            f"{KEYS}%y = attention %x, %t.0, %v scale=0.25 softcap=2.0",
        ),
        (
            f"{PRODUCT}%s = select %seen, %p, %(-3.0e38)\n%scores = add %mask, %s",
            f"""%t.1 = select %seen, %t.2, %(-3e+38)
            %t.3 = add %t.1, %mask
            {KEYS}%y = attention %x, %t.0, %v, %t.3 scale=1.0""",
        ),
    ],
    ids=["masked", "scaled before", "capped", "selected"],
)
def test_attention(scores, after):
    check(scores + SOFTMAX + MIXED, after)


def test_attention_that_hides_nan():
    guard = "%same = equal %shares, %shares\n%nan = not %same\n%safe = select %nan, %(0.0), %shares\n"
    before = f"%scores = mat_mul %x, %k{SOFTMAX}{guard}%y = mat_mul %safe, %v"
    check(before, f"{KEYS}%y = attention %x, %t.0, %v scale=1.0 zeros_if_blind=true")


@pytest.mark.parametrize(
    "before",
    [
        f"{PRODUCT}%scores = select %seen, %p, %(-9.0){SOFTMAX}{MIXED}",
        f"{PRODUCT}%s = add %p, %mask\n%scores = mul %s, %(0.5){SOFTMAX}{MIXED}",
        f"{PRODUCT}%shares = softmax %p axes=[2]\n{MIXED}",
        f"{PRODUCT}%shares = softmax %p axes=[3] log=true\n{MIXED}",
        f"%w = constant : f32[8,7]\n%scores = mat_mul %x, %w{SOFTMAX}{MIXED}",
        f"%scores = mat_mul %x, %k{SOFTMAX}%mixed = mat_mul %shares, %v\n%y = concat %mixed, %shares axis=3",
    ],
    ids=["a mild mask", "a scaled mask", "another axis", "a logarithm", "weights", "shares that are needed"],
)
def test_what_is_no_attention(before):
    check(before, None)


TABLE = "%i = input : i64[2,3]\n%stored = constant : u8[6,4]\n"


@pytest.mark.parametrize(
    ("table", "after"),
    [
        (
            "%codes = unpack %stored bits=4\n%s = constant : f32[6,2]\n%table = dequantize %codes, %s, %(8:u8) axis=1 block=4",
            """%t.0 = gather %stored, %i
            %t.1 = unpack %t.0 bits=4
            %t.2 = gather %s, %i
            %y = dequantize %t.1, %t.2, %(8) axis=-1 block=4""",
        ),
        (
            "%s.var = constant : f32[6]\n%table = dequantize %stored, %s.var, %(8:u8) axis=0",
            """%t.0 = gather %stored, %i
            %t.1 = gather %s.var, %i
            %t.2 = unsqueeze %t.1, %[-1]
            %y = dequantize %t.0, %t.2, %(8) axis=-1 block=4""",
        ),
        ("%s = constant : f32[2,4]\n%table = dequantize %stored, %s, %(8:u8) axis=0 block=3", None),
        ("%given = input : u8[6,4]\n%table = dequantize %given, %(0.5), %(8:u8)", None),
    ],
    ids=["blocks in a row", "a scale for each row", "blocks of rows", "no constant"],
)
def test_rows_are_looked_up_before_they_are_widened(table, after):
    check_pass(lookups.REWRITES, f"{TABLE}{table}\n%y = gather %table, %i\nreturn %y", after)


def test_a_rotation_of_integers_is_no_rotary():
    text = """
        %x = input : i32[2,4]
        %table = input : i32[2,4]
        %first = slice %x, %[1], %[0], %[2]
        %second = slice %x, %[1], %[2], %[4]
        %negated = neg %second
        %partners = concat %negated, %first axis=1
        %a = mul %x, %table
        %b = mul %partners, %table
        %y = add %a, %b
        return %y"""
    check_pass(REWRITES, text, None)
