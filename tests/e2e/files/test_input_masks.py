"""The search of /input for other names of a denied file."""

import os

import pytest
from support.box import NOBODY
from support.staging import Caller


@pytest.mark.only_on("root")
def test_a_folder_that_can_be_crossed_but_not_searched_refuses_the_plan():
    with Caller(is_root=False) as caller:
        project = caller.folder / "project"
        hidden = project / "hidden"
        hidden.mkdir(parents=True)
        (project / "secret").write_text("canary")
        os.link(project / "secret", hidden / "alias")
        os.chown(hidden, NOBODY, NOBODY)
        hidden.chmod(0o100)
        rules = f'accept weaker limits\nfilesystem {{ deny "{project}/secret" }}'
        error = caller.refusal("--input", project, "--with", rules)
        assert error["code"] == "cannot_enforce"
        assert f"cannot search {hidden} " in error["message"]
