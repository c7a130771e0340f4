"""The C# client, built by the `dotnet` on the PATH."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

from tests.conformance.language import ROOT, Knockout, Language, run_tool

_SOURCE = ROOT / "client/dotnet"
# The linter runs the analyzers, and no compiler is to outlive the tests.
_OPTIONS = ("--disable-build-servers", "--property:RunAnalyzers=false")
_PROJECT = """\
<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net10.0</TargetFramework>
    <ImplicitUsings>enable</ImplicitUsings>
    <Nullable>enable</Nullable>
    <TreatWarningsAsErrors>true</TreatWarningsAsErrors>
  </PropertyGroup>
  <ItemGroup>
    <PackageReference Include="Tenure" Version="*" />
  </ItemGroup>
</Project>
"""


def _dotnet(verb, project, out, *options):
    """Compile under `out`, and put the product in its folder `product`, which is returned."""
    product = out / "product"
    folders = ("--artifacts-path", out / "artifacts", "--output", product)
    run_tool("dotnet", verb, project, *folders, *_OPTIONS, "--property:UseAppHost=false", *options)
    return product


def _build_driver(source, out, *, optimized):
    configuration = f"--configuration={'Release' if optimized else 'Debug'}"
    product = _dotnet("build", source / "conformance", out, configuration)
    return ["dotnet", str(product / "Driver.dll")]


@functools.cache
def _feed():
    """A folder with the package in it, packed once for all programs."""
    out = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, out)
    return _dotnet("pack", _SOURCE / "src/Tenure", out)


def _build_program(text, out):
    (project := out / "program").mkdir()
    (project / "Program.csproj").write_text(_PROJECT)
    (project / "Program.cs").write_text(text)
    # The shared packages folder could hold an older build of the same version.
    private_packages = f"--property:RestorePackagesPath={out / 'restored'}"
    product = _dotnet("build", project, out, "--source", _feed(), private_packages)
    return ["dotnet", str(product / "Program.dll")]


LANGUAGE = Language(
    name="csharp",
    source=_SOURCE,
    over_http=True,
    build_driver=_build_driver,
    knockouts={
        "redirects": Knockout("src/Tenure/Http/Gateways.cs", "(current + 1) %", "current %"),
        "renewal": Knockout("src/Tenure/HeldMessages.cs", "_ => RenewDue()", "_ => { }"),
    },
    build_program=_build_program,
    example="examples/Worker/Program.cs",
)
