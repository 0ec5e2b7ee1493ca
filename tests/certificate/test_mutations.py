"""The list of mutations is in step with the source and with the tests."""

import re

from tests.certificate.mutations import TEST_PATHS, read_mutations


def test_mutations_match_source_once():
    for mutation in read_mutations():
        assert mutation.compile_source() and mutation.old != mutation.new


def test_mutations_name_existing_tests():
    files = [file for path in TEST_PATHS for file in (path.glob("test_*.py") if path.is_dir() else [path])]
    names = {
        name for file in files for name in re.findall(r"def (test_\w+)", file.read_text(encoding="utf-8"))
    }
    assert [str(mutation) for mutation in read_mutations() if mutation.test_name not in names] == []
