"""Counts the signal that is named, until SIGRTMAX comes."""

import os
import signal
import sys

counted = getattr(signal, sys.argv[1])
if "apart" in sys.argv:
    os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, [counted, signal.SIGRTMAX])
print("ready", os.getpid(), flush=True)
count = 0
# Of two that wait, the lower number comes first.
while signal.sigwait([counted, signal.SIGRTMAX]) == counted:
    count += 1
    print("got one", flush=True)
print("total", count)
