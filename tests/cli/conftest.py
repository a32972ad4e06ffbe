import json
import sys

import pytest

from batchwright import storage
from batchwright.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in a scratch folder, check its exit status, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["batchwright", *map(str, arguments)])
        storage.recheck_archives()  # As in a new process.
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert exit.value.code == status, printed
        return printed.out if "--json" in arguments else printed.out + printed.err

    return run


@pytest.fixture
def saved(tmp_path):
    def saved(spec):
        (tmp_path / "spec.json").write_text(json.dumps(spec, default=str, indent=1))
        return "spec.json"

    return saved
