"""ReplicaGrouping, which needs no other rank."""

import itertools
import json
import pickle

import numpy as np
import pytest

import opdock
from opdock import dist
from opdock.dist import ReplicaGrouping


def test_the_outside_cases_of_groupings(shared):
    cases = [json.loads(line) for line in (shared / "cases/collectives.jsonl").open()]
    by_kind = {kind: list(each) for kind, each in itertools.groupby(cases, lambda c: c["kind"])}
    for case in by_kind["assignment"]:
        grouping = ReplicaGrouping(case["stride"], case["group_size"], replicas=case["replicas"])
        assert grouping.assignment == case["expect"]
    for case in by_kind["transpose"]:
        assignment = case["input"]["assignment"]
        grouping = ReplicaGrouping(assignment=assignment, replicas=len(assignment))
        for found, expected in ((grouping, case["input"]), (grouping.transpose(), case["expect"])):
            assert {name: getattr(found, name) for name in expected} == expected
    for case in by_kind["invalid_assignment"]:
        with pytest.raises(opdock.Error):
            ReplicaGrouping(assignment=case["assignment"], replicas=case["replicas"])


@pytest.mark.parametrize(("outer", "size", "stride"), [*itertools.product([1, 2, 3], repeat=3)])
def test_a_stride_groups_the_middle_axis_of_a_grid_of_ranks(outer, size, stride):
    grid = np.arange(outer * size * stride).reshape(outer, size, stride)
    groups = grid.swapaxes(1, 2).reshape(-1, size)
    grouping = ReplicaGrouping(stride, size, replicas=grid.size)
    assert grouping.groups == groups.tolist()
    assert (grouping.group_size, grouping.num_groups) == (size, outer * stride)
    assert grouping.stride == (stride if size > 1 else 1)
    assert grouping.transpose().groups == groups.T.tolist()
    assert grouping.transpose().transpose() == grouping


def test_groups_are_as_large_as_the_stride_allows_by_default():
    assert ReplicaGrouping(replicas=4).groups == [[0, 1, 2, 3]]
    assert ReplicaGrouping(stride=2, replicas=6).groups == [[0, 2, 4], [1, 3, 5]]
    assert ReplicaGrouping().groups == [[0]]


def test_a_grouping_is_a_value():
    grouping = ReplicaGrouping.from_assignment(np.array([0, 1, 1, 0]), 4)
    assert grouping.stride is None
    assert repr(grouping) == "ReplicaGrouping(assignment=[0, 1, 1, 0])"
    assert type(pickle.loads(pickle.dumps(grouping))) is ReplicaGrouping
    assert {grouping: 1}[pickle.loads(pickle.dumps(grouping))] == 1
    strided = ReplicaGrouping(assignment=[0, 1, 0, 1], replicas=4)
    assert repr(strided) == "ReplicaGrouping(stride=2, group_size=2, replicas=4)"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stride": 3, "replicas": 8}, r"stride \(3\) times the group size \(2\) must divide"),
        ({"stride": 4, "group_size": 4, "replicas": 8}, r"must divide the number of ranks \(8\)"),
        ({"group_size": 0}, "group_size must be a positive number of ranks, not 0"),
        ({"stride": 1.0}, "'float' object cannot be interpreted as an integer"),
        ({"assignment": []}, "needs at least one rank"),
        ({"assignment": [0, -1]}, "numbered from 0 in the order of their first ranks"),
        ({"assignment": [0, 0, 1]}, r"must have one size, but have the sizes \[2, 1\]"),
        ({"assignment": [0, 1]}, "is for 2 ranks, but there are 1"),
        ({"assignment": [0], "stride": 1}, "either an assignment, or a stride"),
    ],
)
def test_a_bad_grouping_is_refused(keywords, message):
    dist.init()
    with pytest.raises(opdock.Error, match=f"^ReplicaGrouping: .*{message}"):
        ReplicaGrouping(**keywords)
