"""Imports follow the layers of docs/architecture.md, and only two packages know about compilation and devices."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import jaxlearn as jl

PACKAGE = Path(jl.__file__).parent
LAYERS = [
    "core",
    "rules games",
    "compiler",
    "models",
    "runtime",
    "simulation ode",
    "markov",
    "theory",
    "equilibrium",
    "fitting io",
    "sweeps studies testing",
    "plot",
    "cli",
]
RANKS = {package: rank for rank, layer in enumerate(LAYERS) for package in layer.split()}
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in PACKAGE.glob("*/**/*.py")
    if path.relative_to(PACKAGE).parts[0] != "experiments"
}
SYNTAX_TREES = {module: ast.parse(source) for module, source in SOURCES.items()}


def list_imports(module):
    """The modules that `module` imports, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(SYNTAX_TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in SOURCES else node.module


def get_package(module):
    return module.split(".")[1]


def test_imports_point_to_earlier_layers_only():
    violations = [
        (module, imported)
        for module in SOURCES
        for imported in list_imports(module)
        if imported in SOURCES
        and get_package(imported) != get_package(module)
        and RANKS[get_package(imported)] >= RANKS[get_package(module)]
    ]
    assert violations == []


def test_only_plot_imports_matplotlib():
    importers = {module for module in SOURCES if any(name.startswith("matplotlib") for name in list_imports(module))}
    assert set(map(get_package, importers)) == {"plot"}


def test_files_have_no_import_cycle():
    graph = {module: {name for name in list_imports(module) if name in SOURCES} for module in SOURCES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_only_runtime_and_compiler_compile_or_inspect_devices():
    pattern = re.compile(r"jax\.jit\(|@jax\.jit|filter_jit|device_put|\.platform\b|jax\.(local_)?devices\(|\"xla_")
    modules = {module for module, source in SOURCES.items() if pattern.search(source)}
    assert {module for module in modules if get_package(module) not in ("compiler", "runtime")} == set()


def test_class_names_are_unique():
    counts = Counter(
        node.name for tree in SYNTAX_TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []
