"""The right answers, which the oracle and the checks each work out for themselves."""

OPTIONS = [f"q{index}" for index in range(29)]


def verdict(number):
    """The oracle's answer to this input, and a score that no other input gets."""
    return OPTIONS[number % len(OPTIONS)], round(0.5 + number * 7919 % 9_999_991 / 20_000_000, 9)
