"""The checks on the emulated NIC: Ferry on verbs and EFA, and NCCL's own IB transport."""

import contextlib
import functools
from typing import NamedTuple

import emulator
import training
from ranks import RANKS, START_SECONDS, STEP_SECONDS
from rig import MIB, NCCL_GPU_BUFFERS, Failure, gpu_query, wait_until
from scene import BOTH_WAYS, SIZES, Skip, least_traffic, require, require_transport

HOPPER = 9.0
TRIAL_SECONDS = 15
# A silent rail is then given up in 2 s, well within the time that a rank has for a step.
IMPATIENT = "nics.ack_timeout=16"


class Way(NamedTuple):
    """How data is to reach the GPU."""
    # As in the daemon's count of registrations, or None for host buffers.
    counted_as: str | None
    # These leave no other way open.
    nic_settings: tuple
    nccl: dict
    on_gpu: tuple = BOTH_WAYS
    flushes: bool = False


# The emulated NIC reaches a GPU through its copy engines, which do not keep LL128's order.
NO_LL128 = {"NCCL_PROTO": "^LL128"}
HOST = Way(None, ("dmabuf=off", "peermem=off"), {}, on_gpu=())
DMABUF = Way("gpu_dmabuf", ("dmabuf=on", "peermem=off"), NO_LL128)
PEERMEM = Way("gpu_peermem", ("dmabuf=off", "peermem=on"), NO_LL128)
# Here it makes up for that, with a second copy for the flags.
LL128 = Way("gpu_dmabuf", (*DMABUF.nic_settings, "gpu_lines=on"), {"NCCL_PROTO": "LL128"})


def lagging(way, flushes=True):
    """Writes stay invisible until the NIC reads the GPU's memory, and only a flush does that.

    NCCL flushes only with the Simple protocol, and from Hopper on only when it is forced to.
    """
    nccl = {"NCCL_PROTO": "Simple", "NCCL_NET_GDR_READ": "0",
            "NCCL_NET_FORCE_FLUSH": str(int(flushes))}
    return Way(way.counted_as, (*way.nic_settings, "gpu_lag=forever"), nccl, ("receive",), flushes)


@contextlib.contextmanager
def on_fabric(scene, way, machine):
    """Yields the fabric. Meanwhile each rank and its daemon start on a node of their own."""
    if obstacle := emulator.why_it_cannot_run():
        raise Skip(obstacle)
    options = ["--cuda=auto", "--real-sysfs", *(f"--set={each}" for each in way.nic_settings)]
    with emulator.running_fabric(scene.options.build, machine, options, scene.directory) as fabric:
        scene.entries = [fabric.entry(node) for node in range(RANKS)]
        try:
            yield fabric
        finally:
            scene.entries = None


@contextlib.contextmanager
def on_verbs(scene, way, *settings):
    """The daemons are not told the way, so they must find it by their own trial."""
    def nics():
        return [nic for daemon in scene.daemons for nic in daemon.ask("nics")["nics"]
                if nic["usable"]]

    with scene.with_daemons(["auto"] * RANKS, *emulator.FERRYD_ON_VERBS, *settings):
        if not wait_until(lambda: all(nic["gpu_direct"] == bool(way.on_gpu) for nic in nics()),
                          TRIAL_SECONDS):
            raise Failure(f"the trial found {[nic['gpu_mechanisms'] for nic in nics()]}")
        yield


def require_way(scene, job, way):
    """NCCL's logs and the daemons' counts must show this way, and no other."""
    for number, stats in enumerate(scene.stats()):
        require_transport(job, number, "ferry", way.on_gpu)
        taken = {name for name, count in stats["ways"].items() if count and name.startswith("gpu_")}
        require(taken == {way.counted_as} - {None}, f"daemon {number} counts {stats['ways']}")


def require_nic_traffic(fabric, way, least):
    """Each node's NICs must have written so much, and taken it from and to the right memory."""
    for node in range(RANKS):
        counts = emulator.totals(fabric.counters(f"{node}/*"))
        written = counts["write_bytes"] + counts["write_with_immediate_bytes"]
        on_gpu, reads = counts["gpu_bytes"], counts["reads"]
        require(written >= least, f"node {node}'s NICs wrote {written} bytes, not {least}")
        require(on_gpu >= len(way.on_gpu) * least if way.on_gpu else on_gpu == 0,
                f"node {node}'s NICs wrote {written} bytes, and reached {on_gpu} on the GPU")
        require(reads or not way.flushes, f"node {node}'s NICs made no read for a flush")
    seen = f"a node's NICs wrote {written // MIB} MiB, and moved {on_gpu // MIB} to or from the GPU"
    return seen + (f", with {reads} flushes" if way.flushes else "")


def over_ferry(scene, way):
    with on_verbs(scene, way):
        with scene.job("every_collective", way.nccl, sizes=SIZES) as job:
            job.finish()
        require_way(scene, job, way)
        scene.require_traffic(least_traffic(SIZES))
    return job


def over_ib(scene, way):
    environment = emulator.NCCL_IB | NCCL_GPU_BUFFERS | way.nccl
    with scene.job_on([environment] * RANKS, "every_collective", sizes=SIZES) as job:
        job.finish()
    for number in range(RANKS):
        require_transport(job, number, "ib", way.on_gpu)
    return job


def exact(scene, transport, way, machine="ib"):
    with on_fabric(scene, way, machine) as fabric:
        job = transport(scene, way)
        return f"{job.nccl_version()}; {require_nic_traffic(fabric, way, least_traffic(SIZES))}"


