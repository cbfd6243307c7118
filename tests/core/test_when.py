import math
import random
from itertools import product

import pytest

from sidecar.core.when import When

YES = ("true",)


def yes(probability):
    return {"true": probability, "false": 1 - probability}


@pytest.mark.parametrize(
    ("alternatives", "chances", "value", "top"),
    [
        ([{"a": YES, "b": YES}], (0.9, 0.7), True, 0.63),
        ([{"a": YES, "b": YES}], (0.02, 0.55), False, 0.989),
        ([{"a": YES, "b": YES}, {"c": YES}], (0.9, 0.7, 0.2), True, 0.704),
        ([{"a": YES}, {"a": YES}], (0.4,), False, 0.6),
    ],
)
def test_vectors(alternatives, chances, value, top):
    answer = When(tuple(alternatives)).answer(dict(zip("abc", map(yes, chances), strict=False)))
    assert (answer.value, answer.top_probability) == (value, top)


@pytest.mark.parametrize(
    ("shares", "wanted"),
    [
        ({"1": 0.51}, (False, 0.51)),
        ({"4": 0.6}, (True, 0.6)),
        ({"1": 0.4}, None),
        ({"1": 0.69, "4": 0.2, "5": 0.1}, (False, 0.7)),
        ({"4": 0.6, "5": 0.41}, (True, 1)),
    ],
)
def test_probabilities_that_do_not_add_up_make_no_answer_surer_than_they_say(shares, wanted):
    answer = When(({"severity": ("4", "5")},)).answer({"severity": shares})
    assert (answer and (answer.value, answer.top_probability)) == wanted


@pytest.mark.parametrize("seed", range(20))
def test_it_is_the_sum_over_every_combination_of_answers(seed):
    chance, labels = random.Random(seed), "wxyz"
    weights = {question: [chance.random() for _ in labels] for question in "abc"}
    shares = {q: {label: w / sum(each) for label, w in zip(labels, each, strict=True)} for q, each in weights.items()}
    alternatives = tuple(
        {q: tuple(chance.sample(labels, chance.randint(1, 3))) for q in chance.sample("abc", chance.randint(1, 3))}
        for _ in range(chance.randint(1, 4))
    )
    worlds = (dict(zip("abc", answers, strict=True)) for answers in product(labels, repeat=3))
    holding = (w for w in worlds if any(all(w[q] in ok for q, ok in each.items()) for each in alternatives))
    wanted = sum(math.prod(shares[q][label] for q, label in world.items()) for world in holding)
    assert When(alternatives).answer(shares).probability_of_yes == pytest.approx(wanted)
