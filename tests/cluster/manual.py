"""The code blocks of docs/operations/kubernetes.md, and a terminal to type them into."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.cluster.cluster import ROOT, CommandFailed, run
from tests.docs import manual

CLUSTER = ROOT / "tests/cluster/run"
# Nothing is pulled from it: the node is given the images under these names.
REGISTRY = "registry.example.com"


def blocks(heading: str, language: str) -> list[str]:
    return [
        block.text for block in manual.blocks("docs/operations/kubernetes.md", language) if block.section == heading
    ]


def commands(heading: str) -> list[str]:
    """Each as printed, with its continuation lines."""
    found = [command for block in blocks(heading, "sh") for command in re.split(r"(?<!\\)\n", block) if command]
    assert found, f"The manual has no commands under {heading!r}"
    return found


class Terminal:
    """A shell in a folder of its own, whose kubectl is set to one namespace."""

    def __init__(self, folder: Path, namespace: str) -> None:
        self.folder = folder
        kubeconfig = shutil.copy(os.environ["KUBECONFIG"], folder / "kubeconfig")
        self._environment = os.environ | {"KUBECONFIG": str(kubeconfig), "REGISTRY": REGISTRY}
        self._built: dict[str, str] = {}
        self.type(f"kubectl config set-context --current --namespace={namespace}")

    def type(self, command: str) -> str:
        if command.startswith("docker "):
            return self._stand_in_for_docker(command.replace("$REGISTRY", REGISTRY))
        shell = "bash", "-o", "pipefail", "-c", command
        result = subprocess.run(shell, cwd=self.folder, env=self._environment, capture_output=True, text=True)
        print(f"$ {command}\n{result.stdout}{result.stderr}")
        if result.returncode != 0:
            raise CommandFailed(result.stderr or result.stdout)
        return result.stdout

    def _stand_in_for_docker(self, command: str) -> str:
        """tests/cluster/run has built our own images, and only it can give an image to the node."""
        match command.split():
            case ["docker", "build", "-f", dockerfile, "-t", tag, "."]:
                image = {"Dockerfile.worker": "queueworker", "Dockerfile.operator": "queueworker-operator"}[dockerfile]
                self._built[tag] = f"localhost/{image}:0.1.0"
                return ""
            case ["docker", "build", "-t", tag, "."]:
                self._built[tag] = "localhost/queueworker-own-app:latest"
                return run(CLUSTER, "build", self._built[tag], self.folder)
            case ["docker", "push", tag]:
                return run(CLUSTER, "tag", self._built[tag], tag)
        raise AssertionError(f"Nothing stands in for: {command}")


def open_console(terminal: Terminal) -> None:
    [script] = blocks("A console", "sh")
    terminal.type(script)
