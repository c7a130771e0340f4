"""What `--metrics-listen` serves: `/healthz`, `/readyz`, and `/metrics` for Prometheus."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    make_wsgi_app,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tenure._types.errors import InvalidArgument, TenureError
from tenure._worker.handlers import Handler
from tenure._worker.logs import log
from tenure._worker.run import WorkerRun
from tenure._worker.slots import Observer, OutcomeLabel
from tenure_proto._addresses import Address, split_address
from tenure_proto._metrics_port import MetricsPort

_LABELS = ("handler", "stream", "group")
_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)


class WorkerMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._jobs = Counter(
            "tenure_worker_jobs",
            "Jobs that have run, by how their handler ended.",
            [*_LABELS, "outcome"],
            registry=self._registry,
        )
        self._durations = Histogram(
            "tenure_worker_job_duration_seconds",
            "How long the calls of a handler took. A batch is one call.",
            _LABELS,
            buckets=_BUCKETS_S,
            registry=self._registry,
        )

    def observer(self, handler: Handler) -> Observer:
        labels = _labels_of(handler)
        jobs = {label: self._jobs.labels(*labels, label.value) for label in OutcomeLabel}
        durations = self._durations.labels(*labels)

        def observe(label: OutcomeLabel, messages: int, took_s: float) -> None:
            jobs[label].inc(messages)
            durations.observe(took_s)

        return observe

    def serving(self, listen: str, run: WorkerRun) -> AbstractContextManager[object]:
        self._registry.register(_RunCollector(run))
        metrics = make_wsgi_app(self._registry)
        probes = {"/healthz": run.why_unhealthy, "/readyz": run.why_unready}

        def app(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            if request["PATH_INFO"] == "/metrics":
                body: Iterable[bytes] = metrics(request, start_response)
                return body
            if (probe := probes.get(request["PATH_INFO"])) is None:
                status, text = "404 Not Found", "this serves /healthz, /readyz and /metrics"
            elif why := probe():
                status, text = "503 Service Unavailable", why
            else:
                status, text = "200 OK", "ok"
            start_response(status, [("Content-Type", "text/plain")])
            return [f"{text}\n".encode()]

        try:
            port = MetricsPort(listen, app)
        except ValueError as error:
            raise InvalidArgument(f"cannot serve the metrics: {error}") from None
        except OSError as error:
            raise TenureError(f"cannot serve the metrics on {listen}: {error.strerror}") from None
        bound = Address(split_address(listen).host, port.server_port)
        log.info("serving /healthz, /readyz and /metrics on http://%s", bound)
        return port


class _RunCollector(Collector):
    def __init__(self, run: WorkerRun) -> None:
        self._run = run

    def collect(self) -> Iterator[Metric]:
        running = GaugeMetricFamily(
            "tenure_worker_running_jobs", "Slots that are in use.", labels=_LABELS
        )
        stuck = GaugeMetricFamily(
            "tenure_worker_stuck_jobs", "Jobs that run on past their time limit.", labels=_LABELS
        )
        failures = CounterMetricFamily(
            "tenure_worker_background_failures",
            "Calls of a background function that raised.",
            labels=["name"],
        )
        for slots in self._run.slots:
            running.add_metric(_labels_of(slots.handler), slots.running)
            stuck.add_metric(_labels_of(slots.handler), slots.stuck)
        for thread in self._run.backgrounds:
            failures.add_metric([thread.background.name], thread.failures)
        yield from (running, stuck, failures)
        yield from REGISTRY.collect()  # The process's figures, and the program's own metrics.


def _labels_of(handler: Handler) -> list[str]:
    return [handler.name, handler.stream, handler.group]
