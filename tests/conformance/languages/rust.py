"""The Rust client. All builds share one target folder, so its dependencies are compiled once."""

import contextlib
import fcntl
import shutil
import tarfile
import tomllib

from tests.conformance.language import BUILD_CACHE, ROOT, Knockout, Language, run_tool

_SOURCE = ROOT / "client/rust"
_TARGET = BUILD_CACHE / "rust"
_MANIFEST = """\
[package]
name = "program"
edition = "2024"

[dependencies]
tenure = {{ path = "../{package}" }}
tokio = {{ version = "1", features = ["full"] }}
"""


def cargo(project, *arguments, **environment):
    settings = {"CARGO_TARGET_DIR": str(_TARGET), "CARGO_PROFILE_DEV_DEBUG": "false"}
    return run_tool("cargo", *arguments, cwd=project, environment=settings | environment)


@contextlib.contextmanager
def _target_folder():
    """Keep other builds out, until what this one made has been copied away."""
    _TARGET.mkdir(parents=True, exist_ok=True)
    with (_TARGET / "conformance.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield _TARGET


def build_driver(source, out, *, optimized):
    profile, folder = ("release", "release") if optimized else ("dev", "debug")
    with _target_folder() as target:
        # Cargo takes every copy of a workspace for the same one, and goes by the files' times.
        # New times keep it from reusing the build of a knockout.
        copy = shutil.copytree(
            source,
            out / "source",
            ignore=shutil.ignore_patterns("target"),
            copy_function=shutil.copy,
        )
        cargo(copy, "build", "--locked", "--package=tenure-conformance", f"--profile={profile}")
        return [str(shutil.copy(target / folder / "tenure-conformance", out))]


def build_program(text, out):
    version = tomllib.loads((_SOURCE / "Cargo.toml").read_text())["package"]["version"]
    package, project = f"tenure-{version}", out / "project"
    with _target_folder() as target:
        cargo(_SOURCE, "package", "--locked", "--no-verify", "--allow-dirty")
        with tarfile.open(target / "package" / f"{package}.crate") as crate:
            crate.extractall(out, filter="data")
        (project / "src").mkdir(parents=True)
        (project / "src/main.rs").write_text(text)
        (project / "Cargo.toml").write_text(_MANIFEST.format(package=package))
        shutil.copy(_SOURCE / "Cargo.lock", project)  # For the versions that are compiled already.
        cargo(project, "build")
        program = shutil.copy(target / "debug/program", out)
        # The package has another path each time, so its builds would pile up.
        cargo(project, "clean", "--package=tenure", "--package=program")
        return [str(program)]


LANGUAGE = Language(
    name="rust",
    source=_SOURCE,
    over_http=False,
    build_driver=build_driver,
    knockouts={
        "redirects": Knockout(
            "src/net/failure.rs",
            "Reason::NotLeader => Self::NotLeader { leader, cause },",
            "Reason::NotLeader => Self::Final(Error::Unavailable(cause)),",
        ),
        "renewal": Knockout(
            "src/consume/holdings.rs",
            "renewals.push(Settlement::new(&held.lease, offset, action, None));",
            "",
        ),
    },
    build_program=build_program,
    example="examples/worker.rs",
)
