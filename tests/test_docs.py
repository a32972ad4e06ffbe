"""The docs' code blocks, run as a reader would run them."""

import re
import shlex

import pytest
from support import REPOSITORY, pip_install, python, torchrun

import batchwright as bw
from batchwright import registry
from batchwright.cli.reference import markdown

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(.*?)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_line(line, desk):
    """Installing is what .ci/run does, and benchmarks take too long; run everything else."""
    if "pip install" in line or "benchmarks/" in line:
        return
    program, *arguments = shlex.split(line)
    if program == "torchrun":
        torchrun(arguments[1], *arguments[2:], cwd=desk)
    else:
        module = [] if program == "python" else ["-m", program.removeprefix(".venv/bin/")]
        python(*module, *arguments, cwd=desk, env={"GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name
)
def test_code_blocks(page, desk, request):
    for name in set(re.findall("root: (omniglot|coco)", page.read_text())):
        (desk / name).symlink_to(request.getfixturevalue("data") / name)
    program = []
    for language, options, code in BLOCK.findall(page.read_text()):
        if title := re.search(r'title="(.+?)"', options):
            (desk / title[1]).write_text(code)
        if language == "yaml" and "plugin=" not in options:
            for split in registry.validate(desk / title[1]).by_split:
                assert len(registry.build(desk / title[1], split=split).batch(0)) > 1
        elif language == "sh":
            for line in code.splitlines():
                run_line(line, desk)
        elif language == "python" and not title:
            program.append(code)
    if any("torchdata.nodes" in code for code in program):
        pytest.importorskip("torchdata.nodes")
    if program:
        python("-c", "\n".join(program), cwd=desk)
    if (desk / "pyproject.toml").exists():
        pip_install(desk, desk / "site")
        (desk / "solar.py").unlink()
        assert (
            "solarize: cached"
            in python(
                "-m", "batchwright", "check", "solar.yaml", cwd=desk, paths=[desk / "site"]
            ).stdout
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower()


def test_the_reference_is_up_to_date():
    built_in = [entry for entry in registry.catalog.entries() if entry.package == "batchwright"]
    assert (REPOSITORY / "docs/components.md").read_text() == markdown(built_in)


def test_the_api_page_names_all_that_is_public():
    text = "".join(page.read_text() for page in REPOSITORY.glob("docs/api*.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert not {*bw.__all__, *bw.storage.__all__, *registry.__all__} - named
