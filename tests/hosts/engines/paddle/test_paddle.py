from pathlib import Path


def test_calls_and_gradients_in_paddle(run_tests_apart):
    run_tests_apart(Path(__file__).with_name("paddle_calls.py"))
