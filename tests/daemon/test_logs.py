import json
import subprocess
import sys

FIRST_LINE = """
import structlog
from beamhelm.daemon import logs

logs.take_over()
structlog.get_logger().warning("an IOC has the search port", port=5066)
"""


def test_the_first_line_of_a_log_is_json_on_standard_error_too():
    run = subprocess.run([sys.executable, "-c", FIRST_LINE], capture_output=True, text=True)
    assert (run.stdout, json.loads(run.stderr)["port"]) == ("", 5066)
