"""The Go client. Go keeps a build cache of its own, so only what has changed is compiled."""

import shutil
import tempfile
from pathlib import Path

from tests.conformance.language import ROOT, Knockout, Language, run_tool

SOURCE = ROOT / "client" / "go"


def build(project, package, program):
    # -mod=mod adds the go.sum that is not committed. -trimpath lets copies share the cache.
    flags = ("-mod=mod", "-trimpath", "-buildvcs=false")
    run_tool("go", "build", *flags, "-o", program, package, cwd=project)
    return [str(program)]


def build_driver(source, folder, *, optimized=False):
    """Go has one level of optimization. It builds a copy, since it may write go.sum."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(source, Path(scratch) / "tenure")
        return build(copy, "./conformance", folder / "driver")


def build_program(text, folder):
    """A Go package is its source, so the project depends on a copy, as the README describes."""
    ignored = shutil.ignore_patterns("conformance", "examples")
    module = shutil.copytree(SOURCE, folder / "tenure", ignore=ignored)
    project = folder / "program"
    project.mkdir()
    (project / "main.go").write_text(text)
    (project / "go.mod").write_text(
        f'module program\n\ngo 1.23\n\nrequire tenure v0.2.0\n\nreplace tenure => "{module}"\n'
    )
    return build(project, ".", project / "program")


LANGUAGE = Language(
    name="go",
    source=SOURCE,
    over_http=False,
    build_driver=build_driver,
    knockouts={
        "redirects": Knockout("errors.go", "case pb.Refusal_NOT_LEADER, ", "case "),
        "renewal": Knockout("holding.go", "if left <= m.lease.length*2/3 {", "if false {"),
    },
    build_program=build_program,
    example="examples/worker/main.go",
)
