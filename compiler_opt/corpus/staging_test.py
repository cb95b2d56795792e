import pytest

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.user_build import read_build
from compiler_opt.errors import UserError
from compiler_opt.link.link_plan import LinkPlan
from compiler_opt.testing import projects


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "name", ["links.json", "corpus_description.json", "a.c.o.bc", "a.c.o.cmd", ".incoming/notes"]
)
def test_a_file_of_the_users_is_never_replaced(manager, tmp_path, name):
    build = read_build(projects.write_build(tmp_path / "build", {"a.c": "int a;"}))
    own = tmp_path / "corpus" / name
    own.parent.mkdir(parents=True)
    own.write_text('{"links": ["my own"]}')
    before = contents(tmp_path)

    with pytest.raises(UserError, match=f"{name.split('/')[0]} would be replaced"):
        extract(build, tmp_path / "corpus", manager)

    assert contents(tmp_path) == before


def test_our_own_files_are_replaced_also_after_an_interrupted_run(manager, tmp_path):
    corpus = tmp_path / "corpus"
    for text in ("int a;", "int b;"):
        extract(
            read_build(projects.write_build(tmp_path / "build", {"a.c": text})), corpus, manager
        )
        assert not (corpus / "links.json").exists()
        LinkPlan().write(corpus)
        (corpus / "corpus_description.json").unlink()
