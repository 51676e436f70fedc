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


def test_every_command_and_its_longest_flag(complete, unpacked):
    commands = re.findall(
        r"^  (\w+(?: \w+)?) +\S", output(unpacked / "remap", "--help").split("Commands:")[1].split("\n\n")[0], re.M
    )
    commands = [name if name.split()[0] in families(commands) else name.split()[0] for name in commands]
    assert len(commands) > 15
    for name in commands:
        flag = max(
            re.findall(r"^ +(?:-\w, )?(--[\w-]+)", output(unpacked / "remap", *name.split(), "--help"), re.M), key=len
        )
        assert complete(f"remap {name} {flag[:-1]}").removesuffix("=") == f"remap {name} {flag}"


def families(commands):
    first = [name.split()[0] for name in commands]
    return {word for word in first if first.count(word) > 1}
