"""The completions, typed into real shells on a terminal."""

import os
import re
import select
import subprocess
import time

import pytest

from main_job import output

BASH = ["bash", "--norc", "--noprofile", "-i"]
ZSH = ["zsh", "--no-rcs", "--no-global-rcs", "-i"]
COMPINIT = "bindkey -e; autoload -U compinit; compinit -D -u"
SHELLS = {
    "bash": (BASH, 'eval "$(remap completion bash)"'),
    "zsh": (ZSH, f"{COMPINIT}; source <(remap completion zsh)"),
    "zsh_fpath": (ZSH, f"mkdir .zsh; remap completion zsh > .zsh/_remap; fpath=($PWD/.zsh $fpath); {COMPINIT}"),
}


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, unpacked, tmp_path_factory):
    """Types some text and a tab, and returns the line that this makes."""
    command, setup = SHELLS[request.param]
    home = tmp_path_factory.mktemp("home")
    (home / "events.lance").mkdir()
    (home / "my labels.csv").touch()
    ours, theirs = os.openpty()
    env = {"PATH": f"{unpacked}:{os.environ['PATH']}", "HOME": str(home), "TERM": "dumb", "INPUTRC": os.devnull}
    shell = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=home, env=env, start_new_session=True
    )

    def answer(keys):
        os.write(ours, keys.encode())
        seen, deadline = "", time.monotonic() + 60
        while not (found := re.search(r"<<(.*)>>.*PROMPT", seen, re.DOTALL)):
            assert select.select([ours], [], [], max(deadline - time.monotonic(), 0))[0], seen
            seen += os.read(ours, 4096).decode()
        return found[1]

    answer(f"""{setup}; PS1=PRO''MPT; show() {{ echo '<'"<$*>"'>'; }}; show\n""")
    yield lambda text: answer(f"{text}\t\x01show \n").removesuffix("/")
    shell.kill()
    shell.wait()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "typed, added",
    [
        ("remap recl", "uster"),
        ("remap jo", "b"),
        ("remap job pl", "an"),
        ("remap help job st", "atus"),
        ("remap --vers", "ion"),
        ("remap completion z", "sh"),
        ("remap recluster ev", "ents.lance"),
        ("remap recluster --defer ev", "ents.lance"),
        ("remap recluster events.lance --dry", "-run"),
        ("remap recluster events.lance --curve h", "ilbert"),
        ("remap recluster events.lance --transaction=cl", "assic"),
        ("remap recluster events.lance --labels my", " labels.csv"),
        ("remap recluster events.lance --by ev", ""),
        ("remap job status events.lance --dry", ""),
        ("remap job work events.lance --task a --js", "on"),
        ("rowmapgen --synthetic uni", "form"),
    ],
)
def test_completes(complete, typed, added):
    assert complete(typed) == typed + added


@pytest.fixture(scope="module")
def longest_flags(unpacked):
    """Each command of the overview, with the longest flag of its help."""
    flags = {}
    for words in re.findall(r"^  (\w+ \w+|\w+) ", output(unpacked / "remap", "--help").split("\n\n")[2], re.M):
        helped = output(unpacked / "remap", "help", *words.split())
        flags[words] = max(re.findall(r"^ +(--[\w-]+)", helped, re.M), key=len)
    return flags


def test_every_command_has_its_flags(complete, longest_flags):
    assert {"recluster", "job plan", "pin add", "cleanup", "completion"} <= {*longest_flags}
    for words, flag in longest_flags.items():
        assert complete(f"remap {words} {flag[:-1]}").removesuffix("=") == f"remap {words} {flag}"
