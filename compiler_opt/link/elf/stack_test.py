import random

import pytest

from compiler_opt.link.elf import call_graph, stack
from compiler_opt.link.elf.call_graph import Node
from compiler_opt.link.elf.functions import Name


def graph(**functions):
    """Each function is its frame and then its callees. Names in capitals have a variable frame."""
    order = {name: index for index, name in enumerate(functions)}
    return stack.Stack(
        [
            Node(
                (Name(name.encode()),),
                (name.encode(),),
                frame,
                name.isupper(),
                True,
                tuple((order[callee], frame) for callee in callees),
            )
            for name, (frame, *callees) in functions.items()
        ]
    )


def random_graph(seed, cycles):
    chance = random.Random(seed)
    return graph(
        **{
            f"f{n}": (
                chance.randrange(1, 100),
                *(f"f{m}" for m in range(0 if cycles else n + 1, 8) if chance.random() < 0.25),
            )
            for n in range(8)
        }
    )


def simple_paths(found, path):
    yield path
    for to, _ in found.nodes[path[-1]].calls:
        if to not in path:
            yield from simple_paths(found, [*path, to])


def weight(found, path):
    return sum(found.nodes[index].frame for index in path)


@pytest.mark.parametrize("seed", range(30))
def test_depth_is_the_heaviest_path(seed):
    found = random_graph(seed, cycles=False)
    paths = list(simple_paths(found, [0]))
    deepest = max(weight(found, path) for path in paths)
    assert found.depth(0) == (deepest, None, False)
    limit = deepest * 3 // 4
    too_deep = {index for path in paths if weight(found, path) > limit for index in path}
    assert set(found.deeper_than({0: limit})) == too_deep


@pytest.mark.parametrize("seed", range(30))
def test_groups_are_the_cycles_and_bound_every_path(seed):
    found = random_graph(seed, cycles=True)
    reach = [{path[-1] for path in simple_paths(found, [n])} for n in range(8)]
    for n in range(8):
        assert set(found.groups[found.group_of[n]]) == {m for m in reach[n] if n in reach[m]}
        assert found.depth(n).bytes >= max(weight(found, p) for p in simple_paths(found, [n]))


def test_a_long_chain_needs_no_recursion():
    count = 20_000
    assert len(call_graph.components([[(n + 1) % count] for n in range(count)])) == 1


def test_a_path_with_a_variable_frame_has_its_own_depth():
    assert graph(a=(8, "b", "C"), b=(500,), C=(16,)).depth(0) == (508, 24, False)


def test_merging_a_cycle_is_no_growth():
    plain = graph(a=(16, "b"), b=(24, "a"))
    assert plain.depth(0) == (40, None, True)
    assert not list(stack.grown_recursions(plain, graph(a=(40, "a")), 0.05))
    [grown] = stack.grown_recursions(plain, graph(a=(48, "a")), 0.05)
    assert grown[:3] == (Name(b"a"), 40, 48)


def test_a_saving_on_one_cycle_hides_no_growth_on_another():
    plain = graph(a=(8, "b", "c"), b=(100, "a"), c=(16, "a"))
    changed = graph(a=(8, "b", "c"), b=(50, "a"), c=(48, "a"))
    assert [each[:3] for each in stack.grown_recursions(plain, changed, 0.05)] == [
        (Name(b"c"), 16, 48)
    ]


@pytest.mark.parametrize(("before", "most"), [(0, 16), (100, 116), (320, 336), (1000, 1050)])
def test_the_limit(before, most):
    assert stack.limit(before, 0.05) == most
