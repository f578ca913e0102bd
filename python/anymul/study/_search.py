"""The search for per-layer choices: pymoo's NSGA-II, started from what sensitivity predicts.

A choice is a tuple with the index of each layer's design, where tied layers count as one. `loss` is
an array of [layer][design]: the score that is lost when that layer alone is approximate. `costs`
has one such array for each thing that a design costs, such as energy and size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from anymul.study._points import pareto_front

Choice: TypeAlias = tuple[int, ...]
Matrix: TypeAlias = NDArray[np.float64]

_POPULATION = 40
_OFFSPRING = 16
_IDLE_GENERATIONS = 20
_WORST = 1e30
_TIE_BREAK = 1e-3


def _predicted_front(costs: Matrix, loss: Matrix, noise: float) -> list[Choice]:
    """The best choices if the layers' losses simply added up, from cheap to accurate."""
    shares = costs / np.maximum(costs.max(2).sum(1), 1e-30)[:, None, None]
    # Each cost leads once, and with several, all count alike once.
    blends = [*(share + _TIE_BREAK * shares.sum(0) for share in shares), shares.mean(0)]
    choices = [
        tuple((loss + price * blend).argmin(1).tolist())
        for price in noise * np.geomspace(1e4, 1e-2, 400)
        for blend in (blends if len(costs) > 1 else shares)
    ]
    distinct = list(dict.fromkeys(choices))
    spread = np.linspace(0, len(distinct) - 1, min(len(distinct), _POPULATION)).round()
    return [distinct[int(index)] for index in spread]


def _shortlist(costs: Matrix, loss: Matrix, noise: float) -> set[int]:
    """One layer's designs that no cheaper one clearly beats."""
    return {
        index
        for index, own in enumerate(loss)
        if not (loss[(costs <= costs[:, [index]]).all(0)] < own - noise - own / 4).any()
    }


def search(
    costs: Matrix,
    loss: Matrix,
    noise: float,
    known: dict[Choice, float],
    measure: Callable[[list[Choice]], list[float]],
    budget: int,
    seed: int,
) -> list[Choice]:
    """The front among `known` choices and at most `budget` more, whose losses `measure` gives.

    `noise` is the smallest loss that matters. The same arguments lead to the same measurements,
    which is how a search resumes.
    """
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem
    from pymoo.operators.crossover.ux import UniformCrossover
    from pymoo.operators.mutation.pm import PM
    from pymoo.operators.repair.rounding import RoundingRepair

    layers = range(len(loss))
    loss = np.clip(loss, 0, _WORST)
    measured = dict(known)

    def costs_of(choice: Choice) -> list[float]:
        return [float(cost[layers, choice].sum()) for cost in costs]

    def front() -> list[Choice]:
        choices = list(measured)
        return [choices[i] for i in pareto_front((*costs_of(c), measured[c]) for c in choices)]

    def budget_left() -> int:
        return budget + len(known) - len(measured)

    first = list(dict.fromkeys([*reversed(_predicted_front(costs, loss, noise)), *front()]))
    # A gene is a place in its layer's options, which go by cost, so that neighbours are alike.
    options = [
        sorted(
            _shortlist(costs[:, layer], loss[layer], noise) | {choice[layer] for choice in first},
            key=lambda index: (*costs[:, layer, index], index),
        )
        for layer in layers
    ]
    problem = Problem(
        n_var=len(layers), n_obj=len(costs) + 1, xl=-0.49, xu=[len(o) - 0.51 for o in options]
    )
    algorithm = NSGA2(
        pop_size=_POPULATION,
        n_offsprings=_OFFSPRING,
        sampling=np.array([[options[i].index(c[i]) for i in layers] for c in first]),
        crossover=UniformCrossover(),
        mutation=PM(eta=3, vtype=float, repair=RoundingRepair()),
    ).setup(problem, seed=seed, termination=("n_gen", np.inf))

    idle = 0
    while budget_left() > 0 and idle < _IDLE_GENERATIONS:
        population = algorithm.ask()
        if population is None:
            break
        choices = [tuple(options[i][int(x[i])] for i in layers) for x in population.get("X")]
        new = [choice for choice in dict.fromkeys(choices) if choice not in measured]
        idle = 0 if new else idle + 1
        new = new[: budget_left()]
        measured.update(zip(new, measure(new), strict=True))
        # On this scale the population spreads over small losses, where the useful points are.
        losses = np.minimum([measured.get(choice, _WORST) for choice in choices], _WORST)
        objectives = [costs_of(choice) for choice in choices], np.arcsinh(losses / noise)
        population.set("F", np.column_stack(objectives))
        algorithm.tell(infills=population)
    return front()
