import signal
import sys

from tests.bench.cli import main

# SIGTERM then cleans up as Ctrl-C does.
signal.signal(signal.SIGTERM, signal.default_int_handler)
sys.exit(main(sys.argv[1:]))
