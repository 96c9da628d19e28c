"""Under culprit, fails the test that launched a bad kernel or made a bad call, with the finding as its failure text."""

from __future__ import annotations

import json
import os
import struct
from _socket import AF_UNIX, SO_PEERCRED, SOCK_SEQPACKET, SOL_SOCKET, socket
from collections.abc import Generator
from contextlib import closing
from typing import Any

import pytest

from . import library

LONGEST_ANSWER = 1 << 18


class Reporter:
    def __init__(self, socket_name: str) -> None:
        self.socket_name, self.interposer = socket_name, library.get()
        self.sticky_errors = 0
        self.faulted_in: str | None = None

    def findings(self, during: str) -> list[str]:
        """What has been found since the last call, once the GPU has finished what it was given."""
        if self.faulted_in is None and self.interposer is not None:
            self.interposer.settle()
        try:
            # Not `socket.socket`, which tests patch to forbid the network.
            with closing(socket(AF_UNIX, SOCK_SEQPACKET)) as connection:
                connection.settimeout(None)
                connection.connect(f"\0{self.socket_name}")
                # Once culprit has gone, anybody can take its socket's name.
                _, user, _ = struct.unpack("iII", connection.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
                if user != os.geteuid():
                    return []
                answer = json.loads(connection.recv(LONGEST_ANSWER))
        except (OSError, ValueError):
            # culprit has gone, and the tests run on unrecorded.
            return []
        self.sticky_errors = answer["sticky_errors"]
        if self.sticky_errors and self.faulted_in is None:
            self.faulted_in = during
        return list(answer["findings"])

    def pytest_collection_finish(self) -> None:
        # What an import did is no test's doing. culprit has printed it, and its exit status will tell.
        self.findings("collection")

    # The outermost wrapper, so that it has the last word on an `xfail`.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        faulted_in, sticky_errors = self.faulted_in, self.sticky_errors
        if findings := self.findings(item.nodeid):
            if report.failed:
                report.sections.append(("What the test itself raised", report.longreprtext))
            report.outcome, report.longrepr = "failed", "\n".join(findings)
            vars(report).pop("wasxfail", None)
        elif report.failed and faulted_in is not None and self.sticky_errors != sticky_errors:
            why = f"the GPU faulted in {faulted_in}, and this process cannot use it again"
            report.outcome, report.longrepr = "skipped", (report.location[0], (report.location[1] or 0) + 1, why)


def pytest_configure(config: pytest.Config) -> None:
    if socket_name := os.environ.get("CULPRIT_TEST_RUNNER_SOCKET"):
        config.pluginmanager.register(Reporter(socket_name), "culprit-reporter")
