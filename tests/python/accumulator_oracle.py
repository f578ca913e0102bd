"""Accumulators in exact rational arithmetic, from their definitions."""

import math
from fractions import Fraction

import numpy as np

NAMED_FLOATS = {"fp16": "e5m10", "bf16": "e8m7", "fp32": "e8m23"}
TWO = Fraction(2)
HALF = Fraction(1, 2)


def parse(text):
    name, _, rest = text.partition(":")
    pairs = (option.partition("=") for option in rest.split(",") if option)
    return name, {key: int(v) if v.lstrip("-").isdigit() else v or True for key, _, v in pairs}


def shape_of(name):
    """The least normal exponent, the fraction bits and the largest number."""
    e, m = map(int, NAMED_FLOATS.get(name, name)[1:].split("m"))
    bias = 2 ** (e - 1) - 1
    return 1 - bias, m, 448 if name == "e4m3" else (2 - TWO**-m) * TWO**bias


def exponent(value, least):
    guess = value.numerator.bit_length() - value.denominator.bit_length()
    return max(guess - (abs(value) < TWO**guess), least)


def draw(seed, turn, column):
    def scrambled(bits):
        bits %= 2**32
        bits = (bits ^ bits >> 16) * 0x85EBCA6B % 2**32
        bits = (bits ^ bits >> 13) * 0xC2B2AE35 % 2**32
        return bits ^ bits >> 16

    return Fraction(scrambled(scrambled(scrambled(seed) + turn) + column * 0x9E3779B9) >> 8, 2**24)


def rounded(value, name, options, turn=0, column=0):
    """Infinities and NaN are floats."""
    if isinstance(value, float) or value == 0:
        return value
    least, bits, largest = shape_of(name)
    mode, sign = options.get("round", "even"), 1 if value > 0 else -1
    step = TWO ** (exponent(value, least) - bits)
    count, rest = divmod(abs(value) / step, 1)
    outward = mode == ("up" if sign > 0 else "down")
    count += {
        "even": rest > HALF or (rest == HALF and count % 2 == 1),
        "away": rest >= HALF,
        "odd": rest > 0 and count % 2 == 0,
        "stochastic": rest + draw(options.get("seed", 0), turn, column) >= 1,
    }.get(mode, outward and rest > 0)
    if count * step <= largest:
        return (
            0 * step if options.get("flush") and count * step < TWO**least else sign * count * step
        )
    if options.get("saturate") or not (outward or mode in ("even", "away", "stochastic")):
        return sign * Fraction(largest)
    return math.nan if name == "e4m3" else sign * math.inf


def integer_step(name, options, signed, s, p):
    if name == "exact":
        return s + p
    if name == "loa":
        k = options["low"]
        carry = (s & p) >> (k - 1) & 1 if k else 0
        return ((s >> k) + (p >> k) + carry << k) + (s | p) % 2**k
    span = 2 ** options["bits"]
    least = -span // 2 if signed else 0
    if name == "wrap":
        return (s + p - least) % span + least
    return min(max(s + p, least), least + span - 1)


def chunks(count, options):
    length = options.get("chunk", max(count, 1))
    return [range(at, min(at + length, count)) for at in range(0, max(count, 1), length)]


def integer_sum(text, products, signed, start=0):
    name, options = parse(text)
    total, s = 0, int(start)
    for chunk in chunks(len(products), options):
        for at in chunk:
            s = integer_step(name, options, signed, s, int(products[at]))
        total, s = total + s, 0
    return total


def block_step(options, s, products, exponents):
    found = [e for p, e in zip(products, exponents, strict=True) if p != 0]
    found += [exponent(s, -126)] if s != 0 else []
    unit = TWO ** (max([*found, options.get("floor", -999)]) - options["align"])
    total = sum(math.trunc(value / unit) for value in (s, *products)) * unit
    return rounded(total, f"e8m{options.get('keep', 23)}", {"round": "zero"})


def float_sum(text, products, column=0, start=0, exponents=(), first_step=0):
    name, options = parse(text)
    products = [Fraction(float(p)) for p in products]
    total, s = np.float32(0), Fraction(float(start))
    for chunk in chunks(len(products), options):
        for at in chunk[:: options.get("size", 1)]:
            if name == "block":
                block = slice(at, min(at + options["size"], chunk.stop))
                s = block_step(options, s, products[block], exponents[block])
                continue
            p, turn = products[at], 2 * (first_step + at)
            if "product" in options:
                p = rounded(p, options["product"], options, turn, column)
            s = rounded(s + p, name, options, turn + 1, column)
        with np.errstate(invalid="ignore"):
            total, s = total + np.float32(s), Fraction(0)
    return total


def matrix_of(sum_of, products):
    """`sum_of(products, row, column)` for products with the axes (row, step, column)."""
    rows, _, columns = products.shape
    return np.array(
        [[sum_of(products[i, :, j], i, j) for j in range(columns)] for i in range(rows)]
    )
