import pytest
import yaml

from tests.examples.generated import EXAMPLES, SAMPLES, printed


@pytest.mark.parametrize("name", SAMPLES)
def test_an_example_ships_what_the_command_prints(name):
    files, deployment = printed(name)
    shipped = {file: (EXAMPLES / name / file).read_text() for file in files}
    assert shipped == files, "run: python -m tests.examples.generated"
    (container,) = yaml.safe_load(deployment)["spec"]["template"]["spec"]["containers"]
    runner = ["kopf", "run", "--all-namespaces"] if name == "shop" else ["python"]
    assert container["command"] == [*runner, f"{name}.py"]
