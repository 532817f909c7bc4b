"""Whether an owner costs the same among 10,000 as among 1,000, and how much memory they take."""

from benchmarks.test_fleet import ROUNDS, Fleet, new_cluster

HEADING = "Operators"


def grown(folder, counts, *, restarts):
    """The CPU seconds for each owner when the fleet has reached each count, and the operator's peak memory."""
    with new_cluster(folder) as cluster:
        fleet, seconds = Fleet(*cluster, 0), []
        with fleet.operator("reconcilekit", "application") as used:
            fleet.warm_up()
            start = used()["cpu"]
            for count in counts:
                fleet.grow_to(count)
                seconds.append((used()["cpu"] - start) / count)
            ends = [used()]
        assert fleet.count("v1", "ServiceAccount") == counts[-1]
        if restarts:
            with fleet.operator("reconcilekit", "application") as used:
                fleet.await_visits(used)
                ends.append(used())
    return seconds, max(end["imported"] + end["peak"] for end in ends)


def test_ten_times_the_owners(tmp_path, compare, size):
    counts = size(1000), size(10_000)
    runs = [grown(tmp_path, counts, restarts=number == 0) for number in range(size(ROUNDS))]
    rounds, peaks = zip(*runs, strict=True)
    small, large = sorted(rounds, key=lambda seconds: seconds[1] / seconds[0])[len(rounds) // 2]
    work = "Create four children, for each of 10,000 owners"
    compare(work, "ours, for each of 1,000", large, small, at_most=1.2)
    compare("Run 10,000 owners, in peak memory", "", max(peaks), None, limit=400 * 2**20, unit="B")
