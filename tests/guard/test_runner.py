import subprocess
import sys

GUARDS = """
import sys, pyarrow as pa
from salvage.errors import InputError
from salvage.guard import runner
from salvage.guard.evidence import Evidence
from salvage.guard.suite import Rule, Suite

def check(kind, **kwargs):
    rule = Rule(name="own", type=kind, kwargs=kwargs, severity="fail", description=None)
    evidence = Evidence.of_frame(pa.table({"flow": [1.0, None, 9.0]}))
    try:
        (result,) = runner.validate(Suite(rules=[rule]), {}, evidence, "source")
        print(result.success, result.observed, "great_expectations" in sys.modules, sep=";")
    except InputError as error:
        print(str(error)[:26])

with runner.second_process():
    check("expect_missing_share_to_be_at_most", max_value=0.5)
    check("expect_column_values_to_be_between", column="flow", max_value=5)
    check("expect_nothing_known")
    check("expect_column_values_to_be_between", column="flow", max_value=5)
    partition = {"values": [1.0, 9.0], "weights": [0.5, 0.5]}
    check("expect_column_kl_divergence_to_be_less_than", column="flow", partition_object=partition, threshold=0.1)
"""


def test_a_second_process_gives_the_same_verdicts_and_its_faults_are_raised_in_the_first():
    assert subprocess.check_output([sys.executable, "-c", GUARDS], text=True).splitlines() == [
        "True;0.333333;False",
        "False;1 unexpected values, such as [9];False",
        "the check own is not valid",
        "False;1 unexpected values, such as [9];True",
        "True;0;True",  # this one needs a module whose import was put off
    ]