def unflushed_data_is_wrong(scene):
    """Without this, the other checks of the flush could pass with one that does nothing."""
    if float(gpu_query("compute_cap")[0]) < HOPPER:
        raise Skip("NCCL always flushes on this GPU")
    way = lagging(DMABUF, flushes=False)
    with on_fabric(scene, way, "ib") as fabric, on_verbs(scene, way):
        with scene.job("wrong_elements", way.nccl, size=MIB) as job:
            wrong = job.finish()
        require_way(scene, job, way)
        require(not emulator.totals(fabric.counters())["reads"], "NCCL flushed all the same")
    require(all(wrong), f"with no flush, the ranks had {wrong} wrong elements")
    return f"with no flush, the ranks had {wrong} wrong elements, as they should"


class Cut:
    """The loss of a node's busiest rail, in steps that have training between them."""

    def __init__(self, scene, fabric, node, fault, repair):
        self.scene, self.fabric, self.node = scene, fabric, node
        self.fault, self.repair = fault, repair
        self.nic, self.failovers_before, self.noted = None, 0, {}

    def gpu_bytes(self):
        return {nic: counts["gpu_bytes"]
                for nic, counts in self.fabric.counters(f"{self.node}/*").items()}

    def failovers(self):
        return sum(stats["failovers"] for stats in self.scene.stats())

    def note(self):
        self.noted = self.gpu_bytes()

    def moved_since_note(self):
        def moved():
            return {nic: count - self.noted[nic] for nic, count in self.gpu_bytes().items()}

        require(wait_until(lambda: any(moved().values()), STEP_SECONDS),
                f"node {self.node}'s NICs no longer reach the GPU")
        return moved()

    def begin(self):
        self.failovers_before = self.failovers()
        moved = self.moved_since_note()
        self.nic = max(moved, key=moved.get)
        self.fabric.set(self.nic, self.fault)

    def require_failover(self):
        require(self.failovers() > self.failovers_before, f"losing {self.nic} caused no failover")
        moved = self.moved_since_note()
        require(max(moved, key=moved.get) != self.nic, f"with {self.nic} lost, NICs moved {moved}")

    def end(self):
        self.fabric.set(self.nic, self.repair)

    def steps(self):
        """Each daemon is killed while the rail is away, and again once it is back."""
        kills = training.kills(self.scene.daemons)
        return [self.note, self.begin, self.note, self.require_failover, *kills, self.end, *kills]


def same_losses_through_faults(scene, way):
    reference = training.losses_over_socket(scene)
    with on_fabric(scene, way, emulator.TWO_NICS) as fabric, on_verbs(scene, way, IMPATIENT):
        disturbances = [*Cut(scene, fabric, 0, "state=down", "state=active").steps(),
                        *training.kills(scene.daemons),
                        *Cut(scene, fabric, 1, "lose=forever", "lose=0").steps()]
        job, seen = training.train(scene, reference, disturbances, way.nccl)
        # These are the last daemons' counts, so the job has kept its way through every restart.
        require_way(scene, job, way)
        scene.require_traffic(MIB)
        require_nic_traffic(fabric, way, training.STRETCHES * MIB)
    return f"{seen}; each daemon killed 5 times; a port down, and a rail that lost everything"


def on_p5(scene, disturbed):
    """The job is given only Ferry's name: the platform's variables come from the daemon."""
    with on_fabric(scene, DMABUF, "p5") as fabric, on_verbs(scene, DMABUF, *emulator.FERRYD_ON_EFA):
        with scene.job("every_collective", NO_LL128, sizes=SIZES) as job:
            for disturb in training.kills(scene.daemons) * disturbed:
                moved = emulator.totals(fabric.counters())["gpu_bytes"]
                require(wait_until(lambda: emulator.totals(fabric.counters())["gpu_bytes"]
                                   > moved + MIB, START_SECONDS), "the job moves nothing")
                disturb()
            job.finish()
        require_way(scene, job, DMABUF)
        require("NCCL_BUFFSIZE" in job.nccl_log(0), "NCCL did not read the platform's variables")
        seen = require_nic_traffic(fabric, DMABUF, least_traffic(SIZES))
        rails = sum(counts["gpu_bytes"] > 0 for counts in fabric.counters("0/*").values())
        require(rails >= 4, f"only {rails} NICs carried data, so they were not joined")
    return f"{job.nccl_version()}; {seen}, over {rails} NICs"


def ferry(way, **arguments):
    return functools.partial(exact, transport=over_ferry, way=way, **arguments)


def ib(way, **arguments):
    return functools.partial(exact, transport=over_ib, way=way, **arguments)


CHECKS = {
    "ib/host": ib(HOST),
    "ib/dmabuf": ib(DMABUF),
    "ib/peermem": ib(PEERMEM),
    "ib/roce": ib(DMABUF, machine="roce"),
    "ib/ll128": ib(LL128),
    "ib/flush": ib(lagging(DMABUF)),
    "verbs/host": ferry(HOST),
    "verbs/dmabuf": ferry(DMABUF),
    "verbs/peermem": ferry(PEERMEM),
    "verbs/roce": ferry(DMABUF, machine="roce"),
    "verbs/ll128": ferry(LL128),
    "efa/p5": functools.partial(on_p5, disturbed=False),
    "efa/kills": functools.partial(on_p5, disturbed=True),
    "flush/dmabuf": ferry(lagging(DMABUF)),
    "flush/peermem": ferry(lagging(PEERMEM)),
    "flush/left-out": unflushed_data_is_wrong,
    "faults/dmabuf": functools.partial(same_losses_through_faults, way=DMABUF),
    "faults/peermem": functools.partial(same_losses_through_faults, way=PEERMEM),
}
