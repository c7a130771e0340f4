"""The TypeScript client. It needs node, npm and tsc on the PATH."""

import json
import shutil

from tests.conformance.language import ROOT, Knockout, Language, run_tool

SOURCE = ROOT / "client/typescript"


def build_driver(source, into, *, optimized=False):
    run_tool("tsc", "--project", source, "--noEmit", "false", "--noCheck", "--outDir", into)
    # A package may import itself by its name, as the driver does.
    _write_json(into / "package.json", name="tenure", type="module", exports="./src/index.js")
    return ["node", str(into / "conformance/driver.js")]


def build_program(text, into):
    package, project = into / "package", into / "project"
    shutil.copytree(SOURCE, package, ignore=shutil.ignore_patterns("dist", "node_modules"))
    project.mkdir()
    offline = ["--offline", "--no-audit", "--no-fund", "--cache", into / "npm-cache"]
    run_tool("npm", "pack", *offline, "--pack-destination", into, cwd=package)
    _write_json(project / "package.json", private=True, type="module")
    run_tool("npm", "install", *offline, *into.glob("tenure-*.tgz"), cwd=project)
    (project / "main.ts").write_text(text)
    shutil.copy(SOURCE / "conformance/node.d.ts", project)
    options = {"strict": True, "module": "nodenext", "target": "es2022", "types": []}
    _write_json(project / "tsconfig.json", compilerOptions=options | {"skipDefaultLibCheck": True})
    run_tool("tsc", "--project", project)
    return ["node", str(project / "main.js")]


def _write_json(path, **fields):
    path.write_text(json.dumps(fields))


LANGUAGE = Language(
    name="typescript",
    source=SOURCE,
    over_http=True,
    build_driver=build_driver,
    knockouts={
        "redirects": Knockout("src/gateways.ts", "(index + 1) % this.#urls.length", "index"),
        "renewal": Knockout("src/renewal.ts", "() => this.#renewDue()", "() => this.#renewDue"),
    },
    build_program=build_program,
    example="examples/worker.ts",
)
