from .backbones import BackboneContract as BackboneContract
from .estimators import EstimatorContract as EstimatorContract
from .methods import MethodContract as MethodContract
from .readers import ReaderContract as ReaderContract
from .steps import RecordedStep as RecordedStep
from .steps import record_step as record_step
