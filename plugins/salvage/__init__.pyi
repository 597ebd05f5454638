# The public names for type checkers and editors, which cannot follow the lazy imports of __init__.py.

from salvage.airflow.operators import GuardOperator as GuardOperator
from salvage.airflow.operators import IngestOperator as IngestOperator
from salvage.airflow.operators import MaterializeSubsetsOperator as MaterializeSubsetsOperator
from salvage.airflow.operators import MaximizeOperator as MaximizeOperator
from salvage.airflow.operators import ProfileMissingnessOperator as ProfileMissingnessOperator
from salvage.airflow.operators import PublishOperator as PublishOperator
from salvage.airflow.operators import subsets_asset as subsets_asset
from salvage.airflow.scoring import ImputeOperator as ImputeOperator
from salvage.airflow.scoring import ScoringTaskGroup as ScoringTaskGroup
from salvage.airflow.scoring import scores_asset as scores_asset
from salvage.airflow.sensor import NewDataSensor as NewDataSensor
from salvage.airflow.task_group import SalvageTaskGroup as SalvageTaskGroup
from salvage.airflow.training import TrainingTaskGroup as TrainingTaskGroup
from salvage.airflow.trigger import TriggerTrainingOperator as TriggerTrainingOperator
from salvage.api.health import status as status
from salvage.api.jobs import export as export
from salvage.api.jobs import prepare as prepare
from salvage.api.jobs import rollback as rollback
from salvage.api.jobs import score as score
from salvage.api.jobs import train as train
from salvage.api.profiling import missingness as missingness
from salvage.dataset import Dataset as Dataset
from salvage.errors import GuardError as GuardError
from salvage.errors import InputError as InputError
from salvage.errors import SalvageError as SalvageError
from salvage.impute import Imputer as Imputer
from salvage.ingest.assemble import read as read
from salvage.maximizer import maximize as maximize
from salvage.maximizer.greedy import greedy as greedy
from salvage.pipeline.compiling import compile_kernels as compile_kernels
from salvage.scoring.model import load_model as load_model
from salvage.store.score_log import load_scores as load_scores
from salvage.store.subsets import load as load

__version__: str
