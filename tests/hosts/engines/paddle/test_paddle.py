import subprocess
import sys
from pathlib import Path


def test_calls_and_gradients_in_paddle(run_tests_apart):
    run_tests_apart(Path(__file__).with_name("paddle_calls.py"))


def test_a_process_that_imports_paddle_before_numpy_exits():
    subprocess.run([sys.executable, "-c", "import paddle"], check=True, timeout=60)
